"""The scheduler: every recovery decision, with no I/O, clock, thread, Ray or XGBoost."""
