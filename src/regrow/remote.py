"""Ray Client. Workers cannot reach a client, so a call's driver runs on the cluster's head."""

from __future__ import annotations

import logging
import os
import queue
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, TypeVar, cast

import ray
from ray.exceptions import RayError

from regrow.cluster import connection, nodes, ray_compat, versions
from regrow.cluster.termination import exit_on_sigterm
from regrow.config import Recovery
from regrow.errors import ClusterError, ConfigError, RegrowError
from regrow.journal import EventDict
from regrow.runtime.failure import Failure
from regrow.runtime.threads import drain

T = TypeVar("T")
Relay = Callable[[EventDict], None]
"""Takes events on their way from the head node to the client."""

_POLL_SECONDS = 0.5
_LEAST_WAIT_SECONDS = 60
_CANCEL_SECONDS = 5


def is_client() -> bool:
    if os.environ.get("RAY_ADDRESS", "").startswith("ray://"):
        connection.connect()
    return bool(ray_compat.is_client())


def call(function: Callable[[], T], wait_seconds: float = Recovery.wait_seconds) -> T:
    """The result of `function`, called inside the cluster."""
    return follow(lambda _: function(), lambda _: None, wait_seconds)


def follow(function: Callable[[Relay], T], listener: Relay, wait_seconds: float) -> T:
    """Call `function` inside the cluster. The events that it passes on reach `listener` here."""
    timeout = max(wait_seconds, _LEAST_WAIT_SECONDS)
    try:
        with exit_on_sigterm(), _started(function, timeout) as (driver, outcome):
            ended = False
            while not ended:
                ended = _is_ready(outcome, 0)
                events = driver.poll.remote(0 if ended else _POLL_SECONDS)
                for event in ray.get(events, timeout=timeout):
                    listener(event)
            value, failure = ray.get(outcome, timeout=timeout)
    except (RayError, ConnectionError) as error:
        raise ClusterError(
            f"The driver on the cluster's head could not start, or was lost: {error}\n"
            "The cluster needs regrow and your own modules installed. With a run_dir, "
            "the same call goes on from the last checkpoint."
        ) from error
    if failure:
        raised = failure.error()
        raised.booster = value
        raise raised
    return cast(T, value)


@contextmanager
def _started(function: Callable[[Relay], Any], timeout: float) -> Iterator[tuple[Any, Any]]:
    """A driver that runs the function, and a reference to its outcome."""
    resources = nodes.on_head()
    installed = ray.get(versions.probe.options(resources=resources).remote(), timeout=timeout)
    if unfit := versions.difference(installed, "this client"):
        raise ClusterError(f"The cluster's head {unfit}. {versions.REMEDY}")
    driver = _remote_driver.options(num_cpus=0, resources=resources, max_concurrency=3).remote()
    outcome = None
    try:
        try:
            outcome = driver.run.remote(function)
        except TypeError as error:
            raise ConfigError(f"The cluster needs a copy of every argument: {error}") from error
        yield driver, outcome
    finally:
        # Once its connection is broken, Ray Client raises errors of many kinds.
        with suppress(Exception):
            if outcome is not None and not _is_ready(outcome, 0):
                driver.cancel.remote()  # So that it writes a checkpoint and lets its run go.
                _is_ready(outcome, _CANCEL_SECONDS)
            ray.kill(driver)


def _is_ready(reference: Any, seconds: float) -> bool:
    return bool(ray.wait([reference], timeout=seconds)[0])


class _Cancelled(BaseException):
    """Ends the run as Ctrl-C would."""


class RegrowDriver:
    """The actor that makes a call on the head node, and keeps its events for the client."""

    def __init__(self) -> None:
        self._events: queue.SimpleQueue[EventDict] = queue.SimpleQueue()
        self._cancelled = False
        logging.getLogger("regrow").disabled = True  # The client says it all, from the events.

    def run(self, function: Callable[[Relay], Any]) -> tuple[Any, Failure | None] | None:
        """Return the function's result, or else the model so far and the failure."""
        try:
            return function(self._pass_on), None
        except _Cancelled:
            return None
        except Exception as error:
            booster = error.booster if isinstance(error, RegrowError) else None
            return booster, Failure.of(error)

    def poll(self, seconds: float) -> list[EventDict]:
        """The events since the last call. It waits so long for the first."""
        return drain(self._events, seconds)

    def cancel(self) -> None:
        self._cancelled = True

    def _pass_on(self, event: EventDict) -> None:
        if self._cancelled:
            self._cancelled = False
            raise _Cancelled
        self._events.put(event)


_remote_driver: Any = ray.remote(RegrowDriver)
