"""The protocol that every source follows."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import accumulate, pairwise
from typing import Any, Protocol

import pyarrow as pa

from regrow.data.columns.encoding import Encoding
from regrow.data.digests import Digests
from regrow.data.runner import Runner
from regrow.data.selection.mask import Mask
from regrow.progress import note_progress

PART_ROWS = 65_536

Tidy = Callable[[pa.Array, pa.Array], pa.Array]  # cleans text, given the known categories


class Block(Protocol):
    """A run of rows that any worker can read, any number of times, with the same result."""

    def read(
        self, columns: Sequence[str], start: int, stop: int, size: int
    ) -> Iterator[pa.RecordBatch]:
        """Yield these columns of rows `start` to `stop`, at most `size` rows at a time.

        A read that starts and stops where batches of a whole read do must give those batches.
        """


@dataclass(frozen=True)
class Part:
    """Rows `start` to `stop` of a block, with the columns that are kept outside the block."""

    name: str  # for errors: a file's path
    block: Block
    start: int
    stop: int
    first_row: int = 0  # the block's place in its file
    constants: Mapping[str, pa.Scalar] = field(default_factory=dict)  # from key=value folders
    beside: pa.RecordBatch | None = None  # roles given as arrays, for these rows
    digests: Digests | None = None  # of the whole block, for the scan's columns and batch size
    ruled_out: bool = False  # by statistics: no row passes the filter, so none will be read
    masks: Sequence[Mask] = ()  # if the rows are selected: then `first_row` counts kept rows

    @property
    def rows(self) -> int:
        return self.stop - self.start

    def cut(self, start: int, stop: int) -> Part:
        beside = None if self.beside is None else self.beside[start:stop]
        return replace(self, start=self.start + start, stop=self.start + stop, beside=beside)

    def in_block(self, columns: Sequence[str]) -> list[str]:
        """Those of the columns that the block holds."""
        outside = {*self.constants, *(() if self.beside is None else self.beside.schema.names)}
        return [name for name in columns if name not in outside]

    def read(self, columns: Sequence[str], size: int) -> Iterator[pa.RecordBatch]:
        stored = self.in_block(columns)
        others = set(columns).difference(stored)
        outside = [name for name in columns if name in others]
        done = 0
        for batch in self._stored(stored, size):
            note_progress()
            rows = len(batch)
            for name in outside:
                batch = batch.append_column(name, self._outside(name, done, rows))
            done += rows
            yield batch

    def _stored(self, columns: Sequence[str], size: int) -> Iterator[pa.RecordBatch]:
        read = partial(self.block.read, columns, size=size)
        if self.digests is None:
            return read(self.start, self.stop)
        return self.digests.checked(self.name, read, self.start, self.stop)

    def _outside(self, name: str, start: int, rows: int) -> pa.Array:
        if self.beside is None or name in self.constants:
            return pa.repeat(self.constants[name], rows)
        return self.beside.column(name).slice(start, rows)

    def __getstate__(self) -> dict[str, Any]:
        # Arrow pickles the whole of a slice's buffers, so copy out the rows that are needed.
        state = dict(vars(self))
        if self.beside is not None:
            state["beside"] = _compact(self.beside)
        if isinstance(self.block, TableBlock):
            block = TableBlock(_compact(self.block.table[self.start : self.stop]))
            state.update(block=block, start=0, stop=self.rows)
            state["first_row"] += self.start
        return state


@dataclass(frozen=True)
class TableBlock:
    """Rows in memory."""

    table: pa.Table

    def read(
        self, columns: Sequence[str], start: int, stop: int, size: int
    ) -> Iterator[pa.RecordBatch]:
        table = self.table.select(columns)
        for at in range(start, stop, size):
            yield from table[at : min(at + size, stop)].combine_chunks().to_batches()


@dataclass(frozen=True)
class SourceContents:
    """What a source holds."""

    schemas: Mapping[str, pa.Schema]  # by the name of the file or block
    parts: Sequence[Part]
    hidden: frozenset[str] = frozenset()  # columns that are features only if asked for
    # Where types are guessed from text, a kept column is read through a faithful copy.
    copies: Mapping[str, pa.Field] = field(default_factory=dict)
    # Text that comes as it was written, since what it means depends on the category lists.
    untidy: Mapping[str, Tidy] = field(default_factory=dict)
    refusals: Mapping[str, str] = field(default_factory=dict)  # why a column can be no feature


@dataclass(frozen=True)
class ColumnRequest:
    """Which columns will be read, and what is known of them. The others may hold anything."""

    only: frozenset[str] | None = None  # the features, where they are known by name
    ignored: frozenset[str] = frozenset()
    numbers: frozenset[str] = frozenset()  # roles, and a model's numeric features
    text: frozenset[str] = frozenset()  # a model's text features
    verbatim: frozenset[str] = frozenset()  # query ids, and the keys of splits and samples
    kept: frozenset[str] = frozenset()  # passed on beside the predictions
    classes: frozenset[str] = frozenset()  # a classifier's label, where text is as written
    model: Encoding | None = None  # the features that the input must fit
    inputs: frozenset[str] = frozenset()  # read by SQL, and so in lower case

    def __contains__(self, name: str) -> bool:
        listed = (self.only is None or name in self.only) and name not in self.ignored
        named = self.numbers, self.text, self.verbatim, self.kept
        return listed or name.lower() in self.inputs or any(name in names for names in named)


class Source(Protocol):
    """Where an input's rows are stored."""

    @property
    def in_driver(self) -> bool:
        """Whether the rows are in this process, so that a pass is best made here."""

    def names(self) -> list[str] | None:
        """The columns, if it is cheap to tell."""

    def scan(self, runner: Runner, needs: ColumnRequest) -> SourceContents:
        """Count the rows and find the types, on the runner if that takes a pass."""


def copy_name(name: str) -> str:
    """What a block calls its faithful copy of a kept column."""
    return f"<kept {name}>"


def window(
    batches: Iterable[pa.RecordBatch], start: int, stop: int, size: int
) -> Iterator[pa.RecordBatch]:
    """Rows `start` to `stop` of a stream, at most `size` at a time."""
    for batch in batches:
        note_progress()  # also for the rows that are passed over
        for at in range(max(start, 0), min(stop, len(batch)), size):
            yield batch.slice(at, min(size, stop - at))
        start, stop = start - len(batch), stop - len(batch)
        if stop <= 0:
            return


def cut(parts: Sequence[Part], bounds: Sequence[int]) -> list[list[Part]]:
    """The parts that hold the rows between each two neighbouring bounds."""
    starts = [0, *accumulate(part.rows for part in parts)]
    return [
        [
            parts[i].cut(max(start, starts[i]) - starts[i], min(stop, starts[i + 1]) - starts[i])
            for i in range(bisect_right(starts, start) - 1, bisect_left(starts, stop))
            if start < stop and parts[i].rows
        ]
        for start, stop in pairwise(bounds)
    ]


def _compact(rows: pa.Table | pa.RecordBatch) -> Any:
    if isinstance(rows, pa.RecordBatch):
        columns = [pa.concat_arrays([column]) for column in rows.columns]
    elif rows.get_total_buffer_size() > 1.1 * rows.nbytes:
        columns = [pa.concat_arrays(column.chunks) for column in rows.columns]
    else:
        return rows
    return type(rows).from_arrays(columns, schema=rows.schema)
