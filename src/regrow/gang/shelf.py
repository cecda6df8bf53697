"""The ranks that a worker holds, and their loading."""

from __future__ import annotations

import gc
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import xgboost

from regrow.data import release_memory
from regrow.gang import orders
from regrow.gang.link import Interrupted
from regrow.gang.program import Program, Shard, Site, State
from regrow.gang.threads import RankThread
from regrow.progress import on_progress


@dataclass
class Slot:
    """One rank's place on the shelf."""

    shard: Shard | None = None
    thread: RankThread | None = None
    """The thread that last ran the rank."""
    dropped: bool = False
    lock: threading.Lock = field(default_factory=threading.Lock)

    def ready(self, state: State, threads: int, loan: Any = None) -> Shard:
        with self.lock:
            assert self.shard is not None
            self.shard.catch_up(state, threads, loan)
            return self.shard

    def lend(self) -> Any:
        if not self.lock.acquire(blocking=False):
            return None
        try:
            return self.shard.lend() if self.shard else None
        finally:
            self.lock.release()


class Shelf:
    def __init__(
        self,
        threads: int,
        *,
        on_beat: Callable[[], None],
        on_loaded: Callable[[orders.Load], None],
        on_error: Callable[[int, BaseException], None],
    ) -> None:
        self.slots: dict[int, Slot] = {}
        self._threads = threads
        self._on_beat = on_beat
        self._on_loaded = on_loaded
        self._on_error = on_error
        # A load that training waits for must not queue behind one that can wait.
        self._urgent = ThreadPoolExecutor(1, "regrow-load")
        self._background = ThreadPoolExecutor(1, "regrow-background")
        self._lock = threading.Lock()
        self._program: tuple[int, Program] | None = None

    def load(self, order: orders.Load) -> None:
        slot = self.slots.setdefault(order.rank, Slot())
        (self._background if order.background else self._urgent).submit(self._load, order, slot)

    def drop(self, rank: int) -> None:
        if slot := self.slots.pop(rank, None):
            slot.dropped = True
            del slot
            self._background.submit(_tidy)

    def _load(self, order: orders.Load, slot: Slot) -> None:
        site = Site(self._threads, partial(self._beat, slot))
        try:
            xgboost.set_config(nthread=self._threads)
            on_progress.set(site.beat)
            site.beat()
            loan = order.loan.get() if order.loan else None
            with slot.lock:
                slot.shard = slot.shard or self._program_for(order).load(order.rank, site)
            slot.ready(order.state.get(), self._threads, loan)
        except BaseException as error:
            if not slot.dropped:
                self._on_error(order.job, error)
        else:
            self._on_loaded(order)

    def _beat(self, slot: Slot) -> None:
        if slot.dropped:
            raise Interrupted
        self._on_beat()

    def _program_for(self, order: orders.Load) -> Program:
        with self._lock:
            if self._program is None or self._program[0] != order.job:
                self._program = order.job, order.program.get()
            return self._program[1]


def _tidy() -> None:
    gc.collect()
    release_memory()
