"""Boosting as a program for the runtime. These modules serve both the driver and the ranks."""
