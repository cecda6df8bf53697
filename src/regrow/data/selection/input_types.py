"""Gives an expression its columns in the types that it was bound to, which a model remembers.

Rows are served in other types than they were trained in. JSON and CSV have no dates or decimals,
Python has no 32-bit floats, and one null makes pandas turn integers into floats.
"""

from __future__ import annotations

import re
from collections.abc import Mapping

import pyarrow as pa
import pyarrow.compute as pc

from regrow.data.arrays import is_text, undictionary
from regrow.errors import ConfigError, DataError

TrainedTypes = Mapping[str, Mapping[str, str]]
"""For each derived column that is made as in training, the `type_name` of what it reads."""

TIMESTAMP = pa.timestamp("us")
TEXT = "text"
_OR_WIDER = " or wider"
"""After an integer type: any number may stand for it, unless a function takes no other."""
_TYPES = {
    **{f"{u}int{n}": pa.type_for_alias(f"{u}int{n}") for u in ("", "u") for n in (8, 16, 32, 64)},
    "double": pa.float64(),
    "float": pa.float32(),
    "boolean": pa.bool_(),
    TEXT: pa.string(),
    "date": pa.date32(),
    "time": pa.time64("us"),
    "timestamp": TIMESTAMP,
    "timestamptz": pa.timestamp("us", "UTC"),
}


def type_name(kind: pa.DataType, *, tells_numbers_apart: bool) -> str | None:
    """What a model remembers of a column's type. Lists, structs and the like have no name."""
    if pa.types.is_integer(kind):
        return str(kind) if tells_numbers_apart else f"{kind}{_OR_WIDER}"
    if pa.types.is_decimal128(kind):
        # Arrow gives Python's decimals the least precision that holds them.
        return f"decimal({max(kind.precision, 18)},{kind.scale})"
    if pa.types.is_timestamp(kind):
        return "timestamptz" if kind.tz else "timestamp"
    tests = {
        "double": pa.types.is_float64,
        "float": pa.types.is_floating,
        "boolean": pa.types.is_boolean,
        TEXT: pa.types.is_string,
        "date": pa.types.is_date,
        "time": pa.types.is_time,
    }
    return next((name for name, test in tests.items() if test(kind)), None)


def as_trained(kind: pa.DataType, name: str, *, strictly: bool) -> pa.DataType:
    """The type in which to read a column that has `kind` now, and had the named type."""
    if digits := re.fullmatch(r"decimal\((\d+),(-?\d+)\)", name):
        return pa.decimal128(*map(int, digits.groups()))
    if (exact := name.removesuffix(_OR_WIDER)) not in _TYPES:
        raise ConfigError(f"The model reads a column as {name!r}. Upgrade regrow for that type.")
    if type_name(kind, tells_numbers_apart=True) == exact:
        return kind
    if exact == name or strictly:
        return _TYPES[exact]
    if pa.types.is_floating(kind):
        return pa.float64()
    return pa.uint64() if exact == "uint64" else pa.int64()


def for_sql(name: str, column: pa.Array, kind: pa.DataType) -> pa.Array:
    """The column in that type. Text that stands for a time is left for `time_cast`."""
    kind = pa.float32() if kind == pa.float16() else kind
    column = _without_nan(undictionary(column))
    if column.type == kind:
        return column
    if column.null_count == len(column):
        return pa.nulls(len(column), kind)
    if is_text(column.type) and pa.types.is_temporal(kind):
        return column.cast(pa.string())
    try:
        return _without_nan(_cast(column, kind))
    except pa.ArrowException as error:
        held = "whole numbers" if pa.types.is_integer(kind) else TEXT if is_text(kind) else kind
        raise DataError(
            f"An expression reads {name!r}, which held {held} in training, and now does not "
            f"({error}). Convert it."
        ) from None


def time_cast(kind: pa.DataType) -> str:
    """SQL that reads text as this type. Without TIMESTAMPTZ it would lose its offset from UTC."""
    if pa.types.is_time(kind):
        return "::TIME"
    if pa.types.is_date(kind):
        return "::TIMESTAMPTZ::DATE"
    return "::TIMESTAMPTZ" if kind.tz else "::TIMESTAMPTZ::TIMESTAMP"


def _cast(column: pa.Array, kind: pa.DataType) -> pa.Array:
    given = column.type
    has_many_spellings = pa.types.is_boolean(given) or pa.types.is_decimal(given)
    if pa.types.is_temporal(given) != pa.types.is_temporal(kind) or (
        is_text(kind) and has_many_spellings
    ):
        raise pa.ArrowInvalid(f"it holds {given}")
    if pa.types.is_floating(given) and is_text(kind):
        column = column.cast(pa.int64())
    elif pa.types.is_integer(given) and pa.types.is_decimal(kind):
        column = column.cast(pa.decimal128(20))
    elif pa.types.is_decimal(given) and pa.types.is_floating(kind):
        column = column.cast(pa.string())  # Arrow's own cast may miss the nearest float.
    elif pa.types.is_timestamp(given):
        column = column.cast(pa.timestamp(given.unit))  # A day is one in UTC.
    return column.cast(kind, safe=not (pa.types.is_floating(kind) or pa.types.is_temporal(kind)))


def _without_nan(column: pa.Array) -> pa.Array:
    """NaN is missing, as it is in training. To DuckDB it would be the greatest of numbers."""
    if not pa.types.is_floating(column.type):
        return column
    column = column.cast(pa.float32()) if column.type == pa.float16() else column
    return pc.if_else(pc.is_nan(column), None, column)
