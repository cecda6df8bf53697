"""What a worker's process has taken of its machine."""

from __future__ import annotations

import resource
import sys

from regrow.journal import WorkerUsage


def measure(worker: int, cpus: float) -> WorkerUsage:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return WorkerUsage(worker, cpus, peak if sys.platform == "darwin" else peak << 10)
