"""Counts the bytes that this process has fetched from stores."""

import threading

_lock = threading.Lock()
_fetched = 0


def add(size: int) -> None:
    global _fetched
    with _lock:
        _fetched += size


def fetched_bytes() -> int:
    return _fetched
