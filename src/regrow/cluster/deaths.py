"""Puts Ray's accounts of a worker's death into a few words, and says them only once."""

from __future__ import annotations

import functools
import threading
from collections import deque
from typing import Any

from ray import exceptions
from ray._private import worker as ray_worker

_pids: deque[int] = deque(maxlen=10_000)
_everyone = threading.Event()


def describe(error: BaseException) -> tuple[str, bool]:
    """The cause, and whether the worker's whole node may be gone."""
    text = str(error)
    if isinstance(error, exceptions.OutOfMemoryError) or "running low on memory" in text:
        return "ran out of memory", False
    if isinstance(error, exceptions.ActorUnavailableError):
        return "became unreachable", True
    if "node has died" in text or "node was terminated" in text or "node died" in text:
        return "lost its node", True
    if isinstance(error, exceptions.ActorDiedError) and not error.actor_init_failed:
        return "died", False
    return f"failed ({text.strip().splitlines()[-1]})", False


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
    # Ray has no public switch short of silencing every worker's output.
    original = getattr(ray_worker, "print_to_stdstream", None)
    if original is None:
        return

    def filtered(data: dict[str, Any], *args: Any, **kwargs: Any) -> None:
        if not (data.get("pid") == "raylet" and any(map(_is_ours, data.get("lines", ())))):
            original(data, *args, **kwargs)

    ray_worker.print_to_stdstream = filtered


def _is_ours(line: str) -> bool:
    if _everyone.is_set() and "PYTHON worker processes have been started" in line:
        return True
    return line.startswith("A worker died") and (
        _everyone.is_set()
        or "RegrowWorker" in line
        or any(f"Worker PID: {pid} " in line for pid in tuple(_pids))
    )
