"""A worker's settings, and its start."""

from __future__ import annotations

import gc
import os
import sys
from dataclasses import dataclass
from typing import TYPE_CHECKING

from regrow.config import Recovery
from regrow.xgb import import_without_sklearn

if TYPE_CHECKING:
    from regrow.runtime.worker.worker import Worker


@dataclass(frozen=True)
class WorkerConfig:
    """The settings that all of a run's workers share."""

    threads: int
    silence_seconds: float
    crowded: bool
    """Whether several ranks may come to share a worker's cores."""
    estimators: bool
    """Whether the job may use XGBoost's scikit-learn estimators."""
    wait_seconds: float = Recovery.wait_seconds
    cache_share: float = 0
    """The share of the free disk space that may keep what is fetched from a store."""

    def start(self, number: int) -> Worker:
        """Set this process up as a worker. XGBoost must not have been imported before."""
        # A launcher, or Ray for an actor that reserves no CPU, may have left 1 here.
        os.environ["OMP_NUM_THREADS"] = str(self.threads)
        os.environ.pop("OMP_THREAD_LIMIT", None)
        if self.crowded:
            # OpenMP reads this once, when XGBoost is imported. Its idle threads otherwise spin.
            os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
        gc.disable()  # Imports make no garbage, and looking for some is a tenth of their time.
        try:
            if not self.estimators:
                import_without_sklearn()
            from regrow.runtime.worker.worker import Worker
        finally:
            gc.freeze()  # So the collection after each generation is quick.
            gc.enable()
        worker = Worker(self, number)
        if sys.platform == "linux":
            worker.measure_pace()
        return worker
