"""Keeps held ranks loaded between the jobs that run them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from regrow import journal
from regrow.runtime import protocol
from regrow.runtime.scheduler.hosting import ShardPlanner
from regrow.runtime.scheduler.job import FailureBudget, FaultRecord, Job, SchedulerState
from regrow.runtime.scheduler.roster import Member
from regrow.runtime.scheduler.stragglers import StragglerWatch

_NOBODY = -1
"""Its job number, which no caller has."""


class HoldJob(Job):
    """Reloads lost ranks, moves them off draining nodes and spreads them over newcomers.

    Nobody waits for it, so it has no deadline and cannot fail. If loading keeps going wrong it
    stops trying, and the next job meets the same fault and reports it.
    """

    def __init__(
        self, run: SchedulerState, planner: ShardPlanner, stragglers: StragglerWatch
    ) -> None:
        super().__init__(run, _NOBODY)
        self.planner = planner
        self.stragglers = stragglers
        self.beside_tasks = False
        """Whether a job of tasks runs, and may need any worker."""
        self._budget = FailureBudget(run.policy.recovery.max_failures)
        planner.copies.renew(0, only_unfinished=True)

    def handle(self, event: protocol.WorkerEvent) -> None:
        if isinstance(event, protocol.Loaded):
            self.unsettled |= self.planner.copies.arrive(event)
        elif isinstance(event, protocol.LoadFailed):
            self.unsettled = True
            if not self.planner.survives(event, ()):
                self.fail(event.error)

    def lose(self, worker: int, member: Member, fault: FaultRecord) -> None:
        if worker in self.planner.hosts:
            self.run.roster.note_host_lost(member, self.run.now)
        if self.planner.lose(worker):
            self._budget.charge([fault], self.run.roster)
            if error := self._budget.error():
                self.fail(error)

    def fail(self, error: Any) -> None:
        if self.error is None:
            self.error = error
            self.run.note(journal.Warned(f"Lost rows stay unloaded until the next fit: {error}"))

    def settle(self) -> None:
        if self.error is not None:
            return
        planner = self.planner
        planner.plan()
        if (hosts := planner.ready()) is None:
            planner.rescue(0)
            return
        self._budget.refund()
        # With no generation to pause, a rank moves as soon as its new copy is there.
        self.unsettled, planner.hosts = hosts != planner.hosts, hosts
        planner.improve(0)
        for worker in () if self.beside_tasks else planner.drained():
            planner.lose(worker)
            self.run.release(worker, "its node is draining")
            self.unsettled = True

    def deadlines(self) -> Iterator[float]:
        return iter(self.planner.resting.values())

    def expire(self) -> Iterable[tuple[int, str]]:
        self.unsettled |= self.planner.wake()
        return ()

    def shortage(self) -> str | None:
        return None

    def ranks_on(self, worker: int) -> tuple[int, ...]:
        return tuple(rank for rank, host in enumerate(self.planner.hosts) if host == worker)

    def is_working(self, worker: int) -> bool:
        return self.error is None and self.planner.copies.is_working(worker)
