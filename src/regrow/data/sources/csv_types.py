"""Decides what a CSV column holds from all of its cells, and refuses what is ambiguous."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import pyarrow as pa
import pyarrow.compute as pc

from regrow.data.arrays import spells_integers
from regrow.errors import DataError

NULLS = (
    *("", "NA", "N/A", "n/a", "#N/A", "#NA", "<NA>", "\\N"),
    *("NULL", "null", "None", "NaN", "nan", "-NaN", "-nan"),
)
TRUE, FALSE = ("true", "True", "TRUE"), ("false", "False", "FALSE")

_NUMBER = r"^[+-]?((\d+{0}?\d*|{0}\d+)([eE][+-]?\d+)?|(?i:inf|infinity))$"
# As a spreadsheet shows them: 1,5  1 234.5  12%  $3  (4)  and with a typographic minus.
_DRESSED = r"^[(+\-\x{2212}'\p{Sc}\s]*\d[\d.,'\x{2019}\s\p{Zs}]*([eE][+-]?\d+)?[%)\-\p{Sc}]*$"
_DATE = (
    r"^(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.](\d\d|\d{4})|\d\d?:\d\d(:\d\d)?"
    r"|\d\d?[- ][A-Za-z]{3,9}[- ]\d{2,4}|[A-Za-z]{3,9} \d\d?, \d{4})([T ].*)?$"
)


@dataclass(frozen=True)
class NonNumericCell:
    """A cell that is not a number."""

    value: str
    path: str
    row: int


@dataclass(frozen=True)
class CellCounts:
    """How many of a column's cells are of each kind."""

    filled: int = 0
    whole: int = 0
    numbers: int = 0  # the whole ones too
    dressed: int = 0
    flags: int = 0
    dates: int = 0
    padded: int = 0  # digits that a number would not keep: 007, or too many
    inexact: bool = False  # whether int64 would change a cell's text. See `tally_exact`.
    stray: NonNumericCell | None = None

    def __add__(self, other: CellCounts) -> CellCounts:
        return CellCounts(
            self.filled + other.filled,
            self.whole + other.whole,
            self.numbers + other.numbers,
            self.dressed + other.dressed,
            self.flags + other.flags,
            self.dates + other.dates,
            self.padded + other.padded,
            self.inexact or other.inexact,
            self.stray or other.stray,
        )

    def below(self, rows: int) -> CellCounts:
        """The tally of cells that have this many rows above them."""
        stray = self.stray and replace(self.stray, row=self.stray.row + rows)
        return replace(self, stray=stray)

    @property
    def type(self) -> pa.DataType:
        kinds = (0, pa.null()), (self.whole, pa.int64()), (self.numbers, pa.float64())
        counted = (*kinds, (self.flags, pa.bool_()))
        return next((kind for count, kind in counted if count == self.filled), pa.string())

    @property
    def exact_type(self) -> pa.DataType:
        """The type that keeps every cell's text."""
        return pa.int64() if self.filled and not self.inexact else pa.string()

    @property
    def mostly_dates(self) -> bool:
        return 2 * self.dates > self.filled

    @property
    def mostly_numbers(self) -> bool:
        return 2 * (self.numbers + self.dressed + self.flags) >= self.filled

    def check(self, name: str, *, numeric: bool) -> None:
        """Refuse a column that would become categories by accident."""
        if self.stray is None or self.type != pa.string():
            return
        value = self.stray.value
        where = f"Column {name!r} has {value[:60]!r} in row {self.stray.row} of {self.stray.path}"
        otherwise = f"pass categorical=[{name!r}] or ignore=[{name!r}]"
        if self.mostly_dates:
            raise DataError(
                f"{where}: it holds dates or times, which XGBoost cannot use. "
                f"Turn them into numbers (a weekday, days since a start), or {otherwise}."
            )
        if not numeric and not self.mostly_numbers:
            return
        if not (self.numbers or self.dressed or self.flags):
            raise DataError(f"{where}, and must hold numbers. For a label, number the classes.")
        if self.dressed:
            raise DataError(
                f"{where}, which is not a plain number. For decimal commas, pass "
                "csv={'decimal': ','}. Remove thousands separators, units and currency signs, "
                f"or {otherwise}."
            )
        raise DataError(
            f"{where}, where a number is expected. Correct it, or pass missing={value[:60]!r} if "
            "it means no value" + ("." if numeric else f", or {otherwise}.")
        )


def clean(cells: pa.Array, nulls: tuple[str, ...]) -> pa.Array:
    """Text without its padding, and null where it says so."""
    cells = pc.utf8_trim_whitespace(cells)
    return pc.if_else(pc.is_in(cells, pa.array(nulls)), None, cells)


def clean_categories(
    blanks: tuple[str, ...], nulls: tuple[str, ...], cells: pa.Array, known: pa.Array
) -> pa.Array:
    """As `clean`, but a known category stays as it is, unless it is one of the `blanks`."""
    cells = pc.if_else(pc.is_in(cells, known), cells, pc.utf8_trim_whitespace(cells))
    words = pa.array(nulls)
    absent = pa.concat_arrays([pa.array(blanks), words.filter(pc.invert(pc.is_in(words, known)))])
    return pc.if_else(pc.is_in(cells, absent), None, cells)


def as_written(cells: pa.Array) -> pa.Array:
    return pc.if_else(pc.equal(cells, ""), None, cells)


def are_numbers(cells: Sequence[str], decimal: str) -> bool:
    filled = [cell for cell in cells if cell not in NULLS]
    number = re.compile(_NUMBER.format(f"[{decimal}]"))
    return bool(filled) and all(map(number.match, filled))


def tally_exact(cells: pa.Array) -> CellCounts:
    """Enough for `exact_type`."""
    return CellCounts(len(cells) - cells.null_count, inexact=not spells_integers(cells))


def tally_text(cells: pa.Array, decimal: str, path: str) -> CellCounts:
    encoded = cells.dictionary_encode()
    values, counts = encoded.dictionary, pc.value_counts(encoded.indices.drop_null()).field(1)

    def count(chosen: pa.Array) -> int:
        return int(pc.sum(counts.filter(chosen)).as_py() or 0)

    def matching(pattern: str) -> pa.Array:
        return pc.match_substring_regex(values, pattern)

    numbers = matching(_NUMBER.format(f"[{decimal}]"))
    flags = pc.is_in(values, pa.array(TRUE + FALSE))
    plain = numbers if count(numbers) >= count(flags) else flags
    strays = values.filter(pc.invert(plain))[:1].to_pylist()
    return CellCounts(
        filled=len(cells) - cells.null_count,
        whole=count(matching(r"^-?\d{1,18}$")),
        numbers=count(numbers),
        dressed=count(pc.and_not(matching(_DRESSED), numbers)),
        flags=count(flags),
        dates=count(matching(_DATE)),
        padded=count(matching(r"^(0\d+|\d{19,})$")),
        stray=NonNumericCell(strays[0], path, pc.index(cells, strays[0]).as_py() + 1)
        if strays
        else None,
    )


def convert(cells: pa.Array, kind: pa.DataType, decimal: str) -> pa.Array:
    """Clean text as the type that its tally chose."""
    if kind == pa.null():
        return pa.nulls(len(cells))
    if kind == pa.float64() and decimal != ".":
        cells = pc.replace_substring(cells, decimal, ".")
    return cells.cast(kind)
