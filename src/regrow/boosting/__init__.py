"""Boosting on a gang: matrices, the round loop, metrics and snapshots."""
