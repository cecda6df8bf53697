"""What holds for all of a run's workers, and how one starts."""

from __future__ import annotations

import importlib
import os
import sys
from dataclasses import dataclass

from regrow.cluster.actor import Resident


@dataclass(frozen=True)
class Terms:
    threads: int
    silence_seconds: float
    crowded: bool
    """Whether several ranks may come to share a worker's cores."""
    estimators: bool
    """Whether the job may use XGBoost's scikit-learn estimators."""

    def __call__(self, number: int) -> Resident:
        # A launcher, or Ray for an actor that reserves no CPU, may have left 1 here.
        os.environ["OMP_NUM_THREADS"] = str(self.threads)
        os.environ.pop("OMP_THREAD_LIMIT", None)
        if self.crowded:
            # OpenMP reads this once, when XGBoost is imported. Its idle threads otherwise spin.
            os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
        if not self.estimators and "sklearn" not in sys.modules:
            _import_xgboost_alone()
        from regrow.gang.worker import Worker

        return Worker(self, number)


def _import_xgboost_alone() -> None:
    """Where scikit-learn is installed, XGBoost imports it, which is most of a worker's start."""
    sys.modules["sklearn"] = None  # type: ignore[assignment]
    try:
        importlib.import_module("xgboost")
    finally:
        del sys.modules["sklearn"]
