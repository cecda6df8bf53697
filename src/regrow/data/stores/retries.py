"""Waits out a store's outages, and tells them from what waiting cannot mend."""

from __future__ import annotations

import errno
import random
import re
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

import pyarrow as pa

from regrow.data.stores.patience import POLL_SECONDS, Patience, patience, pause
from regrow.errors import DataError

T = TypeVar("T")

FIRST_PAUSE_SECONDS = 0.2
LONGEST_PAUSE_SECONDS = 8.0
QUIET_SECONDS = 2.0
"""An outage shorter than this is not worth a word."""
SILENT_SECONDS = 30.0
"""A call that has taken this long is worth one."""

_LASTING_ERRNOS = {
    errno.EACCES,
    errno.EINVAL,
    errno.EISDIR,
    errno.ELOOP,
    errno.ENAMETOOLONG,
    errno.ENOENT,
    errno.ENOTDIR,
    errno.EPERM,
}
# For S3 and Azure, Arrow raises a bare OSError and prints the status in these fixed forms.
_AWS_CODE = re.compile(r"\bAWS Error ([A-Z_]+)(?: \(HTTP status \d+\))? during \w+ operation")
_HTTP_STATUS = re.compile(
    r"\bAWS Error UNKNOWN \(HTTP status (\d+)|\bAzure Error: \[\w*\] (\d{3}) "
)
_BAD_CERTIFICATE = re.compile(r" operation: curlCode: (60|77),")
_PASSING_AWS_CODES = {
    "INTERNAL_FAILURE",
    "NETWORK_CONNECTION",
    "REQUEST_TIMEOUT",
    "SERVICE_UNAVAILABLE",
    "SLOW_DOWN",
    "THROTTLING",
    "UNKNOWN",
}

_jitter = random.SystemRandom()  # A seeded `random` would put the workers in step.


class Unavailable(DataError):
    """An outage has outlasted its allowance. It says nothing about the data."""


def patiently(call: Callable[[], T], name: str, *, timeout: float = 300) -> T:
    """Return the result of a call to a store, which is tried until its outage is over.

    Args:
        name: What is being read, for messages.
        timeout: When the first try counts as hung. It doubles, in case the call is only slow.
    """
    backoff = Backoff(name)
    while True:
        try:
            return within(timeout, call, name)
        except Exception as error:
            if (verdict := is_passing(error)) is None:
                raise
            if not verdict:
                raise DataError(f"Cannot open {name}: {error}") from error
            if isinstance(error, _Hung):
                timeout *= 2
            backoff.wait(error)


def is_passing(error: Exception) -> bool | None:
    """Whether waiting may mend a store's error. None if it is no store's."""
    if isinstance(status := getattr(error, "status", None), int):  # an HTTP client's, under fsspec
        return _is_passing_status(status)
    if not isinstance(error, OSError):
        is_arrows = isinstance(error, pa.ArrowException) and not isinstance(error, MemoryError)
        return False if is_arrows else None
    if isinstance(error, FileNotFoundError | PermissionError) or error.errno in _LASTING_ERRNOS:
        return False
    if _BAD_CERTIFICATE.search(str(error)):
        return False
    if found := _HTTP_STATUS.search(str(error)):
        return _is_passing_status(int(found[1] or found[2]))
    return not (found := _AWS_CODE.search(str(error))) or found[1] in _PASSING_AWS_CODES


def has_passing_status(error: Exception) -> bool:
    """Whether S3 has given the error a status, and waiting may mend it."""
    return bool(_AWS_CODE.search(str(error)) and is_passing(error))


def _is_passing_status(status: int) -> bool:
    return status in (408, 429) or not 300 <= status < 500


class Backoff:
    """The pauses between the tries of one read."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._began = time.monotonic()
        self._pause = FIRST_PAUSE_SECONDS

    def wait(self, error: Exception) -> None:
        """Pause before the next try, or raise if the time is up."""
        allowed, waited = patience.get().seconds, time.monotonic() - self._began
        if waited >= allowed:
            raise Unavailable(
                f"Waited {allowed:g} s for the store of {self._name}: {str(error).rstrip('.')}. "
                "Check the store and the way to it, or raise Recovery.wait_seconds."
            ) from error
        if waited >= QUIET_SECONDS:
            _complain(self._name, str(error))
        pause(min(self._pause * _jitter.uniform(0.5, 1), allowed - waited))
        self._pause = min(2 * self._pause, LONGEST_PAUSE_SECONDS)


class _Hung(TimeoutError):
    """A call that was abandoned."""


def within(seconds: float, call: Callable[[], T], name: str) -> T:
    """Make the call on a thread that can be abandoned, since some clients never time out."""
    outcome: Future[T] = Future()
    ours = patience.get()

    def run() -> None:
        patience.set(Patience(ours.seconds, ours.complain))
        try:
            outcome.set_result(call())
        except BaseException as error:
            outcome.set_exception(error)

    thread = threading.Thread(target=run, name="regrow-request", daemon=True)
    began = time.monotonic()
    thread.start()
    while thread.join(POLL_SECONDS) or thread.is_alive():  # type: ignore[func-returns-value]
        ours.idle()
        if (waited := time.monotonic() - began) >= seconds:
            raise _Hung(f"no answer came in {seconds:g} s")
        if waited >= SILENT_SECONDS:
            _complain(name, f"no answer has come in {waited:.0f} s")
    return outcome.result()


def _complain(name: str, cause: str) -> None:
    ours = patience.get()
    ours.complain(
        f"Waiting up to {ours.seconds:g} s (Recovery.wait_seconds) for the store of {name}: "
        f"{cause.rstrip('.')}."
    )
