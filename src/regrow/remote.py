"""Ray Client. Workers cannot reach a client, so a call's driver runs on the cluster's head."""

from __future__ import annotations

import logging
import os
import queue
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, TypeVar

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
        with exit_on_sigterm(), _started(function, timeout) as (driver, ending):
            ended = False
            while not ended:
                ended = _is_ready(ending, 0)
                news = driver.news.remote(0 if ended else _POLL_SECONDS)
                for event in ray.get(news, timeout=timeout):
                    listener(event)
            outcome: _Outcome = ray.get(ending, timeout=timeout)
    except (RayError, ConnectionError) as error:
        raise ClusterError(
            f"The driver on the cluster's head could not start, or was lost: {error}\n"
            "The cluster needs regrow and your own modules installed. With a run_dir, "
            "the same call goes on from the last checkpoint."
        ) from error
    result: T = outcome.unwrap()
    return result


@contextmanager
def _started(function: Callable[[Relay], Any], timeout: float) -> Iterator[tuple[Any, Any]]:
    """A driver that runs the function, and a reference to its outcome."""
    resources = nodes.on_head()
    heads = ray.get(versions.probe.options(resources=resources).remote(), timeout=timeout)
    if unfit := versions.difference(heads, "this client"):
        raise ClusterError(f"The cluster's head {unfit}. {versions.REMEDY}")
    driver = _remote_driver.options(num_cpus=0, resources=resources, max_concurrency=3).remote()
    ending = None
    try:
        try:
            ending = driver.run.remote(function)
        except TypeError as error:
            raise ConfigError(f"The cluster needs a copy of every argument: {error}") from error
        yield driver, ending
    finally:
        # Once its connection is broken, Ray Client raises errors of many kinds.
        with suppress(Exception):
            if ending is not None and not _is_ready(ending, 0):
                driver.cancel.remote()  # So that it writes a checkpoint and lets its run go.
                _is_ready(ending, _CANCEL_SECONDS)
            ray.kill(driver)


def _is_ready(reference: Any, seconds: float) -> bool:
    return bool(ray.wait([reference], timeout=seconds)[0])


@dataclass(frozen=True)
class _Outcome:
    """How a call on the head node ended."""

    value: Any
    """The result, or after a failure the model so far."""
    failure: Failure | None = None

    def unwrap(self) -> Any:
        if self.failure is None:
            return self.value
        error = self.failure.error()
        error.booster = self.value
        raise error


class _Cancelled(BaseException):
    """Ends the run as Ctrl-C would."""


class RegrowDriver:
    """The actor that makes a call on the head node, and keeps its events for the client."""

    def __init__(self) -> None:
        self._events: queue.SimpleQueue[EventDict] = queue.SimpleQueue()
        self._cancelled = False
        logging.getLogger("regrow").disabled = True  # The client says it all, from the events.

    def run(self, function: Callable[[Relay], Any]) -> _Outcome | None:
        try:
            return _Outcome(function(self._pass_on))
        except _Cancelled:
            return None
        except Exception as error:
            booster = error.booster if isinstance(error, RegrowError) else None
            return _Outcome(booster, Failure.of(error))

    def news(self, seconds: float) -> list[EventDict]:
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
