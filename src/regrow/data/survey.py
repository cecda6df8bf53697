"""Tells an input's size from its metadata and a bounded sample, in this process."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa

from regrow.data.arrays import stack
from regrow.data.bins.counts import BinCounts, Density
from regrow.data.bins.scan import Chunk, ChunkStats, scan
from regrow.data.columns.encoding import Encoding
from regrow.data.columns.layout import Layout
from regrow.data.columns.planning import InputPlan, plan
from regrow.data.opening import Opened, check_choices, open_input
from regrow.data.partitions import Partition
from regrow.data.runner import LocalRunner, Runner, SamplingRunner, spaced
from regrow.data.selection.counting import is_about_absent_rows
from regrow.data.sources.base import ColumnRequest, Part, Source, SourceContents
from regrow.data.sources.memory import is_instance
from regrow.data.sources.tables.opening import Tables
from regrow.data.spec import Data, shares_of
from regrow.errors import ConfigError, DataError

FILTERED_ROWS = 1 << 22
"""The most rows on which a filter or a split is tried. Only the columns that decide it are read."""
_FILTERED_PARTS = 64
DECODED_VALUES = 1 << 22
"""About how many feature values are looked at."""
_DECODED_PARTS = 4
_LEAST_DECODED_ROWS = 1024
_LAZY_ROWS = 1 << 16


@dataclass(frozen=True)
class Survey:
    """What an input is likely to hold."""

    rows: int
    has_exact_rows: bool
    has_exact_width: bool
    is_unseen: bool
    """Whether the selection kept no row of the sample. `rows` is then what could hide in a gap."""
    layout: Layout
    parts: Sequence[Part]  # of the sample
    density: Density
    bins: BinCounts
    object_bytes: int
    """What the rows take in Ray's object store, through which those in memory travel."""

    def largest_partition(self, ranks: int) -> Partition:
        """One of the right size, which must not be read."""
        rows = math.ceil(self.rows / ranks)
        values = self.density.values / self.density.rows
        stored = values if self.layout.form == "sparse" else self.layout.encoding.width
        return Partition(
            0, rows, round(rows * stored), self.layout, self.parts, density=self.density
        )


def survey(data: Data, tables: Tables, max_bin: int, known: Encoding | None = None) -> Survey:
    """`known` is the training set's encoding, for an evaluation set."""
    head, lazy_rows = _head_of_lazy(data)
    opened = open_input(head, tables=tables)
    if known is None:
        check_choices(opened)
    sample = _SampledSource(opened, lazy_rows)
    try:
        return _survey(opened, sample, max_bin, known)
    except DataError as error:
        if sample.is_counted:
            raise
        raise DataError(
            f"In a sample of the data, whose rows have their own numbers: {error}"
        ) from None


def _survey(opened: Opened, sample: _SampledSource, max_bin: int, known: Encoding | None) -> Survey:
    is_unseen = False
    try:
        planned = sample.plan(opened, known)
    except DataError as error:
        if sample.is_whole or not is_about_absent_rows(error):
            raise
        unselected = replace(opened, data=replace(opened.data, where=None), shares=())
        planned, is_unseen = sample.plan(unselected, known), True
    if not planned.rows:
        raise DataError(f"{'An evaluation set' if known else 'The training data'} has no rows.")
    kept = (1 - sample.rows / sample.all_rows) / sample.places if is_unseen else None
    rows = max(1, round(sample.all_rows * (kept or planned.rows / sample.rows)))
    parts = _heads(planned.parts, _decoded_rows(planned.layout), _DECODED_PARTS)
    stats = scan(Chunk(planned.layout, parts, 0, 0, max_bin))
    encoding = known or _with_categories(planned.layout.encoding, stats)
    features = stack([features for features, _, _ in stats.whole])
    is_object = opened.source.in_driver or hasattr(opened.source, "references")
    first = next(planned.layout.read(parts)).batch if is_object else None
    return Survey(
        rows,
        has_exact_rows=sample.is_whole or (sample.is_counted and not _filters(opened.data)),
        has_exact_width=sample.has_all_columns,
        is_unseen=is_unseen,
        layout=replace(planned.layout, encoding=encoding),
        parts=parts,
        density=stats.density,
        bins=BinCounts.of(features, encoding, max_bin, rows),
        object_bytes=0 if first is None else rows * first.nbytes // len(first),
    )


class _SampledSource:
    """A source that holds some of another's rows, spread over all of them."""

    in_driver = False

    def __init__(self, opened: Opened, lazy_rows: int | None) -> None:
        self._source: Source = opened.source
        self._arrays = opened.arrays
        self._lazy_rows = lazy_rows
        self._sampled_arrays: dict[str, pa.Array] = {}
        self.rows = self.all_rows = self.places = 0
        """The sample's rows, those that it stands for, and at how many places it was taken."""
        self.is_counted = self.has_all_columns = True
        """Whether `all_rows` is exact, and whether rows outside the sample can add no column."""

    @property
    def is_whole(self) -> bool:
        return self.is_counted and self.rows == self.all_rows

    def plan(self, opened: Opened, known: Encoding | None) -> InputPlan:
        sampled = replace(opened, source=self, arrays=self._sampled_arrays)
        return plan(sampled, LocalRunner(pa.cpu_count()), known)

    def names(self) -> list[str] | None:
        return self._source.names()

    def scan(self, runner: Runner, needs: ColumnRequest) -> SourceContents:
        sampler = SamplingRunner(runner.workers)
        contents = self._source.scan(sampler, needs)
        parts = [part for part in contents.parts if part.rows]
        listed = sum(part.rows for part in parts)
        self.is_counted = self._lazy_rows is not None or sampler.estimate.rows is None
        self.has_all_columns = sampler.estimate.has_all_columns
        stored = self._lazy_rows or sampler.estimate.rows or listed
        # Arrays ride along, so that each sampled row keeps its own values where its place is known.
        parts = self._with_arrays(parts, is_partial=stored != listed)
        possible = [part for part in parts if not part.ruled_out]
        chosen = _heads(possible, FILTERED_ROWS, _FILTERED_PARTS)
        self.rows, self.places = sum(part.rows for part in chosen), len(chosen)
        self.all_rows = stored - sum(part.rows for part in parts if part.ruled_out)
        for name, array in self._arrays.items():
            pieces = [part.beside[name] for part in chosen if part.beside is not None]
            self._sampled_arrays[name] = pa.concat_arrays(pieces) if pieces else array
        return replace(contents, parts=[replace(part, beside=None) for part in chosen])

    def _with_arrays(self, parts: list[Part], *, is_partial: bool) -> list[Part]:
        """A weight for each query, or margins in one flat array, are stretched or cut to fit."""
        rows, start, extended = sum(part.rows for part in parts), 0, []
        arrays = dict(self._arrays)
        for name, array in self._arrays.items() if rows else ():
            may_differ = is_partial or name in ("<weight>", "<base_margin>")
            if len(array) != rows and not (may_differ and len(array)):
                raise DataError(
                    f"{name[1 : name.index('>')]} has {len(array):,} values, "
                    f"but the data has {rows:,} rows."
                )
            if len(array) < rows:
                arrays[name] = pa.repeat(array[0], rows)
        for part in parts if arrays else ():
            own = {name: array.slice(start, part.rows) for name, array in arrays.items()}
            extended.append(replace(part, beside=pa.record_batch(own)))
            start += part.rows
        return extended or parts


def _heads(parts: Sequence[Part], rows: int, most: int) -> list[Part]:
    """At most `rows` rows, from the starts of parts that are spread evenly over all rows."""
    if sum(part.rows for part in parts) <= rows and len(parts) <= 4 * most:
        return list(parts)
    picks = Counter(number for number, _ in spaced([part.rows for part in parts], most))
    return [parts[n].cut(0, min(parts[n].rows, times * rows // most)) for n, times in picks.items()]


def _decoded_rows(layout: Layout) -> int:
    return max(_LEAST_DECODED_ROWS, DECODED_VALUES // layout.row_values)


def _filters(data: Data) -> bool:
    return data.where is not None or bool(shares_of(data))


def _with_categories(draft: Encoding, stats: ChunkStats) -> Encoding:
    lists = {n: found.after(draft.categories[n]) for n, found in stats.vocabularies.items()}
    return replace(draft, categories=lists)


def _head_of_lazy(data: Data) -> tuple[Data, int | None]:
    """Return the data with only the first rows of a lazy source, and then the number of all."""
    source: Any = data.source
    if isinstance(source, Iterator | pa.RecordBatchReader):
        raise ConfigError(
            "The data is a stream, which a plan would use up. Collect it first, with list() or "
            "pyarrow.table()."
        )
    if is_instance(source, "polars", "LazyFrame"):
        import polars

        rows = source.select(polars.len()).collect().item()
        return replace(data, source=source.head(_LAZY_ROWS)), int(rows)
    if is_instance(source, "ray.data", "Dataset"):
        is_stored = is_instance(source, "ray.data.dataset", "MaterializedDataset")
        head = source if is_stored else source.limit(_LAZY_ROWS)
        return replace(data, source=head), int(source.count())
    return data, None
