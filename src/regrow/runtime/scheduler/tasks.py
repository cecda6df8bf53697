"""A job of independent tasks. A lost worker costs only the tasks that it was running."""

from __future__ import annotations

from collections import deque

from regrow.runtime.protocol import RunTask, TaskDone, TasksSubmitted, WorkerEvent
from regrow.runtime.scheduler.job import FaultRecord, Job, SchedulerState
from regrow.runtime.scheduler.roster import Member


class TaskJob(Job):
    """A job of tasks, each given to any worker with a free thread."""

    def __init__(self, run: SchedulerState, order: TasksSubmitted) -> None:
        super().__init__(run, order.job)
        self._count = order.count
        self._queue = deque(range(order.count))
        self._running: dict[int, set[int]] = {}

    def handle(self, event: WorkerEvent) -> None:
        if isinstance(event, TaskDone) and event.job == self.number:
            self._running[event.worker].remove(event.index)
            self.results[event.index] = event.result
            self.run.budget.refund()
            self.unsettled = True

    def lose(self, worker: int, member: Member, fault: FaultRecord) -> None:
        if undone := self._running.pop(worker, None):
            self._queue.extendleft(sorted(undone, reverse=True))
            self.charge([fault])

    def settle(self) -> None:
        if self.error is not None or len(self.results) == self._count:
            self.finish()
            return
        self.announce_halt("another worker to read the same rows")
        for worker, member in list(self.run.roster.items()):
            running = self._running.setdefault(worker, set())
            if not running:
                member.progressed = self.run.now
            while self._queue and len(running) < self.run.policy.threads:
                running.add(index := self._queue.popleft())
                self.run.commands.append(RunTask(worker, index))

    def shortage(self) -> str | None:
        return None if self.run.roster else self.run.missing(self.run.policy.minimum)

    def ranks_on(self, worker: int) -> tuple[int, ...]:
        return ()

    def is_working(self, worker: int) -> bool:
        return bool(self._running.get(worker))
