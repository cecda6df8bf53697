"""Which worker keeps a backup of which rank's margins, and when it fetches a new one."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence

from regrow.runtime.protocol import BackUp
from regrow.runtime.scheduler.hosting import Copies
from regrow.runtime.scheduler.job import SchedulerState

BACKUP_ROUNDS = 8
BACKUP_SECONDS = 10
"""Both must pass between two backups. Each sends a number for each row and output."""


class Backups:
    """Has each rank's margins copied to another worker.

    A rank's next host then predicts only the trees since. No round waits for a backup, and one
    that is missing or out of date costs only time. A worker keeps those of one other, which
    bounds its memory. So they are on another node unless one node has most of the workers.
    """

    def __init__(self, run: SchedulerState, copies: Copies, round_: int) -> None:
        self._run = run
        self._copies = copies
        self._round, self._time = round_, run.now
        self._keepers: set[int] = set()

    def refresh(self, hosts: Sequence[int], round_: int) -> None:
        if round_ < self._round + BACKUP_ROUNDS or self._run.now < self._time + BACKUP_SECONDS:
            return
        self._round, self._time = round_, self._run.now
        partners, loaded = self._partners(), self._copies.holders(loaded=True)
        ranks = defaultdict(list)
        for rank, host in enumerate(hosts):
            if partners[host] != host and len(loaded[rank]) == 1:  # A standby has its own.
                ranks[partners[host]].append(rank)
        self._assign(ranks)

    def end(self) -> None:
        self._assign({})

    def _partners(self) -> dict[int, int]:
        """Pair the workers in a ring, in which those of one node stand together."""
        roster = self._run.roster
        ring = sorted(roster, key=lambda worker: (roster[worker].node, worker))
        on_node = Counter(member.node for member in roster.values())
        step = max(on_node.values()) if len(on_node) > 1 else 1
        return {worker: ring[(place + step) % len(ring)] for place, worker in enumerate(ring)}

    def _assign(self, ranks: dict[int, list[int]]) -> None:
        for worker in sorted({*ranks, *self._keepers} & self._run.roster.keys()):
            self._run.commands.append(BackUp(worker, tuple(ranks.get(worker, ()))))
        self._keepers = set(ranks)
