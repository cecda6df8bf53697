"""A model's feature names and category codes, and the collecting of categories from rows."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from regrow.data.arrays import floats, is_text
from regrow.data.columns.remedies import time_text_remedy
from regrow.data.sources.csv_types import tally_text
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
    unmatched: tuple[str, ...] = ()  # the names, where columns are matched by position instead

    def by_position(self) -> Encoding:
        return replace(self, names=None, unmatched=tuple(self.names or ()))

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


MOST_CATEGORIES = 100_000
_FEWEST_IDENTIFIERS = 100


@dataclass(frozen=True)
class Vocabulary:
    """The distinct values of a categorical column, in the rows seen so far."""

    name: str
    used: pa.Array
    declared: pa.Array | None  # a `category` column's own list, while all rows have the same one
    filled: int

    @classmethod
    def of(cls, name: str, column: pa.Array, kind: pa.DataType) -> Vocabulary:
        declared, used = None, pc.unique(column)
        if isinstance(column, pa.DictionaryArray):
            declared, used = column.dictionary, column.dictionary.take(used.indices)
        try:
            declared = None if declared is None else _categories(declared, kind)
            return cls(name, _categories(used, kind), declared, len(column) - column.null_count)
        except pa.ArrowInvalid as error:
            raise DataError(
                f"The categories of {name!r} must be text or whole numbers: {error}."
            ) from None

    def __post_init__(self) -> None:
        if len(self.used) > MOST_CATEGORIES:
            raise DataError(
                f"Column {self.name!r} has more than {MOST_CATEGORIES:,} categories, which is the "
                f"limit. Make it a column of numbers, group the rare ones, or pass "
                f"ignore=[{self.name!r}]."
            )

    def __add__(self, other: Vocabulary) -> Vocabulary:
        same = self.declared is not None and self.declared == other.declared
        used = pc.unique(pa.concat_arrays([self.used, other.used]))
        filled = self.filled + other.filled
        return Vocabulary(self.name, used, self.declared if same else None, filled)

    def problem(self) -> str | None:
        """Why to refuse text that would become categories by accident."""
        return self._words_problem() or self._repeats_problem()

    def _words_problem(self) -> str | None:
        tally = tally_text(pc.utf8_trim_whitespace(self.used), ".", "")
        if tally.stray is None:
            return None
        value = tally.stray.value[:60]
        otherwise = f"or pass categorical=[{self.name!r}] or ignore=[{self.name!r}]."
        if tally.mostly_dates:
            return (
                f"Column {self.name!r} holds dates or times, which XGBoost cannot use. "
                + time_text_remedy(self.name, value)
            )
        if tally.mostly_numbers:
            return (
                f"Column {self.name!r} looks like numbers, but has {value!r}. Make it a column of "
                f"plain numbers (in CSV, pass missing={value!r} if it means no value), {otherwise}"
            )
        return None

    def _repeats_problem(self) -> str | None:
        """Text that hardly repeats is an identifier or prose, which trees can only memorise."""
        if len(self.used) >= max(_FEWEST_IDENTIFIERS, 0.9 * self.filled):
            return (
                f"Column {self.name!r} has {len(self.used):,} different values in {self.filled:,} "
                f"rows, like an identifier or free text. Pass ignore=[{self.name!r}], or "
                f"categorical=[{self.name!r}] if they really are categories."
            )
        return None

    def after(self, known: pa.Array) -> pa.Array:
        """The category list. Those that a starting model knows keep their codes."""
        usable = self.declared is not None and len(self.declared) <= MOST_CATEGORIES
        ordered = self.declared if usable else self.used.sort()
        return pc.unique(pa.concat_arrays([known, ordered]))


def _categories(values: pa.Array, kind: pa.DataType) -> pa.Array:
    return values.filter(pc.invert(values.is_null(nan_is_null=True))).cast(kind)
