"""What a model's features are called, and which code stands for which category."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from regrow.data.arrays import floats, is_text
from regrow.errors import DataError

CATEGORICAL = "c"
NUMERIC = "float"


@dataclass(frozen=True)
class Encoding:
    """`names` and `types` are XGBoost's feature names and types, which a bare matrix lacks.

    `categories` maps a feature's position to its categories. A category's code is its index.
    """

    width: int
    names: list[str] | None = None
    types: list[str] | None = None
    categories: dict[int, pa.Array] = field(default_factory=dict)

    def check_takes_matrix(self) -> None:
        """A matrix may hold categories or their codes. Only if they are equal is it safe."""
        for index, categories in self.categories.items():
            if categories.to_pylist() != list(range(len(categories))):
                name = self.names[index] if self.names else index
                raise DataError(
                    f"Feature {name!r} has categories, such as {categories[0].as_py()!r}, and a "
                    "matrix does not say whether it holds those or their codes. "
                    "Give a table with a column for each feature, as in training."
                )


def codes(column: pa.Array, categories: pa.Array) -> np.ndarray:
    """Each value's index in `categories`, or NaN if it is not there."""
    if not len(categories) or column.null_count == len(column):
        return np.full(len(column), np.nan, np.float32)
    if pa.types.is_dictionary(column.type):
        return floats(pa.array(codes(column.dictionary, categories)).take(column.indices))
    if column.type != categories.type:
        common = _common_type(column.type, categories.type)
        column, categories = column.cast(common, safe=False), categories.cast(common, safe=False)
    return floats(pc.index_in(column, value_set=categories))


def _common_type(values: pa.DataType, categories: pa.DataType) -> pa.DataType:
    if is_text(categories):
        return pa.string()
    return pa.float64() if pa.types.is_floating(values) else pa.int64()
