"""Parquet files."""

from __future__ import annotations

import base64
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import pyarrow as pa
import pyarrow.parquet as pq

from regrow.data.digests import changed
from regrow.data.runner import Runner
from regrow.data.sources.base import PART_ROWS, ColumnRequest, Part, SourceContents, window
from regrow.data.sources.files import File
from regrow.data.sources.listing import REQUESTS, Listing
from regrow.data.sources.memory import index_columns

_PREFETCH_BYTES = 128 << 20
_TAIL_BYTES = 64 << 10  # holds most footers, so that one request is enough


class ParquetSource:
    """Reads every footer at once, so that a bad file is found before any worker starts."""

    in_driver = False

    def __init__(self, listing: Listing) -> None:
        self._listing = listing
        files = REQUESTS.map(lambda file: file.fetch(partial(_read_footer, file)), listing.files)
        self._contents = SourceContents(
            {name: schema for file in files for name, schema in file.schemas.items()},
            [part for file in files for part in file.parts],
            frozenset(name for file in files for name in file.hidden),
        )

    def names(self) -> list[str]:
        stored = {name: None for s in self._contents.schemas.values() for name in s.names}
        return [*stored, *self._listing.keys]

    def scan(self, runner: Runner, needs: ColumnRequest) -> SourceContents:
        return self._listing.with_folders(self._contents, needs)


@dataclass(frozen=True)
class _RowGroups:
    """A block of rows in a Parquet file."""

    file: File
    groups: range
    stored_bytes: int
    footer_digest: int  # a footer has the sizes and extremes of every column of every row group

    def read(
        self, columns: Sequence[str], start: int, stop: int, size: int
    ) -> Iterator[pa.RecordBatch]:
        return self.file.stream(
            lambda handle: window(self._decode(handle, columns, size), start, stop, size)
        )

    def _decode(
        self, handle: pa.NativeFile, columns: Sequence[str], size: int
    ) -> Iterator[pa.RecordBatch]:
        # Without a buffer, Arrow holds a whole row group. That is worth it only to save requests.
        prefetch = not self.file.is_local and self.stored_bytes <= _PREFETCH_BYTES
        buffer = 0 if prefetch else 1 << (14 if self.file.is_local else 20)
        if zlib.crc32(footer := _footer_bytes(self.file, handle)) != self.footer_digest:
            raise changed(self.file.path)
        reader = pq.ParquetFile(
            handle,
            metadata=pq.read_metadata(pa.BufferReader(footer)),
            pre_buffer=prefetch,
            buffer_size=buffer,
            page_checksum_verification=True,
        )
        yield from reader.iter_batches(size, self.groups, columns, use_threads=False)


def _footer_bytes(file: File, handle: pa.NativeFile) -> bytes:
    """The footer as it is stored. Arrow says what is wrong with a file that has none."""
    start = max(0, file.size - _TAIL_BYTES)
    tail: bytes = handle.read_at(file.size - start, start)
    length = int.from_bytes(tail[-8:-4], "little") + 8
    if not tail.endswith(b"PAR1") or length > file.size:
        return tail
    if length > len(tail):
        tail = handle.read_at(length - len(tail), file.size - length) + tail
    return tail[-length:]


def _read_footer(file: File, handle: pa.NativeFile) -> SourceContents:
    stored = _footer_bytes(file, handle)
    reader = pq.ParquetFile(pa.BufferReader(stored))
    footer, digest = reader.metadata, zlib.crc32(stored)
    parts: list[Part] = []
    first = first_row = rows = size = 0
    for number in range(footer.num_row_groups):
        group = footer.row_group(number)
        rows, size = rows + group.num_rows, size + group.total_byte_size
        if rows >= PART_ROWS or number + 1 == footer.num_row_groups:
            block = _RowGroups(file, range(first, number + 1), size, digest)
            parts.append(Part(file.path, block, 0, rows, first_row))
            first, first_row, rows, size = number + 1, first_row + rows, 0, 0
    notes = footer.metadata or {}
    schema = _with_categories(reader.schema_arrow, notes.get(b"ARROW:schema"))
    return SourceContents({file.path: schema.remove_metadata()}, parts, index_columns(notes))


def _with_categories(schema: pa.Schema, written: bytes | None) -> pa.Schema:
    """Arrow reads integer categories back as plain integers. The writer's schema remembers."""
    if written is not None:
        for field in pa.ipc.read_schema(pa.py_buffer(base64.b64decode(written))):
            if pa.types.is_dictionary(field.type) and field.name in schema.names:
                schema = schema.set(schema.get_all_field_indices(field.name)[0], field)
    return schema
