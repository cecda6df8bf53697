"""Boosting as a job for the gang: how a rank is loaded, and how it runs."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from dataclasses import dataclass

from xgboost import Booster

from regrow.boosting import devices
from regrow.boosting.forest import Forest
from regrow.boosting.margins import Margined, Note
from regrow.boosting.matrices import Bins, build_matrix
from regrow.boosting.plan import Plan
from regrow.boosting.rounds import Ending, Rounds
from regrow.boosting.scratch import Scratch
from regrow.boosting.snapshot import Snapshot
from regrow.cluster.objects import Shared
from regrow.data import Piece, Reference
from regrow.gang.link import Link
from regrow.gang.program import Site

_bins_lock = threading.Lock()


@dataclass
class Boosting:
    plan: Plan
    reference: Reference
    pieces: Sequence[Shared[list[Piece]]]
    """For each rank, its rows of each input. Empty lists if no round is left to do."""
    foreign: Forest | None
    """The trees that were grown on other bins. They must see raw rows."""
    foreign_rounds: int
    """How many of the run's own rounds are among them."""
    plain: bool
    """Whether the matrices hold raw rows, which XGBoost then bins by itself."""
    scratch: Scratch | None
    _bins: Bins | None = None

    def load(self, rank: int, site: Site) -> BoostingShard:
        devices.require(self.plan.device)
        start = None
        if self.foreign and not self.plain:
            start = Booster({"nthread": site.threads}, model_file=self.foreign.build())
        matrices = [
            build_matrix(
                piece,
                self._shared_bins(site.threads),
                threads=site.threads,
                device=self.plan.device,
                plain=self.plain,
                cache_dir=self.scratch.folder() if self.scratch else None,
                start_model=start,
                on_batch=site.beat,
            )
            for piece in self.pieces[rank].get()
        ]
        return BoostingShard(self, [Margined(each, self.foreign_rounds) for each in matrices])

    def _shared_bins(self, threads: int) -> Bins:
        with _bins_lock:
            if self._bins is None:
                max_bin = self.plan.traits.max_bin
                self._bins = Bins(
                    self.reference, self.plan.encoding, max_bin=max_bin, threads=threads
                )
            return self._bins


@dataclass(frozen=True)
class BoostingShard:
    program: Boosting
    margined: Sequence[Margined]

    def lend(self) -> list[Note] | None:
        return None if self.program.plan.replays else [each.lend() for each in self.margined]

    def catch_up(self, state: Snapshot, threads: int, loan: list[Note] | None = None) -> None:
        if loan is not None:
            for each, note in zip(self.margined, loan, strict=True):
                each.borrow(note, state)
        elif not self.program.plan.replays:
            for each in self.margined:
                each.catch_up(state, threads)

    def run(self, link: Link, state: Snapshot) -> Ending | None:
        return Rounds(self.program.plan, self.margined, link, state).run(plain=self.program.plain)
