"""Boosting on a rank: its matrices, the round loop, metrics and margins."""
