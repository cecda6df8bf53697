"""A file in a store, as something that byte ranges are fetched from."""

from __future__ import annotations

import math
import mmap
import threading
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Protocol

import pyarrow as pa

from regrow.data.digests import changed
from regrow.data.stores import traffic
from regrow.data.stores.retries import patiently

PIECE_BYTES = 4 << 20
"""The most that one request fetches ahead."""
REQUEST_SECONDS = 30
_CHEAP_BYTES = 64 << 10
_WIDEST_GAP_BYTES = 1 << 20
_MAPPING = mmap.MAP_PRIVATE | getattr(mmap, "MAP_POPULATE", 0)  # one page fault, where it can be

Range = tuple[int, int]


class Stored(Protocol):
    """A file as it was listed."""

    @property
    def key(self) -> Hashable:
        """The same only for the same bytes."""

    @property
    def path(self) -> str: ...

    @property
    def size(self) -> int: ...

    def open(self) -> pa.NativeFile:
        """Open it, or raise `DataError` if it is no longer what was listed."""


@dataclass(frozen=True)
class Want:
    """The pieces of a file that a read will need, in order."""

    file: Stored
    pieces: tuple[Range, ...] = ()

    @property
    def size(self) -> int:
        return sum(stop - start for start, stop in self.pieces)

    @classmethod
    def of_ranges(cls, file: Stored, ranges: Iterable[Range]) -> Want:
        """Narrow gaps are fetched too, to save requests, while they add under a fifth."""
        ranges = sorted((start, stop) for start, stop in ranges if 0 <= start < stop <= file.size)
        spare = max(_CHEAP_BYTES, sum(stop - start for start, stop in ranges) // 5)
        gaps = [(after[0] - before[1], n) for n, (before, after) in enumerate(pairwise(ranges), 1)]
        edges = [0, len(ranges)] if ranges else []
        for width, edge in sorted(gaps):
            if width <= min(spare, _WIDEST_GAP_BYTES):
                spare -= width
            else:
                edges.append(edge)
        runs = ((ranges[first][0], ranges[end - 1][1]) for first, end in pairwise(sorted(edges)))
        return cls(file, tuple(piece for run in runs for piece in _cut(*run)))

    @classmethod
    def of_stretch(cls, file: Stored, start: int, stop: int) -> Want:
        """Whole pieces on a fixed grid, so that passes that cut a file differently share them."""
        starts = range(start - start % PIECE_BYTES, min(stop, file.size), PIECE_BYTES)
        return cls(file, tuple((at, min(at + PIECE_BYTES, file.size)) for at in starts))


def _cut(start: int, stop: int) -> Iterable[Range]:
    count = math.ceil((stop - start) / PIECE_BYTES)
    return pairwise(start + (stop - start) * number // count for number in range(count + 1))


class RemoteFile:
    """Fetches ranges through outages, for any thread. It opens the file when first asked."""

    def __init__(self, file: Stored) -> None:
        self.file = file
        self._lock = threading.Lock()
        self._handle: pa.NativeFile | None = None

    def fetch(self, start: int, stop: int) -> pa.Buffer:
        fetch = partial(self._fetch, start, stop)
        return patiently(fetch, self.file.path, timeout=REQUEST_SECONDS)

    def check_unchanged(self) -> None:
        patiently(self.file.open, self.file.path, timeout=REQUEST_SECONDS).close()

    def _fetch(self, start: int, stop: int) -> pa.Buffer:
        # A try that hangs while it opens the file must not hold up all later ones.
        is_first = self._lock.acquire(timeout=REQUEST_SECONDS / 10)
        try:
            handle = self._handle = self._handle or self.file.open()
        finally:
            if is_first:
                self._lock.release()
        # The allocator would keep a freed buffer for each thread. A mapping goes back at once.
        data = mmap.mmap(-1, stop - start, _MAPPING)
        try:
            size = handle.get_stream(start, stop - start).readinto(data)
        except Exception:
            self._handle = None
            raise
        traffic.add(size)
        if size != stop - start:
            raise changed(self.file.path)
        return pa.py_buffer(data)
