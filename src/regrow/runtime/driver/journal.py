"""The driver's stream of events."""

from __future__ import annotations

import queue
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Any, TypeVar

from regrow.rundir import Event

T = TypeVar("T")
Listener = Callable[[Event], None]


class Journal:
    """Stores each event at once, and shows it to the listeners on the caller's thread.

    So a slow listener never holds up a recovery, and its exceptions reach the caller.
    """

    def __init__(self, listeners: Sequence[Listener] = (), *, stored: bool = False) -> None:
        self.listeners = list(listeners)
        self._unheard: queue.SimpleQueue[Event | None] = queue.SimpleQueue()
        self._lock = threading.Lock()
        self._store: Listener | None = None
        self._unstored: list[Event] | None = [] if stored else None

    def store_in(self, store: Listener) -> None:
        """Store the events so far, and all later ones."""
        with self._lock:
            for event in self._unstored or ():
                store(event)
            self._store, self._unstored = store, None

    def note(self, kind: str, **fields: Any) -> None:
        """Any thread may call it."""
        with self._lock:
            event = {"time": time.time(), "kind": kind, **fields}
            if self._store:
                self._store(event)
            elif self._unstored is not None:
                self._unstored.append(event)
            self._unheard.put(event)

    def mention(self, kind: str, **fields: Any) -> None:
        """An event for the listeners alone, since it may hold the user's data."""
        self._unheard.put({"time": time.time(), "kind": kind, **fields})

    def warn(self, message: str) -> None:
        self.note("warning", message=message)

    def deliver(self) -> None:
        while not self._unheard.empty():
            self._show(self._unheard.get())

    def deliver_until(self, future: Future[T]) -> T:
        future.add_done_callback(lambda _: self._unheard.put(None))
        while not future.done():
            self._show(self._unheard.get())
        self.deliver()
        return future.result()

    def _show(self, event: Event | None) -> None:
        if event is not None:
            for listener in self.listeners:
                listener(event)
