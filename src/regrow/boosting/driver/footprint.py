"""The one estimate of a worker's memory and disk, which the scheduler and `regrow.plan` share."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from regrow.boosting.driver import layouts
from regrow.boosting.plan import ScoringMethod
from regrow.boosting.rank.metrics import MOST_UNTHINNED
from regrow.config import PROCESS_BYTES, Workers
from regrow.data import WHOLE_ROWS, BinCounts, Partition
from regrow.errors import ClusterError
from regrow.phrases import count, in_units
from regrow.xgb import memory
from regrow.xgb.parameters import ResolvedParams

COUNTED_DEPTH = 8
"""How many nodes a deeper tree has depends on the data, and a guess must not refuse a run."""
_MOST_CACHED_NODES = 1 << 16
_ROWS_A_NODE = 32
"""A tree seldom has more nodes than one for so many rows."""
_MARGIN_BYTES = 22
"""For each row and output: two snapshots, XGBoost's copy of one, another rank's backup, and after
a fault the base."""
_FOLD_ROW_BYTES = 24
"""For each row and fold, the matrices of labels for the metrics."""
_RAW_ROW_BYTES = 40
"""For each row of a raw evaluation set: its two matrices of labels, and its way down a tree."""
_GATHERED_ROW_BYTES, _GATHERED_OUTPUT_BYTES = 24, 12
_RECEIVED_OUTPUT_BYTES = 8
"""Every rank gets the gathered predictions, and XGBoost copies them."""
_HEADROOM = 1.08
"""With external memory the estimate is a promise, and allocators keep some of what is freed."""
_BATCH_COPIES = 4
"""A batch as Arrow has it, as an array, and the copies on their way to the matrix or a sketch."""


@dataclass(frozen=True)
class FitShape:
    """What a fit adds to the size of its data."""

    outputs: int = 1
    nodes: int = 63
    """Those of a tree that get a histogram."""
    vector_leaves: bool = False
    ranking: bool = False
    plain: bool = False
    folds: int = 0
    scoring: Collection[ScoringMethod] = ()
    """Those of the evaluation sets."""
    keeps_gaps: bool = False
    """Whether the matrices have XGBoost's own layout, even if the gap-free one would pay."""

    @classmethod
    def of(
        cls,
        params: ResolvedParams,
        *,
        plain: bool,
        folds: int,
        scoring: Collection[ScoringMethod],
        any_depth: bool,
        keeps_gaps: bool,
    ) -> FitShape:
        """Trees count as full: down to `COUNTED_DEPTH`, or with `any_depth` to their limit."""
        limits = [_MOST_CACHED_NODES if any_depth else 2**COUNTED_DEPTH - 1]
        limits += [2**params.max_depth - 1] if params.max_depth else []
        limits += [2 * params.max_leaves] if params.max_leaves else []
        nodes = min(limits)
        keeps_gaps = keeps_gaps or plain or params.max_bin < layouts.FEWEST_BINS
        return cls(
            params.outputs,
            nodes,
            params.vector_leaves,
            params.ranking,
            plain,
            folds,
            scoring,
            keeps_gaps,
        )


@dataclass(frozen=True)
class Footprint:
    """What a worker takes at its peak, in bytes."""

    base: int
    """The process, and what only one of its ranks holds at a time."""
    rank: int
    disk: int
    """For each rank."""

    def memory(self, ranks: int) -> int:
        return self.base + ranks * self.rank


@dataclass(frozen=True)
class DataShape:
    """All that the data adds to a footprint."""

    partitions: Sequence[Partition]
    """The largest of each input. The training set is the first."""
    rows: Sequence[int]
    """Of each whole input."""
    scored_rows: Sequence[int]
    """Of each evaluation set."""
    bins: BinCounts
    external: bool

    def laid_out(self, fit: FitShape) -> DataShape:
        """The shape with the gap-free layout's bins, if this fit would use that layout."""
        filled = layouts.gap_free_bins(self.partitions[0], self.rows[0], self.bins)
        is_settled = fit.keeps_gaps or self.bins.gap_free_width
        return self if is_settled or not filled else replace(self, bins=filled)

    def footprint(self, fit: FitShape, threads: int) -> Footprint:
        """`threads` are the worker's."""
        if (shape := self.laid_out(fit)) is not self:
            return shape.footprint(fit, threads)
        outputs = max(fit.outputs, self.partitions[0].layout.width_of("label"))
        training = max(1, fit.folds) * self._booster(fit, outputs, threads)
        training += sum(each.rows for each in self.partitions[1:]) * outputs * (8 + _MARGIN_BYTES)
        rank = training + sum(self._matrix(each, fit) for each in self.partitions)
        # A rank that is loading does not train yet, and the survey comes before any matrix.
        reading = max(map(_reading, self.partitions))
        loading = max(_reading(each) + self._building(each) for each in self.partitions)
        passing = max(0, loading - training, threads * reading - rank)
        base = self._process() + passing + self._reference()
        gathered = self._gathered_rows(fit)
        base += gathered * (_GATHERED_ROW_BYTES + _GATHERED_OUTPUT_BYTES * outputs)
        base += gathered * 2 * max(each.layout.extra_bytes for each in self.partitions)
        rank += gathered * _RECEIVED_OUTPUT_BYTES * outputs
        if not self.external:
            return Footprint(base, rank, 0)
        disk = sum(
            memory.unbinned_bytes(each)
            if self.is_raw(each)
            else memory.cache_bytes(each, self.bins)
            for each in self.partitions
        )
        return Footprint(round(base * _HEADROOM), round(rank * _HEADROOM), disk)

    def is_raw(self, partition: Partition) -> bool:
        """Beside a gap-free matrix, an evaluation set is not binned."""
        return bool(self.bins.gap_free_width) and partition is not self.partitions[0]

    def _matrix(self, partition: Partition, fit: FitShape) -> int:
        if self.is_raw(partition):
            pages = max(1, memory.page_count(partition)) if self.external else 1
            beside = _RAW_ROW_BYTES * partition.rows + 2 * _field_bytes(partition)
            return memory.unbinned_bytes(partition) // pages + beside
        held = memory.mapped_bytes if self.external else memory.quantised_bytes
        raw = memory.raw_bytes(partition) if fit.plain else 0
        return held(partition, self.bins) + raw + _field_bytes(partition)

    def _booster(self, fit: FitShape, outputs: int, threads: int) -> int:
        own = self.partitions[0]
        row = memory.ROW_BYTES + (memory.OUTPUT_BYTES + _MARGIN_BYTES) * outputs
        row += memory.RANKING_ROW_BYTES * fit.ranking
        row += (_FOLD_ROW_BYTES + own.layout.extra_bytes) * bool(fit.folds)
        return own.rows * row + memory.tree_bytes(
            min(fit.nodes, 1 + self.rows[0] // _ROWS_A_NODE),
            memory.page_count(own) if self.external else 1,
            self.bins,
            targets=outputs if fit.vector_leaves else 1,
            threads=threads,
        )

    def _building(self, partition: Partition) -> int:
        """The raw rows of a page, and the row fields on their way to the matrix."""
        page = partition.entries // max(1, memory.page_count(partition)) if self.external else 0
        if page and self.bins.gap_free_width:
            page = memory.page_rows(partition) * self.bins.gap_free_width
        return page * (24 if partition.sparse else 8) + 2 * _field_bytes(partition)

    def _process(self) -> int:
        return PROCESS_BYTES + max(each.library_bytes for each in self.partitions)

    def _reference(self) -> int:
        """Each worker bins a small input whole, to get XGBoost's own bins."""
        own, rows = self.partitions[0], self.rows[0]
        if rows > WHOLE_ROWS:
            return 0
        return memory.quantised_bytes(own, self.bins) * rows // max(own.rows, 1)

    def _gathered_rows(self, fit: FitShape) -> int:
        """The rows of the evaluation sets that the ranks exchange in each round."""
        if set(fit.scoring) <= {"sums"}:
            return 0
        scored = [self.rows[0]] * fit.folds or self.scored_rows
        if "thinned curves" in fit.scoring:
            scored = [n if n <= MOST_UNTHINNED else MOST_UNTHINNED // 2 for n in scored]
        return sum(scored)


def is_bounded(workers: Workers | None, external_memory: object) -> bool:
    """Whether each worker is promised to stay within its memory, so that no guess will do."""
    return bool(external_memory and workers and workers.memory)


def check_rows_fit(rows: int, workers: Workers) -> None:
    """Refuse external memory for more rows than any parameters allow, before they are surveyed."""
    most = workers.maximum or workers.count
    row = 4 + memory.ROW_BYTES + memory.OUTPUT_BYTES + _MARGIN_BYTES
    if workers.memory and (least := PROCESS_BYTES + math.ceil(rows / most) * row) > workers.memory:
        raise ClusterError(
            f"The data does not fit: even with external_memory, each row's label, gradient and "
            f"prediction stay in memory. With {count(rows, 'row')} on {count(most, 'worker')}, "
            f"each needs at least {in_units(least)}, and has {in_units(workers.memory)}. Add "
            "workers, or give each more memory: regrow.plan tells how much."
        )


def _field_bytes(partition: Partition) -> int:
    layout = partition.layout
    return partition.rows * (4 * sum(map(layout.width_of, layout.roles)) + layout.extra_bytes)


def _reading(partition: Partition) -> int:
    layout = partition.layout
    batch = min(layout.batch_rows, partition.rows) * partition.entries // max(partition.rows, 1)
    return _BATCH_COPIES * batch * (16 if partition.sparse else 4) + partition.buffer_bytes
