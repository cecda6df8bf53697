"""The `regrow` command. Those that only use a run directory load neither Ray nor XGBoost."""

from regrow.cli.app import main

__all__ = ["main"]
