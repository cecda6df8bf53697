"""The `regrow` command. Only `train` and `predict` load Ray and XGBoost."""

from regrow.cli.app import main

__all__ = ["main"]
