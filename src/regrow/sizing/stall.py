"""What the loss of one worker costs: the rows that are read again, and how long that takes."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from regrow.config import Workers
from regrow.data import Partition

# The seconds for one value, from Parquet on a disk, on the benchmarks' cores.
_READ_SECONDS = 20e-9
_BIN_SECONDS = 95e-9
"""Unlike reading, this is shared among a worker's threads."""
_LONG_SECONDS = 10


def ranks_reloaded(workers: Workers, ranks: int) -> int:
    """Return the most that one worker takes over. Only survivors share a lost worker's ranks."""
    own = math.ceil(ranks / workers.count)
    is_shared = (workers.minimum or workers.count) < workers.count and not workers.spares
    return math.ceil(own / (workers.count - 1)) if is_shared else own


def load_seconds(partitions: Sequence[Partition], threads: int) -> float:
    return sum(each.entries for each in partitions) * (_READ_SECONDS + _BIN_SECONDS / threads)


def notes(workers: Workers, ranks: int, seconds: float, *, uses_margins: bool) -> Iterator[str]:
    if not uses_margins:
        yield "With dropout or approx, a stall also grows with the trees: all are predicted again."
    yield from _advice(workers, ranks, seconds)


def _advice(workers: Workers, ranks: int, seconds: float) -> Iterator[str]:
    """Say what twice the ranks would gain, if the stall is long and they would halve it."""
    halves = ranks_reloaded(workers, 2 * ranks) == ranks_reloaded(workers, ranks)
    if halves and not workers.standby and seconds >= _LONG_SECONDS:
        yield (
            f"With ranks={2 * ranks}, more survivors would share a lost worker's rows, and the "
            f"stall would be about {seconds / 2:.0f} s. Each rank on a worker adds to a round."
        )
