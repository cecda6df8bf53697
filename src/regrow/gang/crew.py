"""A run's workers, as the calling thread uses them: one job after another."""

from __future__ import annotations

import itertools
import math
import pickle
from collections.abc import Callable, Iterable, Sequence
from concurrent import futures
from typing import Any, Self, TypeVar

from regrow.chaos import Fault
from regrow.cluster.shape import Shape
from regrow.collective.ports import COOLING_SECONDS
from regrow.config import Network, Recovery
from regrow.errors import ConfigError
from regrow.gang.jobs import Job, Ranks, Tasks
from regrow.gang.journal import Journal
from regrow.gang.loop import DriverLoop, Submission
from regrow.gang.terms import Terms
from regrow.recovery import events
from regrow.recovery.policy import Policy
from regrow.xgb import version

CANCEL_SECONDS = 2.5
"""How long a cancelled job may take to hand in its last rounds."""

T = TypeVar("T")
R = TypeVar("R")


def check_network(network: Network) -> Network:
    if network.worker_ports and not version.TAKES_WORKER_PORT:
        raise ConfigError(
            f"Network.worker_ports needs XGBoost 3.3, and this is {version.NAME}. "
            "Upgrade XGBoost, or open all ports between the workers."
        )
    return network


class Crew:
    def __init__(
        self,
        shape: Shape,
        recovery: Recovery,
        network: Network,
        journal: Journal,
        chaos: Sequence[Fault] = (),
        *,
        estimators: bool = False,
    ) -> None:
        version.warn_if_untested()
        workers = shape.workers
        policy = Policy(
            count=workers.count,
            minimum=workers.minimum or workers.count,
            maximum=workers.maximum or workers.count,
            standby=workers.standby,
            threads=shape.threads,
            worker_bytes=workers.memory or math.inf,
            shape=str(shape),
            port_seconds=COOLING_SECONDS if network.worker_ports else 0,
            recovery=recovery,
        )
        crowded = policy.minimum < max(policy.maximum, workers.ranks or 0)
        terms = Terms(shape.threads, recovery.silence_seconds, crowded, estimators)
        self.workers = workers.count * shape.threads
        """How many tasks can run at once."""
        self._journal = journal
        self._numbers = itertools.count()
        self._loop = DriverLoop(shape, policy, terms, network, journal, chaos)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._loop.close(CANCEL_SECONDS)
        if unfired := ", ".join(map(str, self._loop.saboteur.unfired)):
            self._journal.warn(f"These planned faults never fired: {unfired}.")

    def map(self, fn: Callable[[T], R], items: Iterable[T]) -> list[R]:
        """Run `fn` on each item, on any worker, again if that worker is lost."""
        if not (items := list(items)):
            return []
        job = Tasks(fn, items)
        job.number = next(self._numbers)
        results = self._wait(job, events.TasksSubmitted(job.number, len(items)))
        return [results[index] for index in range(len(items))]

    def run(
        self,
        job: Ranks[Any],
        *,
        rank_bytes: int = 0,
        every_result: bool = False,
        least_round_seconds: float = events.RanksSubmitted.least_round_seconds,
    ) -> list[Any]:
        """Run the ranks to their end. Returns rank 0's result, or every rank's if asked."""
        job.number = next(self._numbers)
        order = events.RanksSubmitted(
            job.number, job.count, job.state.round, rank_bytes, every_result, least_round_seconds
        )
        outcomes = self._wait(job, order)
        job.receive(outcomes[0].letters)
        ranks = range(job.count if every_result else 1)
        return [pickle.loads(outcomes[rank].value) for rank in ranks]

    def _wait(
        self, job: Job, order: events.TasksSubmitted | events.RanksSubmitted
    ) -> dict[int, Any]:
        try:
            self._loop.post(Submission(job, order))
            return self._journal.deliver_until(job.done)
        except BaseException:
            if not job.done.done():
                self._loop.post(events.Cancelled(job.number, futures.CancelledError()))
                futures.wait([job.done], CANCEL_SECONDS)
            raise
