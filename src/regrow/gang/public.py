"""`regrow.gang.run` and `regrow.gang.Gang`."""

from __future__ import annotations

import threading
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any, Self, TypeVar

from regrow.cluster.shape import shape_for
from regrow.cluster.termination import exit_on_sigterm
from regrow.config import Network, Recovery, Workers, as_workers, check_kind
from regrow.errors import ConfigError
from regrow.gang.crew import Crew, check_network
from regrow.gang.function import Commits, Function
from regrow.gang.jobs import Ranks, share_code
from regrow.gang.journal import Journal
from regrow.recovery.policy import default_ranks
from regrow.report import Progress

T = TypeVar("T")

STUCK_SECONDS = 24 * 3600
"""Without `Recovery.round_seconds`, the least time that a function gets between commits."""


class Gang:
    """Holds workers for several calls of `run`. Use it in a `with` block."""

    def __init__(
        self,
        workers: int | Workers | None = None,
        *,
        recovery: Recovery | None = None,
        network: Network | None = None,
    ) -> None:
        check_kind("recovery", recovery, Recovery)
        check_kind("network", network, Network)
        self._workers = as_workers(workers)
        self._recovery = recovery or Recovery()
        self._network = check_network(network or Network())
        self._journal = Journal([Progress(verbose_eval=False)])
        self._crew: Crew | None = None
        self._ranks = 0
        self._stack = ExitStack()
        self._turn = threading.Lock()
        self.messages: list[list[Any]] = []
        """For each rank, what it gave to `context().send` in the last call of `run`."""

    def __enter__(self) -> Self:
        if self._crew:
            raise ConfigError("This Gang is open already.")
        with ExitStack() as stack:
            stack.enter_context(exit_on_sigterm())
            shape = shape_for(self._workers)
            self._ranks = shape.workers.ranks or default_ranks(shape.workers)
            crew = Crew(shape, self._recovery, self._network, self._journal, estimators=True)
            self._crew = stack.enter_context(crew)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._crew = None
        self._stack.close()

    def run(self, fn: Callable[..., T], *args: Any) -> list[T]:
        """Call `fn(*args)` on every rank, again after each fault. Returns results in rank order."""
        if self._crew is None:
            raise ConfigError("A Gang runs only inside its block: `with Gang(...) as gang:`.")
        if not callable(fn):
            raise ConfigError(f"fn must be a function, not {fn!r}.")
        call = share_code(partial(fn, *args), "fn and its arguments")
        job = Ranks(Function(call, getattr(fn, "__name__", "fn")), Commits(), self._ranks)
        with self._turn:
            try:
                return self._crew.run(job, every_result=True, least_round_seconds=STUCK_SECONDS)
            finally:
                self.messages = job.messages()


def run(
    fn: Callable[..., T],
    *args: Any,
    workers: int | Workers | None = None,
    recovery: Recovery | None = None,
    network: Network | None = None,
) -> list[T]:
    """Call `fn(*args)` on every rank inside an XGBoost communicator, again after each fault.

    Returns the results in rank order. See `regrow.context` for saving progress.
    """
    with Gang(workers, recovery=recovery, network=network) as gang:
        return gang.run(fn, *args)
