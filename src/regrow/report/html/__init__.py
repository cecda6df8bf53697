"""The report: one page with no scripts and no outside files."""

from regrow.report.html.page import render

__all__ = ["render"]
