"""The report: one page with no scripts and no outside files."""
