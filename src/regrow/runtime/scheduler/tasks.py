"""A job of independent tasks. A lost worker costs only the tasks that it was running."""

from __future__ import annotations

from collections import Counter, deque

from regrow.runtime.protocol import RunTask, TaskDone, TasksSubmitted, WorkerEvent
from regrow.runtime.scheduler.job import FaultRecord, Job, SchedulerState
from regrow.runtime.scheduler.roster import Member


class TaskJob(Job):
    """A job of tasks, each given to any worker with a free thread."""

    def __init__(self, run: SchedulerState, order: TasksSubmitted) -> None:
        super().__init__(run, order.job)
        self._count = order.count
        self._shares = order.shares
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
        for worker, member in self.run.roster.items():
            if not self._running.setdefault(worker, set()):
                member.progressed = self.run.now
        if self._shares:
            self._deal_shares()
            return
        for worker in self.run.roster:
            while self._queue and self._is_free(worker):
                self._start(worker, self._queue.popleft())

    def _deal_shares(self) -> None:
        """A share goes to its last reader, and workers that are still starting keep theirs."""
        run, queue, unread = self.run, self._queue, deque[int]()
        self._queue = deque()
        for index in queue:
            if (reader := run.readers.get(index)) is None or reader not in run.roster:
                unread.append(index)
            elif self._is_free(reader):
                self._start(reader, index)
            else:
                self._queue.append(index)
        read = Counter(run.readers.values() if unread else ())
        for most in run.policy.threads, 0 if run.roster.coming else self._count:
            for worker in run.roster:
                while unread and self._is_free(worker) and read[worker] < most:
                    run.readers[index := unread.popleft()] = worker
                    read[worker] += 1
                    self._start(worker, index)
        self._queue += unread

    def _is_free(self, worker: int) -> bool:
        return len(self._running[worker]) < self.run.policy.threads

    def _start(self, worker: int, index: int) -> None:
        self._running[worker].add(index)
        self.run.commands.append(RunTask(worker, index))

    def shortage(self) -> str | None:
        return None if self.run.roster else self.run.missing(self.run.policy.minimum)

    def ranks_on(self, worker: int) -> tuple[int, ...]:
        return ()

    def is_working(self, worker: int) -> bool:
        return bool(self._running.get(worker))
