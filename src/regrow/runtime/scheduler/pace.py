"""What the workers' reports of their pace add up to: their speeds, and each rank's work.

All times are shares of the wall time, so reports need not begin or end with a round.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from regrow.runtime.protocol import Paced

WINDOW_SECONDS = 3
LEAST_BUSY = 0.05
"""A worker that is busy for less of the time has been seen too seldom to judge."""


@dataclass
class Window:
    """The reports of some seconds of training, in which at least one round has ended."""

    rounds: int = 0
    seconds: float = 0
    reports: defaultdict[int, list[Paced]] = field(default_factory=lambda: defaultdict(list))


def ranks_by_worker(hosts: Iterable[tuple[int, int]]) -> dict[int, set[int]]:
    ranks = defaultdict(set)
    for rank, worker in hosts:
        ranks[worker].add(rank)
    return dict(ranks)


class Pace:
    """The hosts' pace over some windows, and what it would be with the ranks elsewhere."""

    def __init__(self, windows: Sequence[Window], cpus: Mapping[int, int], threads: int) -> None:
        self._cpus, self._threads = cpus, threads
        self.round_seconds = sum(w.seconds for w in windows) / sum(w.rounds for w in windows)
        self.busy: dict[int, float] = {}
        self.available: dict[int, float] = {}
        """The share of the CPU time that each host asked for and got."""
        self.speed: dict[int, float] = {}
        """What each host gets done in a second of wall time."""
        self._ranks: dict[int, set[int]] = {}
        self._work: dict[int, float] = {}
        for worker in windows[-1].reports:
            self._add(worker, [each for window in windows for each in window.reports[worker]])

    def _add(self, worker: int, reports: Sequence[Paced]) -> None:
        seconds = sum(report.seconds for report in reports)
        core_speed = sum(report.speed for report in reports) / len(reports)
        cpu: Counter[int] = Counter()
        for report in reports:
            cpu.update(report.cpu)
        self.busy[worker] = busy = sum(report.busy for report in reports) / seconds
        got = self._duration(worker, list(cpu.values())) / seconds
        self.available[worker] = min(1, max(got / busy, 0.01)) if busy > LEAST_BUSY else 1
        self.speed[worker] = core_speed * self.available[worker]
        self._ranks[worker] = set(cpu)
        self._work |= {rank: spent / seconds * core_speed for rank, spent in cpu.items()}

    def _duration(self, worker: int, works: Sequence[float]) -> float:
        """Ranks run side by side for as long as their worker has the CPUs."""
        return max(*works, sum(works) * self._threads / self._cpus[worker])

    def waiting_for(self, worker: int) -> float:
        """How much longer the worker is busy than the middle one of the others."""
        others = sorted(busy for other, busy in self.busy.items() if other != worker)
        return self.busy[worker] - others[(len(others) - 1) // 2] if others else 0

    def saving(self, target: Mapping[int, int], speeds: Mapping[int, float]) -> float:
        """The share of a round that this placement would save, at these speeds."""
        busy = (
            self.busy[worker]
            if ranks == self._ranks.get(worker)
            else self._duration(worker, [self._work[rank] for rank in ranks]) / speeds[worker]
            for worker, ranks in ranks_by_worker(target.items()).items()
        )
        return max(self.busy.values()) - max(busy)
