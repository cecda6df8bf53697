"""Workers for one call, or for many: those of loaded data, and those of a `keep_workers` block."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from weakref import WeakSet

from regrow import remote
from regrow.chaos import Fault
from regrow.cluster.arrival import size_by_arrivals
from regrow.cluster.resources import ResourceSpec, resolve_resources
from regrow.config import Network, Recovery, Workers
from regrow.journal import JournalEvent, Waiting
from regrow.runtime.driver.group import WorkerGroup, check_network
from regrow.runtime.driver.journal import Journal
from regrow.runtime.threads import Turns


@dataclass(frozen=True)
class Needs:
    """What a call asks of its workers."""

    workers: Workers | None
    recovery: Recovery
    network: Network

    def without_ranks(self) -> Needs:
        return replace(self, workers=self.workers and replace(self.workers, ranks=None))


class Reservation:
    """A group of workers, which starts when a call first needs it."""

    def __init__(self, needs: Needs, *, lasting: bool = False) -> None:
        self.needs = needs
        self.turns = Turns()
        check_network(needs.network)
        self.spec = resolve_resources(needs.workers, lightly=lasting or bool(_lasting))
        self.after_close = ExitStack()
        """What to clear away once the workers have ended."""
        self._group: WorkerGroup | None = None
        if lasting:
            _lasting.add(self)

    def size(self, journal: Journal) -> ResourceSpec:
        """Return what each worker reserves. On an empty cluster, that waits for its first nodes."""
        self.spec = size_by_arrivals(self.spec, self.needs.recovery.wait_seconds, journal.show)
        return self.spec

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
            spec = replace(self.size(journal), workers=replace(self.spec.workers, ranks=ranks))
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
        if self.is_broken or self.needs.without_ranks() != needs.without_ranks():
            return False
        ranks = needs.workers.ranks if needs.workers else None
        self.spec = replace(self.spec, workers=replace(self.spec.workers, ranks=ranks))
        return True

    @property
    def is_broken(self) -> bool:
        return self._group is not None and self._group.is_broken

    def close(self) -> None:
        _lasting.discard(self)
        with self.after_close:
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
        reservation, self.reservation = self.reservation, None
        driver, self.driver = self.driver, None
        if reservation:
            with reservation.turns.take():  # A prediction may have borrowed it.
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
    with _turn_on_kept() as kept:
        if kept:
            kept.release()


@contextmanager
def _turn_on_kept() -> Iterator[_Kept | None]:
    """Yield None if there is no block, if it ends during the wait, or inside one of its calls."""
    if (kept := _kept) and not kept.turns.is_mine:
        with kept.turns.take():
            if kept is _kept:
                yield kept
                return
    yield None


@contextmanager
def reserve(needs: Needs, *, borrow: bool = False) -> Iterator[Reservation]:
    """Yield workers for one call. One that runs only tasks may `borrow` those of loaded data."""
    while borrow and (lender := _lender(needs)):
        with lender.turns.take():
            if lender in _lasting:  # It may have been closed during the wait.
                yield lender
                return
    with _turn_on_kept() as kept:
        if kept is None:
            with closing(Reservation(needs)) as own:
                yield own
            return
        if kept.reservation and not kept.reservation.adapt(needs):
            kept.release()
        kept.reservation = kept.reservation or Reservation(needs, lasting=True)
        with kept.reservation.turns.take():
            yield kept.reservation


@contextmanager
def head_driver(wait_seconds: float, *, borrow: bool = False) -> Iterator[remote.HeadDriver]:
    """Over Ray Client, yield the driver on the head node that `reserve` is then called in."""
    for lender in list(lasting_drivers) if borrow else ():
        if lender.is_alive and not lender.turns.is_mine:
            yield lender
            return
    with _turn_on_kept() as kept:
        if kept is None:
            with closing(remote.HeadDriver(wait_seconds)) as own:
                yield own
            return
        if not (kept.driver and kept.driver.is_alive):
            kept.driver = remote.HeadDriver(wait_seconds)
            kept.driver.call(_keep_for_good)
        yield kept.driver


def _keep_for_good(_: object) -> None:
    global _kept
    _kept = _Kept()


def _lender(needs: Needs) -> Reservation | None:
    for each in list(_lasting):
        fits = needs.workers in (None, each.needs.workers)
        if fits and not (each.turns.is_mine or each.is_broken):
            return each
    return None
