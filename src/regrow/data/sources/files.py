"""Reads files on any store: through passing errors, and never after they have changed."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import TypeVar

import pyarrow as pa
import pyarrow.fs

from regrow.data.digests import MissingFile, changed
from regrow.errors import DataError

T = TypeVar("T")

RETRY_SECONDS: tuple[float, ...] = (0.1, 0.4, 1.5, 4.0)
_CLOCK_SLACK_SECONDS = 2
# Arrow raises a bare OSError for a damaged file too. These words mark what waiting cannot mend.
_LASTING = ("ACCESS_DENIED", "thrift", "Corrupt", "corrupt", "compress", "inflate", "page header")


@dataclass(frozen=True)
class File:
    """A file as it was listed."""

    filesystem: pyarrow.fs.FileSystem
    path: str
    size: int
    modified: int | None
    listed: float  # when, in seconds
    folders: Mapping[str, str]  # the key=value folders in its path

    @property
    def is_local(self) -> bool:
        return isinstance(self.filesystem, pyarrow.fs.LocalFileSystem)

    def fetch(self, read: Callable[[pa.NativeFile], T]) -> T:
        """The result of `read` on the open file."""
        [result] = self.stream(lambda handle: iter([read(handle)]))
        return result

    def stream(self, read: Callable[[pa.NativeFile], Iterator[T]]) -> Iterator[T]:
        """What `read` yields. After a passing error it starts again, and nothing comes twice."""
        done = 0
        waits = iter(RETRY_SECONDS)
        while True:
            try:
                self._check_unchanged()
                with self.filesystem.open_input_file(self.path) as handle:
                    for item in islice(read(handle), done, None):
                        done, waits = done + 1, iter(RETRY_SECONDS)
                        yield item
                self._check_unchanged()
                return
            except (OSError, EOFError, pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
                _wait_or_raise(error, waits, self.path)

    def _check_unchanged(self) -> None:
        now = self.filesystem.get_file_info(self.path)
        if now.type == pyarrow.fs.FileType.NotFound:
            raise MissingFile(self.path)
        if now.size != self.size or self._is_newer(now.mtime_ns):
            raise changed(self.path)

    def _is_newer(self, modified: int | None) -> bool:
        if modified is None or self.modified is None or modified == self.modified:
            return False
        if self.is_local:  # each node may have its own copy, made at another time before the run
            return os.stat(self.path).st_ctime > self.listed - _CLOCK_SLACK_SECONDS
        # Stores list milliseconds, but report one file in whole seconds.
        return abs(modified - self.modified) >= 10**9


@dataclass(frozen=True)
class Found:
    """The data files that a path stands for."""

    store: pyarrow.fs.FileSystem
    path: str
    files: Sequence[pyarrow.fs.FileInfo]
    folder: str = ""  # where the listing began; a file's own path needs none
    seen: Sequence[pyarrow.fs.FileInfo] = ()  # all that the listing showed, hidden names too


def patiently(action: Callable[[], T], path: str) -> T:
    """The result of a call to a store, tried again after passing errors."""
    waits = iter(RETRY_SECONDS)
    while True:
        try:
            return action()
        except (OSError, pa.ArrowInvalid) as error:
            _wait_or_raise(error, waits, path)


def _wait_or_raise(error: Exception, waits: Iterator[float], path: str) -> None:
    if isinstance(error, FileNotFoundError | PermissionError):
        raise DataError(f"Cannot open {path}: {error}") from error
    if not isinstance(error, OSError) or any(word in str(error) for word in _LASTING):
        raise DataError(f"Cannot read {path}, which may be truncated or damaged: {error}") from None
    if (seconds := next(waits, None)) is None:
        raise DataError(f"Cannot read {path}, after several tries: {error}") from error
    time.sleep(seconds)
