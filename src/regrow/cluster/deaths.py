"""Puts Ray's accounts of a worker's death into a few words, and says them only once."""

from __future__ import annotations

import functools
import threading
from collections import deque

from ray import exceptions

from regrow.cluster import ray_compat

_pids: deque[int] = deque(maxlen=10_000)
_everyone = threading.Event()


def raised_by_regrow(error: BaseException) -> bool:
    """Whether a call failed in the actor's own code, or in pickling, and not by a death."""
    if isinstance(error, exceptions.RayTaskError):
        error = error.cause
    if isinstance(error, exceptions.RaySystemError):  # Ray wraps an error in unpickling so.
        return isinstance(error.client_exc, Exception)
    return isinstance(error, Exception) and not isinstance(error, exceptions.RayError | MemoryError)


def describe(error: BaseException) -> tuple[str, bool]:
    """The cause, and whether the worker's whole node may be gone."""
    text = str(error)
    if isinstance(error, exceptions.OutOfMemoryError | MemoryError) or "low on memory" in text:
        return "ran out of memory", False
    if isinstance(error, exceptions.ActorUnavailableError):
        return "became unreachable", True
    if "node has died" in text or "node was terminated" in text or "node died" in text:
        return "lost its node", True
    if isinstance(error, exceptions.ActorDiedError) and "raised in its creation task" not in text:
        return "died", False
    return f"failed ({(text.strip() or repr(error)).splitlines()[-1]})", False


def hush(pid: int) -> None:
    """Keep Ray from printing a paragraph when this worker dies: the run reports it in a line."""
    _pids.append(pid)
    _install_filter()


def hush_all() -> None:
    """For a driver whose actors run the runs: Ray tells it of their workers' starts and deaths."""
    _everyone.set()
    _install_filter()


@functools.cache
def _install_filter() -> None:
    ray_compat.hide_raylet_lines(_is_ours)


def _is_ours(line: str) -> bool:
    if _everyone.is_set() and "PYTHON worker processes have been started" in line:
        return True
    return line.startswith("A worker died") and (
        _everyone.is_set()
        or "RegrowWorker" in line
        or any(f"Worker PID: {pid} " in line for pid in tuple(_pids))
    )
