"""Runs a function on every rank inside an XGBoost communicator, through faults."""
