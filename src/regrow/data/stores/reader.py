"""The file object through which decoders read a file that is in a store."""

from __future__ import annotations

import io
from collections.abc import Callable, Iterator
from contextlib import closing
from typing import TypeVar

import pyarrow as pa

from regrow.data.stores import ahead
from regrow.data.stores.ahead import Download, ReadAhead
from regrow.data.stores.patience import result
from regrow.data.stores.remote import PIECE_BYTES, Want

T = TypeVar("T")

_LEAST_BYTES = 64 << 10


def stream(want: Want, decode: Callable[[pa.NativeFile], Iterator[T]]) -> Iterator[T]:
    """What `decode` yields. An error of the store comes as itself, whatever `decode` made of it."""
    with closing(ReadAhead()) as own:
        reader = _DownloadReader((ahead.current.get() or own).take(want))
        try:
            yield from decode(pa.PythonFile(reader, "r"))
        except Exception:
            if reader.error is None:
                raise
        if reader.error is not None:
            raise reader.error
        reader.check_unchanged()


class _DownloadReader(io.RawIOBase):
    """Serves reads from a download, and fetches on demand what that lacks."""

    def __init__(self, download: Download) -> None:
        self.error: BaseException | None = None
        self._download = download
        self._size = download.want.file.size
        self._position = 0
        self._buffer, self._buffered_from = pa.py_buffer(b""), 0
        self._requests = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        if (position := offset + (0, self._position, self._size)[whence]) < 0:
            raise OSError("an offset lies before the file's start")
        self._position = position
        return position

    def read(self, size: int | None = -1) -> bytes:
        stop = self._size if size is None or size < 0 else min(self._size, self._position + size)
        found = []
        try:
            while (start := self._position) < stop:
                found.append(self._download.read(start, stop) or self._demand(start, stop))
                self._position += len(found[-1])
        except BaseException as error:
            self.error = error
            raise
        return b"".join(found)

    def check_unchanged(self) -> None:
        if self._requests > 1:
            self._download.remote.check_unchanged()
        elif self._download.checked:
            result(self._download.checked)

    def _demand(self, start: int, stop: int) -> pa.Buffer:
        """Requests grow for as long as each one follows on from the last."""
        offset, held = start - self._buffered_from, len(self._buffer)
        if not 0 <= offset < held:
            size = max(stop - start, min(2 * held, PIECE_BYTES) * (offset == held), _LEAST_BYTES)
            self._buffer = self._download.remote.fetch(start, min(start + size, self._size))
            self._buffered_from, self._requests, offset = start, self._requests + 1, 0
        return self._buffer.slice(offset, min(stop - start, len(self._buffer) - offset))
