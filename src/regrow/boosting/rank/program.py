"""Boosting as a job for the runtime: how a rank is loaded, and how it runs."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from dataclasses import dataclass

from xgboost import Booster

from regrow.boosting import devices
from regrow.boosting.plan import TrainingPlan
from regrow.boosting.rank.cache_folders import CacheFolders
from regrow.boosting.rank.margins import MarginCache, MarginSnapshot
from regrow.boosting.rank.matrices import Bins, build_matrix
from regrow.boosting.rank.rounds import FinalModel, RoundLoop
from regrow.boosting.snapshot import Snapshot
from regrow.cluster.objects import Shared
from regrow.data import Partition, Reference
from regrow.runtime.program import LoadContext
from regrow.runtime.worker.channel import RankChannel
from regrow.xgb.forest import Forest

_bins_lock = threading.Lock()


@dataclass
class Boosting:
    """The boosting program: what a worker needs in order to load any rank."""

    plan: TrainingPlan
    reference: Reference
    partitions: Sequence[Shared[list[Partition]]]
    """For each rank, its rows of each input. Empty lists if no round is left to do."""
    foreign: Forest | None
    """The trees that were grown on other bins. They must see raw rows."""
    foreign_rounds: int
    """How many of the run's own rounds are among them."""
    plain: bool
    """Whether the matrices hold raw rows, which XGBoost then bins by itself."""
    cache_folders: CacheFolders | None
    _bins: Bins | None = None

    def load(self, rank: int, loading: LoadContext) -> BoostingShard:
        devices.require(self.plan.device)
        start = None
        if self.foreign and not self.plain:
            start = Booster({"nthread": loading.threads}, model_file=self.foreign.build())
        matrices = [
            build_matrix(
                partition,
                self._shared_bins(loading.threads),
                threads=loading.threads,
                device=self.plan.device,
                plain=self.plain,
                cache_dir=self.cache_folders.folder() if self.cache_folders else None,
                start_model=start,
                on_batch=loading.beat,
            )
            for partition in self.partitions[rank].get()
        ]
        return BoostingShard(self, [MarginCache(each, self.foreign_rounds) for each in matrices])

    def _shared_bins(self, threads: int) -> Bins:
        with _bins_lock:
            if self._bins is None:
                max_bin = self.plan.resolved.max_bin
                self._bins = Bins(
                    self.reference, self.plan.encoding, max_bin=max_bin, threads=threads
                )
            return self._bins


@dataclass(frozen=True)
class BoostingShard:
    """One rank's matrices."""

    program: Boosting
    caches: Sequence[MarginCache]

    def export(self) -> list[MarginSnapshot] | None:
        return [each.export() for each in self.caches] if self.program.plan.uses_margins else None

    def catch_up(
        self, state: Snapshot, threads: int, exported: list[MarginSnapshot] | None = None
    ) -> None:
        if exported is not None:
            for each, snapshot in zip(self.caches, exported, strict=True):
                each.adopt(snapshot, state)
        elif self.program.plan.uses_margins:
            for each in self.caches:
                each.catch_up(state, threads)

    def run(self, channel: RankChannel, state: Snapshot) -> FinalModel | None:
        loop = RoundLoop(self.program.plan, self.caches, channel, state)
        return loop.run(plain=self.program.plain)
