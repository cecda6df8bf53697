"""Workers for one call, or for many: those of loaded data, and those of a `keep_workers` block."""

from __future__ import annotations

import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from weakref import WeakSet

from regrow import remote
from regrow.chaos import Fault
from regrow.cluster.resources import resolve_resources
from regrow.config import Network, Recovery, Workers
from regrow.errors import ConfigError
from regrow.journal import JournalEvent, Waiting
from regrow.runtime.driver.group import WorkerGroup, check_network
from regrow.runtime.driver.journal import Journal


@dataclass(frozen=True)
class Needs:
    """What a call asks of its workers."""

    workers: Workers | None
    recovery: Recovery
    network: Network


class Turns:
    """A lock on workers that serve one call at a time. It knows when its own thread asks again."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._holder: int | None = None

    @property
    def is_mine(self) -> bool:
        return self._holder == threading.get_ident()

    @contextmanager
    def take(self) -> Iterator[None]:
        if self.is_mine:
            raise ConfigError("Loaded data serves one fit at a time, and this call is inside one.")
        with self._lock:
            try:
                self._holder = threading.get_ident()
                yield
            finally:
                self._holder = None


class Reservation:
    """A group of workers, which starts when a call first needs it."""

    def __init__(self, needs: Needs, *, lasting: bool = False) -> None:
        self.needs = needs
        self.turns = Turns()
        check_network(needs.network)
        self.spec = resolve_resources(needs.workers, lightly=lasting or bool(_lasting))
        self._group: WorkerGroup | None = None
        if lasting:
            _lasting.add(self)

    @contextmanager
    def serving(
        self,
        journal: Journal,
        *,
        ranks: int | None = None,
        chaos: Sequence[Fault] = (),
        cache_share: float = 0,
    ) -> Iterator[WorkerGroup]:
        """Give the group to one call, whose journal gets its events meanwhile."""
        if self._group:
            self._group.serve(journal, chaos)
        else:
            if any(each is not self for each in _lasting):
                journal.listeners.append(_HeldWorkersHint(journal))
            spec = replace(self.spec, workers=replace(self.spec.workers, ranks=ranks))
            share = cache_share or (1 / 2 if self in _lasting else 0)
            needs = self.needs
            self._group = WorkerGroup(
                spec, needs.recovery, needs.network, journal, chaos, cache_share=share
            )
        group = self._group
        try:
            yield group
        finally:
            group.rest()

    def adapt(self, needs: Needs) -> bool:
        """Take on a call's number of ranks, if its workers are otherwise the same as these."""
        own, ranks = self.needs.workers, needs.workers.ranks if needs.workers else None
        if (
            self.is_broken
            or replace(self.needs, workers=own and replace(own, ranks=ranks)) != needs
        ):
            return False
        self.spec = replace(self.spec, workers=replace(self.spec.workers, ranks=ranks))
        return True

    @property
    def is_broken(self) -> bool:
        return self._group is not None and self._group.is_broken

    def close(self) -> None:
        _lasting.discard(self)
        if self._group:
            self._group.close()


class _HeldWorkersHint:
    """Says once that a call may be waiting for what this very process holds."""

    def __init__(self, journal: Journal) -> None:
        self._journal: Journal | None = journal

    def __call__(self, event: JournalEvent) -> None:
        if isinstance(event, Waiting) and self._journal:
            self._journal.warn(
                "Data that was loaded with regrow.load still holds its workers. If this call "
                "needs their machines, interrupt it and close that data first."
            )
            self._journal = None


class _Kept:
    """What a `keep_workers` block holds: workers, or over Ray Client the driver that has them."""

    def __init__(self) -> None:
        self.turns = Turns()
        self.reservation: Reservation | None = None
        self.driver: remote.HeadDriver | None = None

    def release(self) -> None:
        reservation, driver, self.reservation, self.driver = (
            self.reservation,
            self.driver,
            None,
            None,
        )
        if reservation:
            reservation.close()
        if driver:
            driver.close(release_kept)


_lasting: WeakSet[Reservation] = WeakSet()
lasting_drivers: WeakSet[remote.HeadDriver] = WeakSet()
"""Over Ray Client, the drivers of the data that is loaded."""
_kept: _Kept | None = None


@contextmanager
def keep_workers() -> Iterator[None]:
    """Let the calls in this block share their workers, instead of each starting its own.

    It covers `train`, `cv`, `predict` and the estimators, on any thread. They take turns, and give
    the results that they give outside it. A call that asks for other workers replaces them.
    """
    global _kept
    if _kept:
        yield
        return
    _kept = kept = _Kept()
    try:
        yield
    finally:
        _kept = None
        with kept.turns.take():
            kept.release()


def release_kept() -> None:
    """Free the workers of the block, for a call that cannot use them."""
    if (kept := _kept) and not kept.turns.is_mine:
        with kept.turns.take():
            kept.release()


@contextmanager
def reserve(needs: Needs, *, borrow: bool = False) -> Iterator[Reservation]:
    """Yield workers for one call. One that runs only tasks may `borrow` those of loaded data."""
    kept = _kept
    with ExitStack() as stack:
        if borrow and (lender := _lender(needs)):
            stack.enter_context(lender.turns.take())
            yield lender
        elif kept and not kept.turns.is_mine:
            stack.enter_context(kept.turns.take())
            if kept.reservation and not kept.reservation.adapt(needs):
                kept.release()
            kept.reservation = kept.reservation or Reservation(needs, lasting=True)
            with kept.reservation.turns.take():
                yield kept.reservation
        else:
            yield stack.enter_context(closing(Reservation(needs)))


@contextmanager
def head_driver(wait_seconds: float, *, borrow: bool = False) -> Iterator[remote.HeadDriver]:
    """Over Ray Client, yield the driver on the head node that `reserve` is then called in."""
    kept = _kept
    lenders = [each for each in lasting_drivers if borrow and not each.is_busy]
    if lenders:
        yield lenders[0]
    elif kept and not kept.turns.is_mine:
        with kept.turns.take():
            if not (kept.driver and kept.driver.is_alive):
                kept.driver = remote.HeadDriver(wait_seconds)
                kept.driver.call(_keep_for_good)
            yield kept.driver
    else:
        with closing(remote.HeadDriver(wait_seconds)) as driver:
            yield driver


def _keep_for_good(_: object) -> None:
    global _kept
    _kept = _Kept()


def _lender(needs: Needs) -> Reservation | None:
    for each in list(_lasting):
        fits = needs.workers in (None, each.needs.workers)
        if fits and not (each.turns.is_mine or each.is_broken):
            return each
    return None
