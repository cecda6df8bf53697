"""Moves arrays between Arrow, NumPy and SciPy.

Every source yields Arrow tables. A dense matrix is one column of fixed-size lists, and a sparse one
is one column of lists of (index, value). Both share the original's memory.
"""

from __future__ import annotations

import ctypes
import sys
from typing import Any

import numpy as np
import pyarrow as pa


def is_text(kind: pa.DataType) -> bool:
    return kind in (pa.string(), pa.large_string(), pa.string_view(), pa.binary())


def is_number(kind: pa.DataType) -> bool:
    tests = pa.types.is_floating, pa.types.is_integer, pa.types.is_boolean, pa.types.is_decimal
    return any(test(kind) for test in tests) or pa.types.is_null(kind)


def is_list(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def spells_integers(text: pa.Array) -> bool:
    """Whether int64 would give back this very text."""
    try:
        return bool(text.cast(pa.int64()).cast(pa.string()).equals(text))
    except pa.ArrowInvalid:
        return False


def plain_type(kind: pa.DataType) -> pa.DataType:
    """The type of the values, however they are stored."""
    if isinstance(kind, pa.BaseExtensionType):
        return plain_type(kind.storage_type)
    if pa.types.is_dictionary(kind):
        return plain_type(kind.value_type)
    return pa.string() if is_text(kind) and kind != pa.binary() else kind


def column_of(batch: pa.RecordBatch, name: str) -> pa.Array:
    """The column in a form that Arrow's compute functions take."""
    return _computable(batch.column(name))


def cast_column(batch: pa.RecordBatch, name: str, kind: pa.DataType) -> pa.Array:
    return undictionary(column_of(batch, name)).cast(kind, safe=False)


def _computable(column: pa.Array) -> pa.Array:
    if isinstance(column, pa.ExtensionArray):
        return _computable(column.storage)
    if isinstance(column, pa.DictionaryArray):
        return pa.DictionaryArray.from_arrays(column.indices, _computable(column.dictionary))
    return column.cast(pa.string()) if column.type == pa.string_view() else column


def undictionary(column: pa.Array) -> pa.Array:
    return column.dictionary_decode() if isinstance(column, pa.DictionaryArray) else column


def floats(column: pa.Array) -> np.ndarray:
    """The numbers as float32, with NaN for null. It may be a view of the column."""
    column = undictionary(column)
    if pa.types.is_decimal(column.type):
        column = column.cast(pa.float64())
    if column.type != pa.float32():
        column = column.cast(pa.float32(), safe=False)
    if not len(column):
        return np.empty(0, np.float32)
    # `to_numpy` would import pandas, which is a quarter of a worker's start.
    (validity, data), start = column.buffers(), column.offset
    values = np.frombuffer(data, np.float32, len(column), 4 * start)
    if not column.null_count:
        values.flags.writeable = False
        return values
    bits = np.frombuffer(validity, np.uint8)[start // 8 : (start + len(column) + 7) // 8]
    valid = np.unpackbits(bits, bitorder="little")[start % 8 :][: len(column)]
    return np.where(valid, values, np.float32(np.nan))


def dense_column(matrix: np.ndarray) -> pa.Array:
    return pa.FixedSizeListArray.from_arrays(pa.array(matrix.reshape(-1)), matrix.shape[1])


def sparse_table(matrix: Any, name: str) -> pa.Table:
    entries = pa.StructArray.from_arrays([matrix.indices, matrix.data], ["index", "value"])
    column = pa.LargeListArray.from_arrays(pa.array(matrix.indptr, pa.int64()), entries)
    shape = f"{matrix.shape[1]} {matrix.nnz // max(matrix.shape[0], 1) + 1}"
    return pa.table([column], pa.schema([pa.field(name, column.type, metadata={"sparse": shape})]))


def sparse_shape(field: pa.Field) -> tuple[int, int] | None:
    """A sparse column's width, and about how many values a row has."""
    if (shape := (field.metadata or {}).get(b"sparse")) is None:
        return None
    width, values = map(int, shape.split())
    return width, values


def sparse_matrix(column: pa.Array, width: int) -> Any:
    indices, values = column.flatten().flatten()
    offsets = column.offsets.to_numpy()
    return csr((floats(values), indices.to_numpy(), offsets - offsets[0]), (len(column), width))


def csr(contents: Any, shape: tuple[int, int]) -> Any:
    from scipy.sparse import csr_matrix

    return csr_matrix(contents, shape=shape, dtype=np.float32)


def stack(matrices: list[Any]) -> Any:
    """Dense or sparse matrices, one below the other."""
    if isinstance(matrices[0], np.ndarray):
        return np.concatenate(matrices)
    from scipy.sparse import vstack

    return vstack(matrices, format="csr")


def release_memory() -> None:
    """Both allocators keep what loading freed, and training would never use it again."""
    pa.default_memory_pool().release_unused()
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)  # only glibc has it
