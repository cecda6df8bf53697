"""What the two kinds of job share: the run's state, and the calls that the machine makes."""

from __future__ import annotations

import itertools
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from regrow import phrases
from regrow.recovery.commands import Command, Finish, Note, Release
from regrow.recovery.events import WorkerEvent
from regrow.recovery.ledger import Budget, Fault, Outage
from regrow.recovery.policy import Policy
from regrow.recovery.roster import Member, Roster


class Run:
    """The state that outlives a job, and the commands decided so far in this step."""

    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        self.roster = Roster(policy)
        self.budget = Budget(policy.recovery.max_failures)
        self.tickets = itertools.count()
        self.generations = itertools.count()
        self.now = 0.0
        self.commands: list[Command] = []
        self.outage: Outage | None = None

    def note(self, kind: str, **fields: Any) -> None:
        self.commands.append(Note(kind, fields))

    def release(self, worker: int, reason: str) -> None:
        del self.roster[worker]
        self.commands.append(Release(worker))
        self.note("worker_released", worker=worker, reason=reason)

    def missing(self, needed: int) -> str | None:
        """The workers that the run lacks, in words."""
        count = needed - len(self.roster)
        if count <= 0:
            return None
        workers = phrases.count(count, "more worker" if self.roster else "worker")
        return f"{workers} with {self.policy.shape}{' each' if count > 1 else ''}"


class Job(ABC):
    def __init__(self, run: Run, number: int) -> None:
        self.run = run
        self.number = number
        self.round = 0
        self.generation_number = 0
        self.results: dict[int, Any] = {}
        self.error: Any = None
        self.done = False
        self.unsettled = True
        """Whether anything has changed that `settle` must answer."""
        self._unannounced = False

    @abstractmethod
    def handle(self, event: WorkerEvent) -> None: ...

    @abstractmethod
    def lose(self, worker: int, member: Member, fault: Fault) -> None:
        """The worker has already left the roster."""

    @abstractmethod
    def settle(self) -> None:
        """Issue the commands that bring the run closer to what it should be."""

    @abstractmethod
    def shortage(self) -> str | None:
        """What the cluster must supply before the job can go on."""

    @abstractmethod
    def ranks_on(self, worker: int) -> tuple[int, ...]: ...

    @abstractmethod
    def is_working(self, worker: int) -> bool:
        """Whether a load or a task is awaited from the worker."""

    def deadlines(self) -> Iterator[float]:
        """When `expire` has something to do."""
        return iter(())

    def expire(self) -> Iterable[tuple[int, str]]:
        """Act on deadlines that have passed. Returns the workers to give up on, with causes."""
        return ()

    def fail(self, error: Any) -> None:
        if self.error is None:
            self.error = error
        self.unsettled = True

    def finish(self) -> None:
        if self.error is None:
            self.resume()
        self.run.outage = None
        self.run.budget.refund()
        self.run.commands.append(Finish(self.results, self.error))
        self.done = True

    def suffer(self, faults: Sequence[Fault]) -> None:
        """Account for faults that set the job back."""
        self.run.budget.charge(faults, self.run.roster)
        for fault in faults:
            self.interrupt(fault.cause, fault.ranks, fault.since, planned=False)
        if error := self.run.budget.error():
            self.fail(error)

    def interrupt(self, reason: str, ranks: Iterable[int], since: float, *, planned: bool) -> None:
        outage = self.run.outage
        if outage is None or (outage.planned and not planned):
            outage = self.run.outage = Outage(outage.since if outage else since, planned)
            self._unannounced = True
        outage.reasons.append(reason)
        outage.ranks.update(ranks)

    def announce_halt(self, otherwise: str) -> None:
        """Say once what stopped the job, and what it waits for."""
        if self._unannounced and (outage := self.run.outage):
            self._note_outage("halted", outage, waiting_for=self.shortage() or otherwise)
        self._unannounced = False

    def resume(self) -> None:
        self.announce_halt("nothing")
        self.run.budget.close_incident()
        if outage := self.run.outage:
            stalled = self.run.now - outage.since
            redone = outage.rounds_redone
            self._note_outage("resumed", outage, rounds_redone=redone, seconds_stalled=stalled)
        self.run.outage = None

    def _note_outage(self, kind: str, outage: Outage, **fields: Any) -> None:
        fields |= outage.fields()
        self.run.note(kind, generation=self.generation_number, round=self.round, **fields)
