"""The driver loop: it feeds the state machine, on a thread that never waits for the cluster."""

from __future__ import annotations

import queue
import time
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from regrow.chaos import Fault
from regrow.cluster import notices
from regrow.cluster.fleet import Fleet
from regrow.cluster.shape import Shape
from regrow.config import Network
from regrow.errors import RegrowError
from regrow.gang.dispatch import Dispatcher, Listening
from regrow.gang.failure import Failure
from regrow.gang.jobs import Job
from regrow.gang.journal import Journal
from regrow.gang.orders import Crashed, Trapped
from regrow.gang.sabotage import Saboteur
from regrow.gang.terms import Terms
from regrow.gang.threads import drain, spawn
from regrow.recovery import events
from regrow.recovery.machine import Machine
from regrow.recovery.policy import Policy

TICK_SECONDS = 0.25
LONGEST_STEP_SECONDS = 1
"""The clock skips what lies beyond. A driver that was itself paused must not blame its workers."""


@dataclass(frozen=True)
class Submission:
    job: Job
    event: events.TasksSubmitted | events.RanksSubmitted


Mail = notices.Notice | events.Event | Submission | Listening


class DriverLoop:
    def __init__(
        self,
        shape: Shape,
        policy: Policy,
        terms: Terms,
        network: Network,
        journal: Journal,
        chaos: Sequence[Fault],
    ) -> None:
        self._inbox: queue.SimpleQueue[Mail] = queue.SimpleQueue()
        self._machine = Machine(policy)
        self._fleet = Fleet(shape, terms, self._inbox.put, policy.recovery.wait_seconds)
        self.saboteur = Saboteur(chaos, self._fleet.tell, journal)
        self._dispatcher = Dispatcher(self._fleet, network, journal, self.saboteur, self.post)
        self._journal = journal
        self._submissions: deque[Submission] = deque()
        self._broken: BaseException | None = None
        self._closing = False
        self._thread = spawn("driver", self._run)

    def post(self, mail: Mail) -> None:
        self._inbox.put(mail)

    def close(self, seconds: float) -> None:
        self.post(events.Closed())
        try:
            self._thread.join(seconds)
        finally:
            self._fleet.close()

    def _run(self) -> None:
        now = ticked = 0.0
        looked = time.monotonic()
        while not self._closing:
            mail = drain(self._inbox, TICK_SECONDS)
            elapsed, looked = time.monotonic() - looked, time.monotonic()
            now += min(elapsed, LONGEST_STEP_SECONDS)
            if now >= ticked + TICK_SECONDS:
                ticked = now
                mail.append(events.Tick())
            batch: list[events.Event] = []
            for item in mail:  # An error must not lose the mail behind it, such as a submission.
                with self._guard():
                    batch += self._translate(item)
            with self._guard():
                self._step(batch, now)
            # A cancelled job may still be ending when its caller submits the next.
            while self._submissions and not (self._dispatcher.job or self._closing):
                submission = self._submissions.popleft()
                self._dispatcher.job = submission.job
                with self._guard():
                    self._step([submission.event], now)
        self._dispatcher.close_tracker(wait=True)
        for job in (self._dispatcher.job, *(each.job for each in self._submissions)):
            if job:
                job.done.set_exception(RegrowError("The gang was closed during this call."))

    @contextmanager
    def _guard(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._break(error)

    def _step(self, batch: list[events.Event], now: float) -> None:
        if self._broken:
            self._dispatcher.finish({}, self._broken)
            return
        for command in self._machine.step(batch, now):
            self._dispatcher.carry_out(command)
        if self._dispatcher.job:
            self.saboteur.tick(now)

    def _break(self, error: BaseException) -> None:
        """The machine and the world no longer agree, so this job and any later one fail."""
        if self._broken is None:
            self._broken = error if isinstance(error, RegrowError) else Failure.of(error).error()
        self._dispatcher.finish({}, self._broken)

    def _translate(self, mail: Mail) -> Iterator[events.Event]:
        match mail:
            case notices.Reported():
                self._fleet.listen(mail.worker)
                for event in mail.news:
                    yield from self._translate(event)
            case Trapped():
                self.saboteur.spring(mail)
            case notices.Admitted():
                yield events.Admitted(mail.count)
            case notices.Arrived(worker, where, node_bytes):
                self._dispatcher.hosts[worker] = where.host
                self._fleet.listen(worker)
                yield events.Joined(worker, where.node, node_bytes, where.host, where.pid)
            case notices.NeverArrived():
                yield events.StartFailed(mail.cause)
            case notices.Leaving():
                yield events.Draining(mail.worker)
            case notices.Gone():
                yield events.Lost(mail.worker, mail.cause)
            case notices.Refused():
                yield events.Refused(mail.reason)
            case notices.Warned():
                self._journal.warn(mail.message)
            case notices.Broke():
                self._break(mail.error)
            case Crashed():
                self._break(mail.failure.error())
            case Listening():
                self._dispatcher.start_ranks(mail)
            case Submission():
                self._submissions.append(mail)
            case _:
                self._closing |= isinstance(mail, events.Closed)
                yield mail
