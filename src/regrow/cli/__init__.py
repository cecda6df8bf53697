"""The `regrow` command. Only `train`, `predict` and `soak` load Ray and XGBoost."""

from regrow.cli.app import main

__all__ = ["main"]
