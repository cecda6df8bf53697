"""Fetches the bytes that a pass will need side by side, while it decodes earlier ones."""

from __future__ import annotations

import math
import threading
from bisect import bisect_right
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, wait
from contextlib import closing, contextmanager
from contextvars import ContextVar, copy_context
from itertools import islice
from typing import TypeVar

import pyarrow as pa

from regrow.data.stores.cache import DiskCache, fetched
from regrow.data.stores.patience import Helpers, result
from regrow.data.stores.remote import PIECE_BYTES, Range, RemoteFile, Want

T = TypeVar("T")

REQUESTS = 24
"""At once, for each pass. Arrow's S3 client has 25 connections."""
FLYING_MEBIBYTES = 24
"""What those requests may fetch together."""
MEMORY_BYTES = 128 << 20
"""The most that a pass holds in memory, which it comes to only if the disk has no room."""
AHEAD_BYTES = 32 << 20
"""How far a pass fetches beyond the block that it decodes, or else one block."""
AHEAD_BLOCKS = 2 * REQUESTS


class Download:
    """The pieces that one read wants, each on its way to memory or to a disk."""

    def __init__(self, remote: RemoteFile, want: Want, disk: DiskCache | None) -> None:
        self.remote, self.want, self.disk = remote, want, disk
        self.pieces: dict[Range, Future[pa.Buffer | None]] = {}
        self.checked: Future[None] | None = None

    @property
    def held(self) -> int:
        """The bytes that it holds in memory."""
        return 0 if self.disk or not self.pieces else self.want.size

    def read(self, start: int, stop: int) -> pa.Buffer | bytes | None:
        """The bytes from `start`, as far as one piece has them. None if no piece has."""
        index = bisect_right(self.want.pieces, (start, math.inf)) - 1
        if index < 0 or start >= (piece := self.want.pieces[index])[1]:
            return None
        offset, size = start - piece[0], min(stop, piece[1]) - start
        if piece in self.pieces and (data := result(self.pieces[piece])) is not None:
            return data.slice(offset, size)
        return self.disk.read((self.want.file.key, piece), offset, size) if self.disk else None


class ReadAhead:
    """The downloads of one pass. `wants` foretells its reads, in order."""

    def __init__(self, wants: Iterable[Want] = ()) -> None:
        self._wants = iter(wants)
        self._coming: deque[Want] = deque()
        self._queue: deque[Download] = deque()
        self._latest: Download | None = None
        self._helpers = Helpers(REQUESTS)
        self._flying = threading.Semaphore(FLYING_MEBIBYTES)
        self._turn = threading.Lock()

    def take(self, want: Want) -> Download:
        """The download for a read that begins now. Foretold reads before it will never come."""
        if any(each.want == want for each in self._queue):
            while (download := self._queue.popleft()).want != want:
                pass
        else:
            self._skip_to(want)
            download = self._start(want, self._disk_for(want))
        self._top_up(download)
        return download

    def close(self) -> None:
        self._helpers.close(join=False)

    def _peek(self, index: int = 0) -> Want | None:
        self._coming.extend(islice(self._wants, max(0, index + 1 - len(self._coming))))
        return self._coming[index] if index < len(self._coming) else None

    def _skip_to(self, want: Want) -> None:
        """Forget the reads up to this one, if it is foretold and near."""
        if any(self._peek(index) == want for index in range(AHEAD_BLOCKS)):
            self._queue.clear()
            while self._coming.popleft() != want:
                pass

    def _top_up(self, current: Download) -> None:
        ahead = sum(each.want.size for each in self._queue)
        held = current.held + sum(each.held for each in self._queue)
        while ahead < AHEAD_BYTES and len(self._queue) < AHEAD_BLOCKS and (want := self._peek()):
            disk = self._disk_for(want)
            if disk is None and held + want.size > MEMORY_BYTES:
                return
            self._coming.popleft()
            self._queue.append(download := self._start(want, disk))
            ahead, held = ahead + want.size, held + download.held

    def _disk_for(self, want: Want) -> DiskCache | None:
        """The run's cache, or else a file of its own for a large download."""
        if not want.pieces:
            return None
        if disk := fetched.get():
            missing = (piece for piece in want.pieces if (want.file.key, piece) not in disk)
            if not (size := sum(stop - start for start, stop in missing)) or disk.has_room(size):
                return disk
        if want.size > AHEAD_BYTES and (disk := DiskCache(share=0.5)).has_room(want.size):
            return disk
        return None

    def _start(self, want: Want, disk: DiskCache | None) -> Download:
        # Neighbouring blocks of a file share its handle, and may share pieces.
        earlier = self._latest if self._latest and self._latest.want.file == want.file else None
        download = Download(earlier.remote if earlier else RemoteFile(want.file), want, disk)
        shared = earlier.pieces if earlier and earlier.disk is disk else {}
        for piece in want.pieces if disk or want.size <= MEMORY_BYTES else ():
            if piece in shared:
                download.pieces[piece] = shared[piece]
            elif not (disk and (want.file.key, piece) in disk):
                fetch = self._helpers.submit(self._fetch, download.remote, piece, disk)
                download.pieces[piece] = fetch
        # A large file could be replaced between two requests, and pass as a mixture of both.
        if download.pieces and want.file.size > 2 * PIECE_BYTES:
            pieces = list(download.pieces.values())
            download.checked = self._helpers.submit(_check_after, pieces, download.remote)
        self._latest = download
        return download

    def _fetch(self, remote: RemoteFile, piece: Range, disk: DiskCache | None) -> pa.Buffer | None:
        mebibytes = math.ceil((piece[1] - piece[0]) / 2**20)
        with self._turn:
            for _ in range(mebibytes):
                self._flying.acquire()
        try:
            data = remote.fetch(*piece)
            if disk:
                disk.put((remote.file.key, piece), data)
            return None if disk else data
        finally:
            self._flying.release(mebibytes)


def _check_after(pieces: Sequence[Future[pa.Buffer | None]], remote: RemoteFile) -> None:
    wait(pieces)  # They were submitted earlier, so all have threads already.
    remote.check_unchanged()


current: ContextVar[ReadAhead | None] = ContextVar("regrow_read_ahead", default=None)


@contextmanager
def reading_ahead(wants: Iterable[Want]) -> Iterator[None]:
    """Serve this thread's reads from one `ReadAhead`. An outer one has foretold them already."""
    if current.get():
        yield
        return
    with closing(ReadAhead(wants)) as ahead:
        token = current.set(ahead)
        try:
            yield
        finally:
            current.reset(token)


def read_ahead(wants: Iterable[Want], items: Iterator[T]) -> Iterator[T]:
    """`reading_ahead` for a generator, whose caller may read other files between two items."""
    context = copy_context()
    with closing(ReadAhead(wants)) as ahead:
        context.run(current.set, current.get() or ahead)
        while (item := context.run(next, items, None)) is not None:
            yield item
