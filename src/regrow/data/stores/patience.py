"""How long a thread waits for a store, whom it tells, and the helper threads that share that."""

from __future__ import annotations

import logging
import math
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from regrow.config import Recovery

T = TypeVar("T")

POLL_SECONDS = 0.1
CALM_SECONDS = 60
"""Complaints that are less than this apart belong to one outage."""


class OncePerOutage:
    """Passes on the first of a run of complaints. Any thread may call it."""

    def __init__(self, warn: Callable[[str], None]) -> None:
        self._warn = warn
        self._lock = threading.Lock()
        self._last = -math.inf

    def __call__(self, message: str) -> None:
        with self._lock:
            last, self._last = self._last, time.monotonic()
            if self._last - last > CALM_SECONDS:
                self._warn(message)


def _log_once() -> Callable[[str], None]:
    return OncePerOutage(logging.getLogger("regrow").warning)


@dataclass(frozen=True)
class Patience:
    """What a thread does while a store fails."""

    seconds: float = Recovery.wait_seconds
    complain: Callable[[str], None] = field(default_factory=_log_once)
    """Called again and again while an outage lasts, from any thread."""
    idle: Callable[[], None] = lambda: None
    """Called often by the thread while it waits. What it raises ends the wait."""

    @contextmanager
    def in_force(self) -> Iterator[None]:
        token = patience.set(self)
        try:
            yield
        finally:
            patience.reset(token)


_DEFAULT = Patience()
patience: ContextVar[Patience] = ContextVar("regrow_patience", default=_DEFAULT)


class Helpers:
    """Threads that have their maker's patience, and stop waiting once they are closed."""

    def __init__(self, count: int) -> None:
        self._closed = closed = threading.Event()

        def idle() -> None:
            if closed.is_set():
                raise CancelledError

        theirs = replace(patience.get(), idle=idle)
        self._pool = ThreadPoolExecutor(count, "regrow-data", patience.set, (theirs,))

    def submit(self, function: Callable[..., T], *arguments: Any) -> Future[T]:
        return self._pool.submit(function, *arguments)

    def close(self, *, join: bool = True) -> None:
        self._closed.set()
        self._pool.shutdown(join, cancel_futures=True)


def result(future: Future[T]) -> T:
    while not (future.done() or wait([future], POLL_SECONDS).done):
        patience.get().idle()
    return future.result()


def pause(seconds: float) -> None:
    end = time.monotonic() + seconds
    while (left := end - time.monotonic()) > 0:
        patience.get().idle()
        time.sleep(min(left, POLL_SECONDS))
