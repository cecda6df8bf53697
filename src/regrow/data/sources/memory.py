"""Arrays, sparse matrices and tables in this process."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from regrow.data.arrays import dense_column, sparse_column
from regrow.data.runner import Runner
from regrow.data.sources.base import PART_ROWS, Contents, Expected, Part, TableBlock
from regrow.errors import DataError

MATRIX = "<matrix>"

Wanted = Callable[[str], bool]


@dataclass(frozen=True)
class MemorySource:
    tables: Sequence[pa.Table]
    in_driver = True

    def scan(self, runner: Runner, expected: Expected) -> Contents:
        schemas, parts = {}, []
        for number, table in enumerate(self.tables):
            name = "the data" if len(self.tables) == 1 else f"item {number} of the data"
            schemas[name] = table.schema
            parts += table_parts(name, table)
        return Contents(schemas, parts)


def table_parts(name: str, table: pa.Table) -> list[Part]:
    block = TableBlock(table)
    starts = range(0, len(table), PART_ROWS)
    return [Part(name, block, at, min(at + PART_ROWS, len(table))) for at in starts]


def is_instance(value: object, module: str, name: str) -> bool:
    """`isinstance` that imports nothing: a value's class has been imported already."""
    kind = getattr(sys.modules.get(module), name, None)
    return kind is not None and isinstance(value, kind)


def to_table(value: Any, wanted: Wanted) -> pa.Table:
    """Anything in memory as a table. Columns that are not wanted may come back as nulls."""
    if is_instance(value, "pandas", "DataFrame"):
        return _from_pandas(value, wanted)
    if is_instance(value, "polars", "LazyFrame"):
        value = value.collect()
    if is_instance(value, "polars", "DataFrame"):
        return value.to_arrow()
    if hasattr(value, "tocsr"):
        return _from_sparse(value.tocsr())
    if isinstance(value, np.ndarray | list | tuple):
        return _from_matrix(numbers(value, "The data"))
    if isinstance(value, pa.Table):
        return value
    if hasattr(value, "__arrow_c_stream__") and not hasattr(value, "dtype"):
        return pa.table(value)
    raise DataError(
        f"Cannot read a {type(value).__name__}. Give Parquet or CSV paths, a 2-D array, a sparse "
        "matrix, a pandas, Polars or Arrow table, a Ray Dataset or Ray object references."
    )


def numbers(value: Any, what: str) -> np.ndarray:
    """An array of a type that Arrow can share."""
    try:
        if isinstance(value, np.ma.MaskedArray):
            value = np.ma.filled(value.astype(np.float32), np.nan)
        array = np.asarray(value)
        if array.dtype.kind in "biuf" and array.dtype.isnative and array.itemsize <= 8:
            return array
        if array.dtype.kind in "cmM":
            raise TypeError(f"its type is {array.dtype}")
        return array.astype(np.float32)
    except (TypeError, ValueError) as error:
        raise DataError(f"{what} must be an array of numbers: {error}.") from None


def _from_matrix(matrix: np.ndarray) -> pa.Table:
    if matrix.ndim != 2 or not matrix.shape[1]:
        raise DataError(f"The data has shape {matrix.shape}. Give a 2-D array: rows by features.")
    if not matrix.flags.c_contiguous:
        matrix = np.ascontiguousarray(matrix, np.float32)
    return pa.table({MATRIX: dense_column(matrix)})


def _from_sparse(matrix: Any) -> pa.Table:
    if not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
    column, metadata = sparse_column(matrix)
    return pa.table([column], pa.schema([pa.field(MATRIX, column.type, metadata=metadata)]))


def _from_pandas(frame: Any, wanted: Wanted) -> pa.Table:
    # XGBoost joins the levels of a column's name in the same way.
    names = [" ".join(map(str, key)) if isinstance(key, tuple) else str(key) for key in frame]
    columns = [
        _from_series(name, series) if wanted(name) else pa.nulls(len(frame))
        for name, (_, series) in zip(names, frame.items(), strict=True)
    ]
    return pa.table(columns, names)


def _from_series(name: str, series: Any) -> pa.Array:
    if is_instance(series.dtype, "pandas", "SparseDtype"):
        series = series.sparse.to_dense()
    try:
        return pa.array(series, from_pandas=True)
    except (pa.ArrowException, OverflowError) as error:
        raise DataError(
            f"Column {name!r} mixes types, or has one that cannot be read ({error}). "
            f"Give it one type, or pass ignore=[{name!r}]."
        ) from None
