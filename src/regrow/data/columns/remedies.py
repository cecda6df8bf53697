"""What to tell the user about columns that cannot be features."""

from __future__ import annotations

import re
from collections.abc import Sequence

import pyarrow as pa

from regrow.errors import DataError

_MOST_LISTED = 20


def refuse(problems: Sequence[str]) -> None:
    """Raise one error for all the columns, so that one change can mend them all."""
    if len(problems) == 1:
        raise DataError(problems[0])
    if problems:
        lines = [f"- {problem}" for problem in problems[:_MOST_LISTED]]
        lines += ["- and more"] if problems[_MOST_LISTED:] else []
        raise DataError("\n".join([f"{len(problems):,} columns cannot be features:", *lines]))


def time_remedy(name: str, kind: pa.DataType) -> str:
    """For a column of dates, times or durations."""
    if pa.types.is_time(kind):
        return _derive(name, "hour", "hour({})")
    if pa.types.is_duration(kind) or pa.types.is_interval(kind):
        return _derive(name, "seconds", "epoch({})")
    return _derive(name, "weekday", "dayofweek({})")


def time_text_remedy(name: str, example: str) -> str:
    """For a column of text that spells dates or times."""
    if re.fullmatch(r"\d\d?:\d\d(:\d\d)?", example):
        remedy = _derive(name, "hour", "hour({}::TIME)")
    elif re.match(r"\d{4}[-/]", example):
        remedy = _derive(name, "weekday", "dayofweek({})")
    else:
        remedy = _derive(name, "weekday", "dayofweek(strptime({}, '%d/%m/%Y'))")
        remedy += f" Change the format to fit {example[:60]!r}."
    return f"{remedy} If they are categories, pass categorical=[{name!r}]."


def _derive(name: str, suffix: str, template: str) -> str:
    derive = {f"{name}_{suffix}": template.format(quoted(name))}
    return f"Pass ignore=[{name!r}], and for a number in its place, derive={derive!r}."


def quoted(name: str) -> str:
    """A column's name in SQL. Unquoted, it might be a keyword."""
    return '"' + name.replace('"', '""') + '"'
