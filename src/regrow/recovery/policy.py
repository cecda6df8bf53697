"""The fixed numbers that decisions follow."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

from regrow.config import Recovery, Workers

RANKS_PER_ELASTIC_WORKER = 2
"""The fewest with which losing a worker does not double the round time. Each costs time."""


@dataclass(frozen=True)
class Policy:
    count: int
    minimum: int
    maximum: int
    standby: bool = False
    threads: int = 1
    worker_bytes: float = math.inf
    shape: str = "1 CPU"
    """What each worker reserves, in words."""
    port_seconds: float = 0
    """How long ranks may need to wait for a free port."""
    recovery: Recovery = field(default_factory=Recovery)


def default_ranks(workers: Workers) -> int:
    least, most = workers.minimum or workers.count, workers.maximum or workers.count
    if least == most:
        return workers.count
    return workers.count * max(RANKS_PER_ELASTIC_WORKER, math.ceil(most / workers.count))
