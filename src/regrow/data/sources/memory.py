"""Arrays, sparse matrices and tables in this process."""

from __future__ import annotations

import json
import sys
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any

import numpy as np
import pyarrow as pa

from regrow.data.arrays import dense_column, sparse_table
from regrow.data.runner import Runner
from regrow.data.sources.base import PART_ROWS, ColumnRequest, Part, SourceContents, TableBlock
from regrow.errors import DataError

MATRIX = "<matrix>"
CHUNKS = "If it is a list of chunks, join them into one array, or make it a column of the data"
_WAYS = {
    "dask": "Save it with to_parquet() and give the folder, or give its compute().",
    "pyarrow._dataset": "Give the dataset's folder, or its to_table().",
    "pyspark": "Save it with write.parquet() and give the folder, or give its toArrow().",
    "xgboost": "Give the array or the frame that it was made from.",
    "builtins.dict": "Give pyarrow.table() of it.",
}
"""How to pass what is not read, by the start of its class's full name."""


class MemorySource:
    """Tables or matrices in the driver's memory."""

    in_driver = True

    def __init__(self, items: Sequence[Any]) -> None:
        # Converting a frame's column may fail or copy, so it waits until it is known to be needed.
        items = [_collected(item) for item in items]
        self._items = [i if _is_frame(i) else to_table(i, ColumnRequest()) for i in items]

    def names(self) -> list[str]:
        lists = (_frame_names(i) if _is_frame(i) else i.column_names for i in self._items)
        return [name for names in lists for name in names]

    def scan(self, runner: Runner, needs: ColumnRequest) -> SourceContents:
        schemas, parts, hidden = {}, [], frozenset[str]()
        for number, item in enumerate(self._items):
            name = "the data" if len(self._items) == 1 else f"item {number} of the data"
            table = to_table(item, needs)
            schemas[name] = table.schema
            hidden |= index_columns(table.schema.metadata)
            read = [i for i, column in enumerate(table.column_names) if column in needs]
            parts += table_parts(name, table if len(table.schema) == 1 else table.select(read))
        return SourceContents(schemas, parts, hidden)


def index_columns(metadata: Mapping[bytes, bytes] | None) -> frozenset[str]:
    """The columns in which pandas saved a frame's index."""
    index = json.loads((metadata or {}).get(b"pandas", "{}")).get("index_columns", [])
    return frozenset(name for name in index if isinstance(name, str))


def table_parts(name: str, table: pa.Table) -> list[Part]:
    block = TableBlock(table)
    starts = range(0, len(table), PART_ROWS)
    return [Part(name, block, at, min(at + PART_ROWS, len(table))) for at in starts]


def is_instance(value: object, module: str, name: str) -> bool:
    """`isinstance` that imports nothing: a value's class has been imported already."""
    kind = getattr(sys.modules.get(module), name, None)
    return kind is not None and isinstance(value, kind)


def to_table(value: Any, needs: ColumnRequest) -> pa.Table:
    """Anything in memory as a table. Columns that are not needed may come back as nulls."""
    if _is_frame(value := _collected(value)):
        return _from_frame(value, needs)
    if is_instance(value, "pandas", "Series") or is_instance(value, "polars", "Series"):
        return to_table(value.to_frame(), needs)
    if hasattr(value, "tocsr"):
        return _from_sparse(value.tocsr())
    if isinstance(value, np.ndarray | list | tuple):
        return _from_matrix(numbers(value, "The data"))
    if isinstance(value, pa.Table):
        return value
    is_column = hasattr(value, "dtype") or (
        isinstance(value, pa.ChunkedArray) and not pa.types.is_struct(value.type)
    )
    if hasattr(value, "__arrow_c_stream__") and not is_column:
        return pa.table(value)
    module, name = type(value).__module__, type(value).__name__
    way = next(
        (way for start, way in _WAYS.items() if f"{module}.{name}".startswith(start)),
        "Give paths, a 2-D array, a sparse matrix, a pandas, Polars or Arrow table, a Ray Dataset "
        "or Ray object references.",
    )
    package = "" if module == "builtins" else f"{module.partition('.')[0]} "
    raise DataError(f"Cannot read a {package}{name}. {way}")


def as_array(value: Any) -> np.ndarray:
    if isinstance(value, list | tuple) and value and is_instance(value[0], "ray", "ObjectRef"):
        raise ValueError(f"it holds object references. {CHUNKS}")
    try:
        return np.asarray(_collected(value))
    except ValueError:
        if isinstance(value, list | tuple):
            raise ValueError(f"its items differ in length. {CHUNKS}") from None
        raise


def numbers(value: Any, what: str) -> np.ndarray:
    """An array of a type that Arrow can share."""
    try:
        if isinstance(value, np.ma.MaskedArray):
            value = np.ma.filled(value.astype(np.float32), np.nan)
        array = as_array(value)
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
    if matrix.ndim != 2:
        raise DataError(f"The data has shape {matrix.shape}. Give a 2-D array: rows by features.")
    if not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
    if matrix.dtype.kind == "c":
        raise DataError(f"The data must be an array of numbers: its type is {matrix.dtype}.")
    return sparse_table(matrix if matrix.dtype.itemsize <= 8 else matrix.astype(np.float32), MATRIX)


def _collected(value: Any) -> Any:
    return value.collect() if is_instance(value, "polars", "LazyFrame") else value


def _is_frame(value: object) -> bool:
    return is_instance(value, "pandas", "DataFrame") or is_instance(value, "polars", "DataFrame")


def _frame_names(frame: Any) -> list[str]:
    # XGBoost joins the levels of a column's name in the same way.
    return [" ".join(map(str, k)) if isinstance(k, tuple) else str(k) for k in frame.columns]


def _from_frame(frame: Any, needs: ColumnRequest) -> pa.Table:
    names = _frame_names(frame)
    is_polars = is_instance(frame, "polars", "DataFrame")
    stored = frame.get_columns() if is_polars else (series for _, series in frame.items())
    columns = [
        _from_series(name, series) if name in needs else pa.nulls(len(frame))
        for name, series in zip(names, stored, strict=True)
    ]
    return pa.table(columns, names)


def from_values(values: Any) -> pa.Array:
    """Python's or pandas' values. After a date, Arrow would cut the hours off a datetime."""
    try:
        column = pa.array(values, from_pandas=True)
    except TypeError as error:
        raise pa.ArrowTypeError(str(error)) from None
    is_python = getattr(values, "dtype", object) == np.dtype(object)
    if (
        is_python
        and column.type == pa.date32()
        and any(
            issubclass(kind, datetime) and kind.__name__ != "NaTType"
            for kind in set(map(type, values))
        )
    ):
        raise pa.ArrowTypeError("it has both dates and timestamps")
    return column


def _from_series(name: str, series: Any) -> pa.Array:
    if is_instance(series.dtype, "pandas", "SparseDtype"):
        series = series.sparse.to_dense()
    try:
        if is_instance(series, "polars", "Series"):
            return series.to_frame().to_arrow().column(0)
        return from_values(series)
    except (pa.ArrowException, OverflowError) as error:
        raise DataError(
            f"Column {name!r} mixes types, or has one that cannot be read ({error}). "
            f"Give it one plain type, or pass ignore=[{name!r}]."
        ) from None
