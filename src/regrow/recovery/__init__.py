"""Every recovery decision, as a state machine with no I/O, clock, thread, Ray or XGBoost."""
