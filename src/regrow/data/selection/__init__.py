"""Which rows are read and which columns are made: `where`, `derive`, splits and samples."""
