"""Keeps the credentials in URLs out of the run directory and out of messages."""

from __future__ import annotations

import json
import re
from typing import Any
from urllib.parse import quote

# Secret keys often hold an unescaped "/", so a password runs to the last "@" of the URL.
_USER_INFO = re.compile(r"(?<=://)(?:[^\s/:?]*:\S*|[^\s/?]*)@")
_QUERY = re.compile(r"""(://[^\s?"]*)\?[^\s'"]*""")


def redact(text: str) -> str:
    """Drop the user info and the query string of every URL in `text`."""
    return _QUERY.sub(r"\1", _USER_INFO.sub("", text))


def redact_location(location: str) -> str:
    """Like `redact`, for a whole path or URL, in which a space or quote does not end the URL."""
    escaped = re.sub(r"""[\s'"]""", lambda character: quote(character[0]), location)
    return redact(escaped) if "://" in location else location


def storable(value: Any) -> Any:
    """Return `value` as it will read back from JSON, with every string in it redacted."""
    return _redact_all(json.loads(json.dumps(value, default=_plain)))


def _plain(value: Any) -> Any:
    # Parameters are often NumPy values. Asking by name spares the command line an import.
    return value.tolist() if hasattr(value, "tolist") else str(value)


def _redact_all(value: Any) -> Any:
    match value:
        case str():
            return redact(value)
        case list():
            return [_redact_all(item) for item in value]
        case dict():
            return {redact(key): _redact_all(item) for key, item in value.items()}
    return value
