"""CSV files. One pass counts their rows, finds their types and notes where each block starts."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import pyarrow as pa
import pyarrow.csv

from regrow.data.runner import Runner
from regrow.data.sources import csv_text
from regrow.data.sources.base import PART_ROWS, Contents, Expected, Part, window
from regrow.data.sources.csv_text import SKIP_TITLE, Header
from regrow.data.sources.csv_types import FALSE, NULLS, TRUE, Tally, clean, convert, tally_text
from regrow.data.sources.listing import REQUESTS, Listing
from regrow.data.sources.memory import Wanted
from regrow.data.spec import CsvOptions, Data
from regrow.errors import DataError

Types = Mapping[str, pa.DataType]


class CsvSource:
    in_driver = False

    def __init__(self, listing: Listing, data: Data, wanted: Wanted, *, training: bool) -> None:
        options = CsvOptions.of(data)
        nulls = (*NULLS, data.missing) if isinstance(data.missing, str) else NULLS
        headers = REQUESTS.map(partial(csv_text.read_header, options=options), listing.files)
        self._listing = listing
        self._wanted = wanted
        self._categorical = set(data.categorical)
        # A row of empty cells has no label to train on, but it does get a prediction.
        self._parsers = [
            _Parser(header, options.decimal, nulls, drop_empty_rows=training)
            for header in headers
            if header is not None
        ]

    def scan(self, runner: Runner, expected: Expected) -> Contents:
        scans = runner.map(partial(_scan, wanted=self._wanted), self._parsers)
        tallies: dict[str, Tally] = {}
        for _, found in scans:
            for name, tally in found.items():
                tallies[name] = tallies.get(name, Tally()) + tally
        types = {name: self._type(name, tally, expected) for name, tally in tallies.items()}
        schemas, parts = {}, []
        for parser, (extents, _) in zip(self._parsers, scans, strict=True):
            fields = [(name, types.get(name, pa.null())) for name in parser.header.names if name]
            schemas[parser.path] = pa.schema(fields)
            parts += _parts(parser, types, extents)
        return self._listing.with_folders(Contents(schemas, parts), expected)

    def _type(self, name: str, tally: Tally, expected: Expected) -> pa.DataType:
        if name in expected.text or (name in self._categorical and tally.type != pa.int64()):
            return pa.string()
        if name not in expected.unchecked:
            tally.check(name, numeric=name in expected.numbers)
        return tally.type


@dataclass(frozen=True)
class _Extent:
    """A run of whole records."""

    offset: int
    length: int
    rows: int


@dataclass(frozen=True)
class _Parser:
    header: Header
    decimal: str
    nulls: tuple[str, ...]
    drop_empty_rows: bool

    @property
    def path(self) -> str:
        return self.header.text.file.path

    def typed(self, data: bytes, types: Types) -> pa.RecordBatch:
        try:
            batch = self._parse(data, types)
        except pa.ArrowInvalid:  # a padded "NA", for one
            batch = self._parse(data, dict.fromkeys(types, pa.string()))
        columns = [
            convert(clean(column, self.nulls), kind, self.decimal)
            if column.type == pa.string()
            else column
            for column, kind in zip(batch.columns, types.values(), strict=True)
        ]
        return pa.record_batch(columns, list(types))

    def tally(self, data: bytes, columns: Sequence[str]) -> tuple[int, dict[str, Tally]]:
        batch = self._parse(data, dict.fromkeys(columns))
        tallies, others = {}, []
        for name, column in zip(columns, batch.columns, strict=True):
            if column.type in (pa.null(), pa.int64(), pa.float64()):
                filled = len(column) - column.null_count
                tallies[name] = Tally(filled, filled * (column.type == pa.int64()), filled)
            else:
                others.append(name)
        if any(batch.schema.field(name).type != pa.string() for name in others):
            batch = self._parse(data, dict.fromkeys(others, pa.string()))
        for name in others:
            tallies[name] = tally_text(clean(batch[name], self.nulls), self.decimal, self.path)
        return len(batch), tallies

    def _parse(self, data: bytes, types: Types) -> pa.RecordBatch:
        """A type of None is inferred."""
        names = [name or f"<unnamed {i}>" for i, name in enumerate(self.header.names)]
        data = self._without_empty_rows(data) + b"\n"
        table = pyarrow.csv.read_csv(
            pa.py_buffer(data),
            pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=len(data)),
            pyarrow.csv.ParseOptions(
                self.header.delimiter, newlines_in_values=True, invalid_row_handler=_skip_spaces
            ),
            pyarrow.csv.ConvertOptions(
                include_columns=list(types),
                column_types={name: kind for name, kind in types.items() if kind is not None},
                null_values=self.nulls,
                true_values=TRUE,
                false_values=FALSE,
                decimal_point=self.decimal,
            ),
        )
        return pa.record_batch([c.combine_chunks() for c in table.columns], schema=table.schema)

    def _without_empty_rows(self, data: bytes) -> bytes:
        empty = self.header.delimiter.encode() * (len(self.header.names) - 1)
        if not (self.drop_empty_rows and empty and empty in data):
            return data
        return re.sub(rb"(?<![^\r\n])%b(?![^\r\n])" % re.escape(empty), b"", data)


def _skip_spaces(row: pyarrow.csv.InvalidRow) -> str:
    return "error" if row.text.strip() else "skip"


def _scan(parser: _Parser, wanted: Wanted) -> tuple[list[_Extent], dict[str, Tally]]:
    header = parser.header
    columns = [name for name in dict.fromkeys(header.names) if name and wanted(name)]

    def read(handle: pa.NativeFile) -> tuple[list[_Extent], dict[str, Tally]]:
        extents, totals = [], dict.fromkeys(columns, Tally())
        offset, above = header.end, 0
        for data in csv_text.blocks(header, header.text.open(handle, offset)):
            rows, tallies = _tally(parser, data, columns or header.names[-1:])
            totals = {name: totals[name] + tallies[name].below(above) for name in columns}
            extents.append(_Extent(offset, len(data), rows))
            offset, above = offset + len(data), above + rows
        return extents, totals

    return header.text.fetch(read)


def _tally(parser: _Parser, data: bytes, columns: Sequence[str]) -> tuple[int, dict[str, Tally]]:
    try:
        return parser.tally(data, columns)
    except pa.ArrowInvalid as error:
        data.decode()  # the cause, if it fails
        problem = re.sub(r"^CSV parse error: (Row #\d+: )?", "", str(error))
        raise DataError(
            f"{parser.path} has a row that does not fit its header. {problem}\n"
            f"The file may be truncated, or a cell may need quotes. {SKIP_TITLE}"
        ) from None


@dataclass(frozen=True)
class _Records:
    parser: _Parser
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
                yield self.parser.typed(stream.read(extent.length), types)

        text = self.parser.header.text
        return text.file.stream(lambda handle: window(decode(handle), start, stop, size))


def _parts(parser: _Parser, types: Types, extents: Sequence[_Extent]) -> list[Part]:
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
