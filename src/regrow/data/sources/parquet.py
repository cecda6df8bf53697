"""Parquet files."""

from __future__ import annotations

import base64
import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress, islice, repeat

import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow.fs import FileSystem

from regrow.data.digests import changed
from regrow.data.runner import Runner
from regrow.data.sources.base import PART_ROWS, ColumnRequest, Part, SourceContents, window
from regrow.data.sources.files import File
from regrow.data.sources.listing import REQUESTS, Listing
from regrow.data.sources.memory import index_columns
from regrow.data.sources.skipping import Filter, Known, group_bounds

_PREFETCH_BYTES = 128 << 20
_TAIL_BYTES = 64 << 10  # holds most footers, so that one request is enough


@dataclass(frozen=True)
class TableFile:
    """A Parquet file as a table's log lists it."""

    path: str
    size: int
    values: Mapping[str, pa.Scalar]  # of the partition columns


class ParquetSource:
    """Reads every footer at once, so that a bad file is found before any worker starts."""

    in_driver = False

    def __init__(self, listing: Listing, where: Filter | None = None) -> None:
        self._listing = listing
        values = listing.values()
        self._contents = _read_footers(listing.files, values, where)
        # A file's own column counts, and not its folder's name, which therefore rules nothing out.
        schemas = self._contents.schemas.values() if where else ()
        if stored := {key for key in listing.keys if any(key in each.names for each in schemas)}:
            values = [{key: each[key] for key in each.keys() - stored} for each in values]
            self._contents = _read_footers(listing.files, values, where)

    def names(self) -> list[str]:
        stored = {name: None for s in self._contents.schemas.values() for name in s.names}
        return [*stored, *self._listing.keys]

    def scan(self, runner: Runner, needs: ColumnRequest) -> SourceContents:
        return self._listing.with_folders(self._contents, needs)


def table_contents(
    filesystem: FileSystem, files: Sequence[TableFile], where: Filter | None = None
) -> SourceContents:
    """What a table's files hold, with no listing. Partition values replace stored columns."""
    listed = [File(filesystem, file.path, file.size, None, 0, {}) for file in files]
    values = {file.path: file.values for file in files}
    contents = _read_footers(listed, [file.values for file in files], where)
    schemas = {}
    for path, schema in contents.schemas.items():
        stored = [field for field in schema if field.name not in values[path]]
        schemas[path] = pa.schema([*stored, *((k, v.type) for k, v in values[path].items())])
    parts = [replace(part, constants=values[part.name]) for part in contents.parts]
    return SourceContents(schemas, parts, contents.hidden)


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


@dataclass(frozen=True)
class _Footer:
    """What planning needs of a file's footer."""

    file: File
    schema: pa.Schema
    hidden: frozenset[str]
    digest: int
    groups: Sequence[tuple[int, int]]  # the rows and bytes of each
    known: Sequence[Known]  # of each group

    def parts(self, wanted: Sequence[bool]) -> Iterator[Part]:
        first = first_row = rows = size = 0
        for end, (group_rows, group_bytes) in enumerate(self.groups, 1):
            rows, size = rows + group_rows, size + group_bytes
            if rows >= PART_ROWS or end == len(wanted) or wanted[end] != wanted[first]:
                block = _RowGroups(self.file, range(first, end), size, self.digest)
                yield Part(self.file.path, block, 0, rows, first_row, ruled_out=not wanted[first])
                first, first_row, rows, size = end, first_row + rows, 0, 0


def _read_footers(
    files: Sequence[File], values: Sequence[Known], where: Filter | None
) -> SourceContents:
    """A file that `where` rules out is not opened, unless its rows or its columns are needed."""
    chosen = list(zip(files, values, strict=True))
    if where and not where.must_count:
        chosen = list(compress(chosen, where.may_match(values))) or chosen[:1]
    footers = REQUESTS.map(lambda each: each[0].fetch(partial(_read_footer, *each, where)), chosen)
    groups = [group for footer in footers for group in footer.known]
    wanted = iter(where.may_match(groups) if where else repeat(True))
    return SourceContents(
        {footer.file.path: footer.schema for footer in footers},
        [part for each in footers for part in each.parts(list(islice(wanted, len(each.groups))))],
        frozenset(name for footer in footers for name in footer.hidden),
    )


def _read_footer(file: File, values: Known, where: Filter | None, handle: pa.NativeFile) -> _Footer:
    stored = _footer_bytes(file, handle)
    reader = pq.ParquetFile(pa.BufferReader(stored))
    footer, notes = reader.metadata, reader.metadata.metadata or {}
    bounds = group_bounds(footer, reader.schema_arrow, where.columns) if where else []
    groups = map(footer.row_group, range(footer.num_row_groups))
    return _Footer(
        file,
        _with_categories(reader.schema_arrow, notes.get(b"ARROW:schema")).remove_metadata(),
        index_columns(notes),
        zlib.crc32(stored),
        [(group.num_rows, group.total_byte_size) for group in groups],
        [{**each, **values} for each in bounds],
    )


def _with_categories(schema: pa.Schema, written: bytes | None) -> pa.Schema:
    """Arrow reads integer categories back as plain integers. The writer's schema remembers."""
    if written is not None:
        for field in pa.ipc.read_schema(pa.py_buffer(base64.b64decode(written))):
            if pa.types.is_dictionary(field.type) and field.name in schema.names:
                schema = schema.set(schema.get_all_field_indices(field.name)[0], field)
    return schema
