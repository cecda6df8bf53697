"""The driver loop: it feeds the state machine, on a thread that never waits for the cluster."""

from __future__ import annotations

import queue
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from regrow.chaos import Fault
from regrow.cluster import notices
from regrow.cluster.fleet import Fleet
from regrow.cluster.shape import Shape
from regrow.config import Network
from regrow.errors import ClusterError
from regrow.gang.dispatch import Dispatcher
from regrow.gang.jobs import Job
from regrow.gang.journal import Journal
from regrow.gang.orders import Trapped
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


Mail = notices.Notice | events.Event | Submission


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
        self._fleet = Fleet(shape, terms, self._inbox.put)
        self.saboteur = Saboteur(chaos, self._fleet.tell, journal)
        self._dispatcher = Dispatcher(self._fleet, network, journal, self.saboteur)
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
            try:
                self._step([event for item in mail for event in self._translate(item)], now)
            except Exception as error:
                self._break(error)
        self._dispatcher.close_tracker()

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
        self._broken = error
        self._dispatcher.finish({}, error)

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
            case notices.Broke():
                error = ClusterError(f"Ray refused to start workers: {mail.error}")
                error.__cause__ = mail.error
                self._break(error)
            case Submission():
                self._dispatcher.job = mail.job
                yield mail.event
            case _:
                self._closing |= isinstance(mail, events.Closed)
                yield mail
