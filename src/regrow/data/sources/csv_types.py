"""Decides what a CSV column holds from all of its cells, and refuses what is ambiguous."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from regrow.data.arrays import spells_integers
from regrow.data.columns.remedies import time_text_remedy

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
_KINDS = {
    "whole": r"^-?\d{1,18}$",
    "flag": f"^({'|'.join(TRUE + FALSE)})$",
    "date": _DATE,
    "padded": r"^(0\d+|\d{19,})$",  # digits that a number would not keep: 007, or too many
}


class NonNumericCell(NamedTuple):
    """A cell that is not a number."""

    value: str
    path: str
    row: int


@dataclass(frozen=True)
class CellCounts:
    """How many of a column's cells are of each kind."""

    kinds: Counter[str] = field(default_factory=Counter)
    stray: NonNumericCell | None = None

    def then(self, other: CellCounts, rows: int) -> CellCounts:
        """Add the cells that follow these, which fill this many rows."""
        later = other.stray and other.stray._replace(row=other.stray.row + rows)
        return CellCounts(self.kinds + other.kinds, self.stray or later)

    @property
    def type(self) -> pa.DataType:
        types = {"none": pa.null(), "whole": pa.int64(), "number": pa.float64(), "flag": pa.bool_()}
        return next((types[k] for k in types if self.kinds[k] == self.kinds["filled"]), pa.string())

    @property
    def exact_type(self) -> pa.DataType:
        """The type that keeps every cell's text."""
        return pa.int64() if self.kinds["filled"] and not self.kinds["inexact"] else pa.string()

    @property
    def mostly_dates(self) -> bool:
        return 2 * self.kinds["date"] > self.kinds["filled"]

    @property
    def mostly_numbers(self) -> bool:
        return 2 * self._numeric >= self.kinds["filled"]

    @property
    def _numeric(self) -> int:
        return self.kinds["number"] + self.kinds["dressed"] + self.kinds["flag"]

    def problem(self, name: str, *, numeric: bool) -> str | None:
        """Why to refuse a column that would become categories by accident."""
        if self.stray is None or self.type != pa.string():
            return None
        value = self.stray.value
        where = f"Column {name!r} has {value[:60]!r} in row {self.stray.row} of {self.stray.path}"
        otherwise = f"pass categorical=[{name!r}] or ignore=[{name!r}]"
        if self.mostly_dates:
            return (
                f"{where}: it holds dates or times, which XGBoost cannot use. "
                + time_text_remedy(name, value)
            )
        if not numeric and not self.mostly_numbers:
            return None
        if not self._numeric:
            return f"{where}, and must hold numbers. For a label, number the classes."
        if self.kinds["dressed"]:
            return (
                f"{where}, which is not a plain number. For decimal commas, pass "
                "csv={'decimal': ','}. Remove thousands separators, units and currency signs, "
                f"or {otherwise}."
            )
        return (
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


def count_words(cells: Sequence[str], decimal: str, blanks: tuple[str, ...]) -> int:
    """How many of the cells only a column of text could hold."""
    number, values = re.compile(_NUMBER.format(f"[{decimal}]")), {*NULLS, *TRUE, *FALSE, *blanks}
    return sum(cell not in values and not number.match(cell) for cell in cells)


def tally_exact(cells: pa.Array) -> CellCounts:
    """Enough for `exact_type`."""
    filled = len(cells) - cells.null_count
    return CellCounts(Counter(filled=filled, inexact=int(not spells_integers(cells))))


def tally_numbers(cells: pa.Array) -> CellCounts | None:
    """None unless Arrow found only numbers."""
    filled = len(cells) - cells.null_count
    counts = Counter(filled=filled, number=filled, whole=filled * (cells.type == pa.int64()))
    return CellCounts(counts) if cells.type in (pa.null(), pa.int64(), pa.float64()) else None


def tally_text(cells: pa.Array, decimal: str, path: str) -> CellCounts:
    values, counts = pc.value_counts(cells.drop_null()).flatten()
    patterns = _KINDS | {"number": _NUMBER.format(f"[{decimal}]"), "dressed": _DRESSED}
    chosen = {kind: pc.match_substring_regex(values, regex) for kind, regex in patterns.items()}
    chosen["dressed"] = pc.and_not(chosen["dressed"], chosen["number"])
    kinds = Counter(
        {kind: pc.sum(counts.filter(mask)).as_py() or 0 for kind, mask in chosen.items()}
    )
    kinds["filled"] = len(cells) - cells.null_count
    plain = chosen["number" if kinds["number"] >= kinds["flag"] else "flag"]
    for value in values.filter(pc.invert(plain))[:1].to_pylist():
        return CellCounts(kinds, NonNumericCell(value, path, pc.index(cells, value).as_py() + 1))
    return CellCounts(kinds)


def convert(cells: pa.Array, kind: pa.DataType, decimal: str) -> pa.Array:
    """Clean text as the type that its tally chose."""
    if kind == pa.null():
        return pa.nulls(len(cells))
    if kind == pa.float64() and decimal != ".":
        cells = pc.replace_substring(cells, decimal, ".")
    return cells.cast(kind)
