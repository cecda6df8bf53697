"""The recovery machine's work per round and per recovery, at 16, 64 and 256 ranks.

    python -m benchmarks.scale

Workers answer at once, and each answer is a step of its own, which is the machine's worst case.
Work is counted in lines of Python run, which is the same on every computer, and in CPU time.
Exits with 1 if the lines grow faster than the number of ranks.
"""

from __future__ import annotations

import itertools
import sys
import time
from collections import deque
from collections.abc import Callable

from regrow.runtime import protocol
from regrow.runtime.scheduler.machine import Scheduler
from regrow.runtime.scheduler.roster import Policy

RANKS = (16, 64, 256)
WORKERS_PER_NODE = 4
ROUNDS = 32
"""Enough for the standbys to catch up twice."""
TOLERANCE = 1.1
"""How much the work per rank may grow from the smallest run to the largest."""

POLICIES: dict[str, Callable[[int], Policy]] = {
    "fixed": lambda ranks: Policy(ranks, ranks, ranks),
    "elastic": lambda ranks: Policy(ranks // 2, ranks // 4, ranks // 2),
    "standby": lambda ranks: Policy(ranks // 2, ranks // 4, ranks // 2, standby=True),
}


class Stopwatch:
    """Adds up the CPU seconds spent inside it."""

    total = 0.0

    def __enter__(self) -> None:
        self._start = time.thread_time()

    def __exit__(self, *_: object) -> None:
        self.total += time.thread_time() - self._start


class LineCounter:
    """Adds up the lines of Python run inside it."""

    total = 0.0

    def __enter__(self) -> None:
        self._outer = sys.gettrace()
        sys.settrace(self._trace)

    def __exit__(self, *_: object) -> None:
        sys.settrace(self._outer)

    def _trace(self, _frame: object, event: str, _arg: object) -> Callable:
        self.total += event == "line"
        return self._trace


class InstantCluster:
    def __init__(self, policy: Policy, ranks: int, meter: Stopwatch | LineCounter) -> None:
        self._scheduler = Scheduler(policy)
        self._meter = meter
        self._numbers = itertools.count()
        self._workers: set[int] = set()
        self._start = protocol.Start(-1, ())
        self._round = 0
        self._now = 0.0
        first = [self._start_actor(seat) for seat in range(policy.count)]
        self._send(protocol.RanksSubmitted(0, ranks), protocol.Admitted(policy.count), *first)
        self.train(2)

    def train(self, rounds: int) -> None:
        for _ in range(rounds):
            self._round += 1
            self._now += 0.25
            generation, hosts = self._start.generation, self._start.hosts
            self._send(
                *(protocol.Heartbeat(worker) for worker in self._workers),
                *(protocol.Trusted(worker, generation, self._round) for worker in set(hosts)),
                protocol.Trusted(hosts[0], generation, self._round, delta="trees"),
                protocol.Tick(),
            )

    def recover(self) -> None:
        """From a death until its replacement has its share, and the standbys are rebuilt."""
        victim = self._start.hosts[0]
        self._workers.remove(victim)
        self._send(protocol.Lost(victim, "was killed"))
        self._send(self._start_actor(seat=victim))
        self.train(2)
        assert set(self._start.hosts) == self._workers, "the run is not whole again"

    def _start_actor(self, seat: int) -> protocol.Joined:
        self._workers.add(worker := next(self._numbers))
        return protocol.Joined(worker, f"node {seat // WORKERS_PER_NODE}", node_bytes=2**40)

    def _send(self, *news: protocol.Event) -> None:
        inbox = deque(news)
        while inbox:
            with self._meter:
                decided = self._scheduler.step([inbox.popleft()], self._now)
            for command in decided:
                inbox += self._answers(command)

    def _answers(self, command: protocol.Command) -> list[protocol.Event]:
        match command:
            case protocol.Load(worker, rank, ticket):
                return [protocol.Loaded(worker, rank, ticket)]
            case protocol.Start(generation, hosts):
                self._start = command
                return [protocol.Formed(worker, generation) for worker in set(hosts)]
            case protocol.Pause(_, generation):
                hosts = enumerate(self._start.hosts)
                return [protocol.RankPaused(worker, generation, rank) for rank, worker in hosts]
            case protocol.Halt(workers, generation):
                return [protocol.Halted(worker, generation) for worker in workers]
        return []


def measure(kind: str, ranks: int, meter: Stopwatch | LineCounter) -> tuple[float, float]:
    """The work of one round, and of one recovery."""
    cluster = InstantCluster(POLICIES[kind](ranks), ranks, meter)
    meter.total = 0
    cluster.train(ROUNDS)
    per_round, meter.total = meter.total / ROUNDS, 0
    cluster.recover()
    return per_round, meter.total


def growth(work: dict[int, tuple[float, float]]) -> float:
    """The largest factor by which the work per rank grew from the smallest run."""
    least = min(work)
    return max(
        (amount / ranks) / (base / least)
        for ranks, amounts in work.items()
        for amount, base in zip(amounts, work[least], strict=True)
    )


def main() -> int:
    print("| Run | Ranks | Lines a round | ms a round | Lines a recovery | ms a recovery |")
    print("|---|--:|--:|--:|--:|--:|")
    worst = 0.0
    for kind in POLICIES:
        lines = {ranks: measure(kind, ranks, LineCounter()) for ranks in RANKS}
        worst = max(worst, growth(lines))
        for ranks in RANKS:
            both = zip(lines[ranks], measure(kind, ranks, Stopwatch()), strict=True)
            cells = " | ".join(f"{count:,.0f} | {seconds * 1000:.2f}" for count, seconds in both)
            print(f"| {kind} | {ranks} | {cells} |")
    print(f"\nThe lines per rank are at most {worst:.2f} times those at {RANKS[0]} ranks.")
    return worst > TOLERANCE


if __name__ == "__main__":
    sys.exit(main())
