"""Collects the categories of a column."""

from __future__ import annotations

from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from regrow.errors import DataError

MOST_CATEGORIES = 100_000
_FEWEST_IDENTIFIERS = 100


@dataclass(frozen=True)
class Vocabulary:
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
                f"limit. Group the rare ones, or pass ignore=[{self.name!r}]."
            )

    def __add__(self, other: Vocabulary) -> Vocabulary:
        same = self.declared is not None and self.declared == other.declared
        used = pc.unique(pa.concat_arrays([self.used, other.used]))
        filled = self.filled + other.filled
        return Vocabulary(self.name, used, self.declared if same else None, filled)

    def check_repeats(self) -> None:
        """Text that hardly repeats is an identifier or prose, which trees can only memorise."""
        if len(self.used) >= max(_FEWEST_IDENTIFIERS, 0.9 * self.filled):
            raise DataError(
                f"Column {self.name!r} has {len(self.used):,} different values in {self.filled:,} "
                f"rows, like an identifier or free text. Pass ignore=[{self.name!r}], or "
                f"categorical=[{self.name!r}] if they really are categories."
            )

    def after(self, known: pa.Array) -> pa.Array:
        """The category list. Those that a starting model knows keep their codes."""
        usable = self.declared is not None and len(self.declared) <= MOST_CATEGORIES
        ordered = self.declared if usable else self.used.sort()
        return pc.unique(pa.concat_arrays([known, ordered]))


def _categories(values: pa.Array, kind: pa.DataType) -> pa.Array:
    return values.filter(pc.invert(values.is_null(nan_is_null=True))).cast(kind)
