"""The flags that say how to read an input."""

from collections.abc import Iterable
from typing import Any

from regrow.errors import ConfigError


def parse_csv(pairs: Iterable[str]) -> dict[str, Any]:
    options: dict[str, Any] = {}
    for pair in pairs:
        key, _, text = pair.partition("=")
        if not key or not text:
            raise ConfigError(f"--csv takes KEY=VALUE, such as encoding=cp1252, not {pair!r}.")
        if key in options:
            raise ConfigError(f"--csv {key} is given twice. Drop one.")
        options[key] = _csv_value(key, text)
    return options


def parse_derive(pairs: Iterable[str]) -> dict[str, str]:
    columns: dict[str, str] = {}
    for pair in pairs:
        name, _, text = (part.strip() for part in pair.partition("="))
        if not name or not text:
            raise ConfigError(
                f"--derive takes NAME=SQL, such as 'weekday=dayofweek(day)', not {pair!r}."
            )
        if name in columns:
            raise ConfigError(f"--derive {name} is given twice. Drop one.")
        columns[name] = text
    return columns


def parse_missing(text: str | None) -> float | str | None:
    try:
        return None if text is None else float(text)
    except ValueError:
        return text


def _csv_value(key: str, text: str) -> Any:
    if key == "names":
        return [name.strip() for name in text.split(",")]
    if key == "skip_rows" and text.isdecimal():
        return int(text)
    return "\t" if text == r"\t" else text
