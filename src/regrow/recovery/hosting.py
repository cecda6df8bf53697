"""Steers the copies of the ranks toward a balanced placement, with standbys if asked for."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Mapping, Sequence

from regrow.recovery import placement
from regrow.recovery.copies import Copies
from regrow.recovery.job import Run

CATCH_UP_ROUNDS = 8
"""How far an idle copy may fall behind. Catching up sends a number for each row and output."""


class Hosting:
    def __init__(self, run: Run, ranks: int, rank_bytes: int) -> None:
        self._run = run
        self._ranks = ranks
        self._rank_bytes = rank_bytes
        self._seats: list[placement.Seat] = []
        self._chosen: list[placement.Seat] = []
        self._standby: dict[int, int] = {}
        self._standby_ready = False
        self._planned_for: object = None
        self.copies = Copies(run)
        self.target: dict[int, int] = {}
        self.room = 0
        """How many ranks fit on the workers that may train."""

    def plan(self, hosts: Sequence[int]) -> None:
        """Choose the target, starting from the hosts of the latest generation."""
        run, policy = self._run, self._run.policy
        self._seats = run.roster.seats(self._ranks, self._rank_bytes, run.now)
        if self._planned_for == (situation := (self._seats, hosts, run.roster.coming)):
            return
        self._planned_for = situation
        previous = {
            rank: worker
            for rank, worker in (*self.target.items(), *enumerate(hosts))
            if worker in run.roster and rank in self.copies.on(worker)
        }
        self._chosen = chosen = placement.choose_seats(
            self._seats, self._ranks, previous, minimum=policy.minimum, maximum=policy.maximum
        )
        expected = min(policy.maximum, max(policy.minimum, len(chosen) + run.roster.coming))
        holders = self.copies.holders(loaded=False)
        empty = expected - len(chosen)
        self.target = placement.balance(chosen, self._ranks, previous, holders, empty)
        self.room = placement.capacity(chosen)
        if policy.standby:
            staying = [seat for seat in self._seats if not run.roster[seat.worker].draining]
            self._standby = placement.standbys(staying, self.target, holders)

    def ready(self, hosts: Sequence[int]) -> tuple[int, ...] | None:
        """The best placement that could start now."""
        holders = self.copies.holders(loaded=True)
        return placement.nearest(self._ranks, holders, self.target, dict(enumerate(hosts)))

    def rescue(self, round_: int) -> None:
        """While training stands still, load only the ranks that have no copy, and lose none."""
        loaded, held = self.copies.holders(loaded=True), self.copies.holders(loaded=False)
        space = self._space()
        for rank, worker in self.target.items():
            if loaded[rank] or worker in held[rank]:
                continue
            others = () if held[rank] else (seat.worker for seat in self._chosen)
            for host in itertools.chain([worker], others):
                if space.fits(host) or self._make_room(host, space):
                    space.take(host)
                    self.copies.load(host, rank, round_, background=False)
                    break

    def improve(self, hosts: Sequence[int], round_: int) -> None:
        """While training runs, prepare moves and standbys, one read at a time on each worker."""
        wanted = [*self.target.items(), *self._standby.items()]
        self.copies.keep_only({*enumerate(hosts), *wanted})
        space = self._space()
        behind = round_ - max(CATCH_UP_ROUNDS, round_ // 32)
        for rank, worker in wanted:
            copy = self.copies.on(worker).get(rank)
            if copy is None:
                if space.fits(worker) and not self.copies.is_reading(worker):
                    space.take(worker)
                    self.copies.load(worker, rank, round_, background=True)
            elif hosts[rank] == worker:
                copy.round = round_
            elif copy.ticket is None and copy.round <= behind:
                self.copies.load(worker, rank, round_, background=True)
        self._report_standby()

    def _report_standby(self) -> None:
        loaded = self.copies.holders(loaded=True)
        ready = bool(self._standby) and all(len(loaded[rank]) > 1 for rank in range(self._ranks))
        if ready and not self._standby_ready:
            self._run.note("standby_ready")
        self._standby_ready = ready

    def lose(self, worker: int) -> Mapping[int, bool]:
        """Forget the worker. Returns the ranks of which it had the best copy, and if loaded."""
        gone = self.copies.forget(worker)
        self._standby_ready &= not gone
        loaded, held = self.copies.holders(loaded=True), self.copies.holders(loaded=False)
        return {
            rank: copy.loaded
            for rank, copy in gone.items()
            if not (loaded if copy.loaded else held)[rank]
        }

    def _space(self) -> placement.Space:
        taken = (seat.worker for seat in self._seats for _ in self.copies.on(seat.worker))
        return placement.Space(self._seats, taken)

    def _make_room(self, worker: int, space: placement.Space) -> bool:
        """Drop second copies from the worker, then from its node, until one more fits there."""
        held = self.copies.holders(loaded=False)
        seat = space.seats[worker]
        neighbours = [other.worker for other in self._seats if other.node == seat.node]
        for holder in (worker, *neighbours):
            if holder != worker and space.held[worker] >= seat.room:
                break
            for rank in list(self.copies.on(holder)):
                if holder != self._best_holder(rank, held[rank]):
                    self.copies.drop(holder, rank)
                    space.take(holder, -1)
                    if space.fits(worker):
                        return True
        return False

    def _best_holder(self, rank: int, holders: Iterable[int]) -> int:
        copies = {w: copy for w in holders if (copy := self.copies.on(w).get(rank))}
        return max(copies, key=lambda w: (copies[w].loaded, w == self.target.get(rank), w))
