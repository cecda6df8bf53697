"""Boosting on the driver: what is checked and decided once, and the checkpoints."""
