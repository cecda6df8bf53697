"""Spark ML's vector column: a struct in which each row is either dense or sparse.

An entry that a sparse row leaves out is 0, as in Spark, which picks the smaller form row by row.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from regrow.data.arrays import csr, floats
from regrow.errors import DataError

_MEMBERS = ["type", "size", "indices", "values"]
_DENSE = 1


def is_spark_vector(kind: pa.DataType) -> bool:
    return pa.types.is_struct(kind) and [member.name for member in kind] == _MEMBERS


def vector_size(vector: dict[str, Any]) -> int:
    return len(vector["values"] or ()) if vector["type"] == _DENSE else vector["size"] or 0


def as_sparse(column: pa.Array, width: int, error: Callable[[int, str], DataError]) -> Any:
    """The vectors as a CSR matrix. `error` makes the error for a row."""
    kinds, sizes, indices, values = column.flatten()
    dense, counts = floats(kinds) == _DENSE, _lengths(values)
    sizes = np.where(dense, counts, np.nan_to_num(floats(sizes)))
    if (wrong := np.flatnonzero(sizes != width)).size:
        raise error(wrong[0], f"a vector of {sizes[wrong[0]]:.0f} values, not {width}.")
    if (wrong := np.flatnonzero(_lengths(indices) != counts * ~dense)).size:
        raise error(wrong[0], "a vector whose indices and values differ in number.")
    starts = np.concatenate([[0], np.cumsum(counts)])
    places = np.arange(starts[-1]) - np.repeat(starts[:-1], counts)
    places[np.repeat(~dense, counts)] = np.nan_to_num(floats(indices.flatten()), nan=-1)
    if (wrong := np.flatnonzero((places < 0) | (places >= width))).size:
        row = int(np.searchsorted(starts, wrong[0], "right")) - 1
        raise error(row, f"a vector with the index {places[wrong[0]]}, and only {width} values.")
    return csr((floats(values.flatten()), places, starts), (len(column), width))


def _lengths(lists: pa.Array) -> np.ndarray:
    return np.asarray(np.nan_to_num(floats(pc.list_value_length(lists))), np.int64)
