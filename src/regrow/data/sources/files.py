"""Reads files on any store: through passing errors, and never after they have changed."""

from __future__ import annotations

import hashlib
import os
import pickle
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from itertools import islice
from typing import TypeVar

import pyarrow as pa
import pyarrow.fs

from regrow.data.digests import MissingFile, changed
from regrow.data.stores import reader
from regrow.data.stores.remote import Want
from regrow.data.stores.retries import Backoff, is_passing
from regrow.errors import DataError

T = TypeVar("T")

_CLOCK_SLACK_SECONDS = 2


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

    @cached_property
    def key(self) -> Hashable:
        store = hashlib.sha256(pickle.dumps(self.filesystem)).digest()
        return store, self.path, self.size, self.modified

    def fetch(self, read: Callable[[pa.NativeFile], T], want: Want | None = None) -> T:
        """The result of `read` on the open file."""
        [result] = self.stream(lambda handle: iter([read(handle)]), want)
        return result

    def stream(
        self, read: Callable[[pa.NativeFile], Iterator[T]], want: Want | None = None
    ) -> Iterator[T]:
        """What `read` yields. From a store, the pieces in `want` are fetched side by side."""
        with self.decoding():
            if self.is_local:
                yield from self._stream_locally(read)
            else:
                yield from reader.stream(want or Want(self), read)

    @contextmanager
    def decoding(self) -> Iterator[None]:
        """Blame errors on the file's contents. The store's have become `DataError` by now."""
        try:
            yield
        except (OSError, EOFError, pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
            raise DataError(
                f"Cannot read {self.path}, which may be truncated or damaged: {error}"
            ) from None

    def open(self) -> pa.NativeFile:
        """Open the file, unless it has changed since it was listed."""
        try:
            handle = self.filesystem.open_input_file(self.path)
        except FileNotFoundError:
            raise MissingFile(self.path) from None
        if handle.size() != self.size or self._is_newer(self._modified_now(handle)):
            handle.close()
            raise changed(self.path)
        return handle

    def _stream_locally(self, read: Callable[[pa.NativeFile], Iterator[T]]) -> Iterator[T]:
        """A mounted store has outages too. Then it starts again, and nothing comes twice."""
        done, backoff = 0, Backoff(self.path)
        while True:
            try:
                with self.open() as handle:
                    for item in islice(read(handle), done, None):
                        yield item
                        done, backoff = done + 1, Backoff(self.path)
                self.open().close()
                return
            except OSError as error:
                if error.errno is None:
                    raise
                if not is_passing(error):
                    raise DataError(f"Cannot open {self.path}: {error}") from error
                backoff.wait(error)

    def _modified_now(self, handle: pa.NativeFile) -> int | None:
        if self.modified is None:
            return None
        if self.filesystem.type_name == "s3" and (text := handle.metadata().get("Last-Modified")):
            return int(datetime.fromisoformat(text.decode()).timestamp()) * 10**9
        modified: int | None = self.filesystem.get_file_info(self.path).mtime_ns
        return modified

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
