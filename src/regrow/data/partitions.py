"""An input that is ready to be read, and the partitions that ranks read."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing, nullcontext
from dataclasses import dataclass, field, replace
from itertools import compress, pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from regrow.data.arrays import stack
from regrow.data.bins.counts import Density
from regrow.data.columns.layout import Batch, Layout
from regrow.data.queries import QueryGroups, even_edges
from regrow.data.sources.base import Part, TableBlock, cut
from regrow.data.spool import Spool, is_worth_spooling

Read = Callable[[], Iterator[Any]]

_WINDOW_BYTES = 32 << 20
_MOST_WINDOWS = 8


@dataclass(frozen=True)
class Scatter:
    """Where to look for query groups that are not stored in order."""

    ids: pa.Array
    reach: np.ndarray  # for each part, the lowest and highest group number that it may hold

    def overlaps(self, first: int, last: int) -> np.ndarray:
        return np.asarray((self.reach[:, 0] < last) & (self.reach[:, 1] >= first))


@dataclass(frozen=True)
class Queries:
    """The query groups of a partition."""

    first: int  # the number of groups in earlier partitions
    starts: np.ndarray  # each group's first row in the partition, and then the number of rows
    scatter: Scatter | None  # None if the parts hold exactly these rows, in order

    def numbers(self, start: int, stop: int) -> np.ndarray:
        within = np.searchsorted(self.starts, np.arange(start, stop), side="right") - 1
        return (self.first + within).astype(np.uint32)


@dataclass(frozen=True)
class Partition:
    """A range of an input's rows. For ranking, of its rows stably sorted by query."""

    start: int
    rows: int
    entries: int  # about how many feature values are stored
    layout: Layout
    parts: Sequence[Part]
    feature_weights: np.ndarray | None = None
    queries: Queries | None = None
    density: Density = field(default_factory=Density)  # of the whole input

    @property
    def sparse(self) -> bool:
        return self.layout.form == "sparse"

    def batches(self) -> Iterator[Batch]:
        """The rows, read afresh. An empty partition yields one empty batch of the right shape."""
        if not self.rows:
            yield self.layout.empty()
            return
        queries, done = self.queries, 0
        if queries and queries.scatter:
            batches = self._sorted(queries, queries.scatter)
        else:
            batches = map(self.layout.decode, self.layout.read(self.parts))
        for batch in batches:
            yield replace(batch, qid=queries.numbers(done, done + batch.rows)) if queries else batch
            done += batch.rows

    @property
    def spool_bytes(self) -> int:
        """The size of the temporary file that `rereading` keeps, if the disk has room."""
        is_cheap = self.sparse or all(isinstance(part.block, TableBlock) for part in self.parts)
        return 4 * self.entries if is_worth_spooling(4 * self.entries) and not is_cheap else 0

    def rereading(self, read: Read) -> AbstractContextManager[Read]:
        """`read`, which yields this partition's features, made cheap to call again."""
        return closing(Spool(read, size)) if (size := self.spool_bytes) else nullcontext(read)

    def _sorted(self, queries: Queries, scatter: Scatter) -> Iterator[Batch]:
        """Scattered groups are gathered a few at a time, at the price of a pass for each lot."""
        ids = scatter.ids
        count = min(_MOST_WINDOWS, 1 + 4 * self.entries // _WINDOW_BYTES, len(ids))
        for first, last in pairwise(even_edges(queries.starts, count)):
            found, places = [], []
            wanted = scatter.overlaps(queries.first + first, queries.first + last)
            for rows in self.layout.read(list(compress(self.parts, wanted))):
                place = pc.index_in(self.layout.queries(rows), value_set=ids[first:last])
                if place.null_count < len(place):
                    chosen = replace(rows, batch=rows.batch.filter(place.is_valid()))
                    found.append(self.layout.decode(chosen))
                    places.append(place.drop_null().to_numpy())
            order = np.argsort(np.concatenate(places), kind="stable")
            fields: dict[str, Any] = {
                name: stack([getattr(batch, name) for batch in found])
                for name in ("features", *self.layout.roles)
            }
            found.clear()
            for at in range(0, len(order), self.layout.batch_rows):
                taken = order[at : at + self.layout.batch_rows]
                yield Batch(**{name: values[taken] for name, values in fields.items()})


@dataclass(frozen=True, eq=False)
class Input:
    """A scanned input, which can be split into a partition for each rank."""

    rows: int
    entries: int
    fingerprint: str  # of the values read; empty for prediction, which makes no pass beforehand
    layout: Layout
    parts: Sequence[Part]
    feature_weights: np.ndarray | None = None
    groups: QueryGroups | None = None
    reach: np.ndarray | None = None  # see Scatter; None if the groups are stored in order
    density: Density = field(default_factory=Density)
    input_types: Mapping[str, pa.DataType] = field(default_factory=dict)  # what expressions read

    def split(self, count: int) -> list[Partition]:
        """Cut the rows evenly, as far as whole query groups allow. The last may be empty."""
        if self.groups is not None:
            return self._split_groups(self.groups, count)
        each, extra = divmod(self.rows, count)
        bounds = [number * each + min(number, extra) for number in range(count + 1)]
        return [
            self._partition(start, stop, parts)
            for (start, stop), parts in zip(pairwise(bounds), cut(self.parts, bounds), strict=True)
        ]

    def _split_groups(self, groups: QueryGroups, count: int) -> list[Partition]:
        starts = groups.starts
        edges = even_edges(starts, count)
        bounds = starts[edges].tolist()
        parts = cut(self.parts, bounds) if self.reach is None else [list(self.parts)] * count
        partitions = []
        for number, (first, last) in enumerate(pairwise(edges)):
            scatter = None
            if self.reach is not None:
                scatter = Scatter(pa.concat_arrays([groups.ids[first:last]]), self.reach)
            queries = Queries(first, starts[first : last + 1] - starts[first], scatter)
            partitions.append(
                self._partition(bounds[number], bounds[number + 1], parts[number], queries)
            )
        return partitions

    def _partition(
        self, start: int, stop: int, parts: Sequence[Part], queries: Queries | None = None
    ) -> Partition:
        rows = stop - start
        entries = self.entries * rows // max(self.rows, 1)
        return Partition(
            start, rows, entries, self.layout, parts, self.feature_weights, queries, self.density
        )
