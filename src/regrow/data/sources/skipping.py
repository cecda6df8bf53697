"""What is known of rows before they are read, so that a filter can rule them out."""

from __future__ import annotations

from collections.abc import Container, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Protocol

import pyarrow as pa
import pyarrow.parquet as pq


@dataclass(frozen=True)
class Bounds:
    """What a column may hold in some rows. The default allows anything.

    `low` and `high` bound the values that are neither null nor NaN, and need not occur.
    """

    low: pa.Scalar | None = None
    high: pa.Scalar | None = None
    nulls: bool = True  # whether there may be any
    values: bool = True


Known = Mapping[str, pa.Scalar | Bounds]
"""By column: the value of every row, or its bounds. A column left out may hold anything."""


class Filter(Protocol):
    """A condition on rows that can be judged before they are read."""

    @property
    def columns(self) -> Container[str]:
        """The columns whose bounds are of use."""

    @property
    def must_count(self) -> bool:
        """Whether rows are told by their places, so that no file may be left uncounted."""

    def may_match(self, pieces: Sequence[Known], /) -> Sequence[bool]:
        """For each lot of rows, False if none can pass."""


def group_bounds(
    footer: pq.FileMetaData, schema: pa.Schema, columns: Container[str]
) -> list[dict[str, Bounds]]:
    """The bounds of each row group, for those of the columns that are plain."""
    leaves = (footer.schema.column(leaf) for leaf in range(footer.num_columns))
    plain = {
        column.name: leaf
        for leaf, column in enumerate(leaves)
        if column.path == column.name in columns
        and len(schema.get_all_field_indices(column.name)) == 1
    }
    return [
        {name: _bounds(group.column(leaf), schema.field(name).type) for name, leaf in plain.items()}
        for group in map(footer.row_group, range(footer.num_row_groups))
    ]


def _bounds(chunk: pq.ColumnChunkMetaData, kind: pa.DataType) -> Bounds:
    if (statistics := chunk.statistics) is None:
        return Bounds()
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    low = high = None
    if statistics.has_min_max:
        # Text may be cut within a character, and Python cannot hold every time.
        with suppress(pa.ArrowException, TypeError, ValueError, OverflowError):
            if statistics.min <= statistics.max:  # old writers let NaN in
                low, high = pa.scalar(statistics.min, kind), pa.scalar(statistics.max, kind)
    nulls = statistics.null_count if statistics.has_null_count else None
    return Bounds(low, high, nulls=nulls != 0, values=nulls != chunk.num_values)
