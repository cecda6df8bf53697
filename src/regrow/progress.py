"""The hook through which long work on a worker shows that it is not stuck."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar

on_progress: ContextVar[Callable[[], None]] = ContextVar("regrow_progress", default=lambda: None)


def note_progress() -> None:
    """Tell this thread's worker that its work has advanced. Elsewhere it does nothing."""
    on_progress.get()()
