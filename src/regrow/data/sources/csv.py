"""CSV files. One pass counts their rows, finds their types and notes where each block starts."""

from __future__ import annotations

import sys
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import pairwise

import pyarrow as pa

from regrow.data.digests import changed
from regrow.data.runner import Runner
from regrow.data.sources import csv_text
from regrow.data.sources.base import (
    PART_ROWS,
    ColumnRequest,
    Part,
    SourceContents,
    copy_name,
    window,
)
from regrow.data.sources.csv_parser import Parser, Types
from regrow.data.sources.csv_types import CellCounts, clean_categories
from regrow.data.sources.listing import REQUESTS, Listing
from regrow.data.spec import CsvOptions, Data
from regrow.errors import DataError
from regrow.progress import note_progress

SPAN_BYTES = 32 << 20


class CsvSource:
    """CSV files, whose headers are read at once."""

    in_driver = False

    def __init__(self, listing: Listing, data: Data, *, training: bool) -> None:
        options = CsvOptions.of(data)
        blanks = ("", data.missing) if isinstance(data.missing, str) else ("",)
        headers = REQUESTS.map(partial(csv_text.read_header, options=options), listing.files)
        self._listing = listing
        self._categorical = frozenset(data.categorical)
        # A row of empty cells has no label to train on, but it does get a prediction.
        self._parsers = [
            Parser(header, options.decimal, blanks, drop_empty_rows=training)
            for header in headers
            if header is not None
        ]

    def names(self) -> list[str]:
        stored = {name: None for parser in self._parsers for name in parser.header.names if name}
        return [*stored, *self._listing.keys]

    def scan(self, runner: Runner, needs: ColumnRequest) -> SourceContents:
        kept = needs.kept.intersection(*(parser.header.names for parser in self._parsers))
        categorical = self._categorical - needs.numbers - needs.verbatim
        parsers = [
            replace(parser, categorical=categorical, untidy=needs.text, kept=kept)
            for parser in self._parsers
        ]
        scans = _scan_files(parsers, runner, replace(needs, kept=needs.kept - kept))
        tallies: dict[str, CellCounts] = {}
        for scan in scans:
            for name, tally in scan.tallies.items():
                tallies[name] = tallies.get(name, CellCounts()) + tally
        copies = {
            name: pa.field(copy_name(name), tallies.pop(copy_name(name), CellCounts()).exact_type)
            for name in kept
        }
        types = {name: self._type(name, tally, needs) for name, tally in tallies.items()}
        types |= {copy.name: copy.type for copy in copies.values()}
        untidy = {
            name: partial(clean_categories, parser.blanks, parser.nulls(name))
            for parser in parsers[:1]
            for name in needs.text.intersection(types)
        }
        schemas, parts = {}, []
        for parser, scan in zip(parsers, scans, strict=True):
            fields = [(name, types.get(name, pa.null())) for name in parser.header.names if name]
            schemas[parser.path] = pa.schema(fields)
            parts += _parts(parser, types, scan.extents)
        return self._listing.with_folders(
            SourceContents(schemas, parts, copies=copies, untidy=untidy), needs
        )

    def _type(self, name: str, tally: CellCounts, needs: ColumnRequest) -> pa.DataType:
        if name in needs.text:
            return pa.string()
        if name in needs.numbers:
            tally.check(name, numeric=True)
        elif name in needs.verbatim:
            return pa.string() if tally.padded else tally.type
        elif name in self._categorical:
            return pa.int64() if tally.type == pa.int64() else pa.string()
        elif name not in needs.kept and name in needs:
            tally.check(name, numeric=False)
        return tally.type


@dataclass(frozen=True)
class _Extent:
    """A run of whole records."""

    offset: int
    length: int
    rows: int
    digest: int


@dataclass
class _Scan:
    """The rows, blocks and kinds of cells in a stretch of a file."""

    rows: int = 0
    extents: list[_Extent] = field(default_factory=list)
    tallies: dict[str, CellCounts] = field(default_factory=dict)

    def extend(self, below: _Scan) -> None:
        for name, tally in below.tallies.items():
            self.tallies[name] = self.tallies.get(name, CellCounts()) + tally.below(self.rows)
        self.extents += below.extents
        self.rows += below.rows


@dataclass(frozen=True)
class _Span:
    """The lines that follow the line breaks between two offsets. None stands for a file's end."""

    parser: Parser
    start: int | None = None
    stop: int | None = None


def _scan_files(parsers: Sequence[Parser], runner: Runner, needs: ColumnRequest) -> list[_Scan]:
    """Large files are cut at line breaks. One that is cut inside quotes is scanned again, whole."""
    scan = partial(_scan_span, needs=needs)
    spans = [(number, span) for number, parser in enumerate(parsers) for span in _spans(parser)]
    scans, miscut = [_Scan() for _ in parsers], []
    for (number, _), found in zip(spans, runner.map(scan, [s for _, s in spans]), strict=True):
        if found is not None:
            scans[number].extend(found)
        elif number not in miscut:
            miscut.append(number)
    again = runner.map(scan, [_Span(parsers[number]) for number in miscut]) if miscut else []
    for number, found in zip(miscut, again, strict=True):
        assert found is not None
        scans[number] = found
    return scans


def _spans(parser: Parser) -> list[_Span]:
    header = parser.header
    size = header.text.file.size if header.text.seekable else 0
    cuts = range(header.end + SPAN_BYTES, size, SPAN_BYTES)
    return [_Span(parser, start, stop) for start, stop in pairwise([None, *cuts, None])]


def _scan_span(span: _Span, needs: ColumnRequest) -> _Scan | None:
    try:
        return span.parser.header.text.fetch(partial(_read_span, span, needs))
    except DataError:
        if span.start is None and span.stop is None:
            raise
        return None


def _read_span(span: _Span, needs: ColumnRequest, handle: pa.NativeFile) -> _Scan:
    header = span.parser.header
    named = [name for name in dict.fromkeys(header.names) if name]
    columns = [name for name in named if name in needs] or named[:1]
    offset = header.end if span.start is None else csv_text.next_line(handle, span.start)
    length = sys.maxsize if span.stop is None else csv_text.next_line(handle, span.stop) - offset
    scan = _Scan(tallies=dict.fromkeys(columns, CellCounts()))
    for data in csv_text.blocks(header, header.text.open(handle, offset), length):
        rows, tallies = span.parser.tally(data, columns, needs.verbatim)
        scan.extend(_Scan(rows, [_Extent(offset, len(data), rows, zlib.crc32(data))], tallies))
        note_progress()
        offset += len(data)
    return scan


@dataclass(frozen=True)
class _Records:
    """A block of rows in a CSV file."""

    parser: Parser
    types: Types
    extents: Sequence[_Extent]

    def read(
        self, columns: Sequence[str], start: int, stop: int, size: int
    ) -> Iterator[pa.RecordBatch]:
        types = {name: self.types[name] for name in columns or list(self.types)[:1]}
        first = 0
        while start >= self.extents[first].rows:
            start, stop = start - self.extents[first].rows, stop - self.extents[first].rows
            first += 1

        def decode(handle: pa.NativeFile) -> Iterator[pa.RecordBatch]:
            stream = text.open(handle, self.extents[first].offset)
            for extent in self.extents[first:]:
                if zlib.crc32(data := stream.read(extent.length)) != extent.digest:
                    raise changed(self.parser.path)
                yield self.parser.typed(data, types)

        text = self.parser.header.text
        return text.file.stream(lambda handle: window(decode(handle), start, stop, size))


def _parts(parser: Parser, types: Types, extents: Sequence[_Extent]) -> list[Part]:
    """A file that must be read from its start is one part."""
    parts: list[Part] = []
    first = first_row = rows = 0
    for end, extent in enumerate(extents, 1):
        rows += extent.rows
        if end == len(extents) or (rows >= PART_ROWS and parser.header.text.seekable):
            records = _Records(parser, types, extents[first:end])
            parts.append(Part(parser.path, records, 0, rows, first_row))
            first, first_row, rows = end, first_row + rows, 0
    return parts
