"""Delta Lake and Iceberg tables. Their libraries read the log, on the driver alone."""
