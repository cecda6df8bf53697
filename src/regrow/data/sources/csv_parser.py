"""Parses runs of whole CSV records."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.csv

from regrow.data.sources.csv_text import SKIP_TITLE, Header
from regrow.data.sources.csv_types import FALSE, TRUE, Tally, clean, convert, tally_text
from regrow.errors import DataError

Types = Mapping[str, pa.DataType]


@dataclass(frozen=True)
class Parser:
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

    def tally(
        self, data: bytes, columns: Sequence[str], verbatim: Collection[str]
    ) -> tuple[int, dict[str, Tally]]:
        """The number of rows, and what each column holds."""
        try:
            return self._tally(data, {c: pa.string() if c in verbatim else None for c in columns})
        except pa.ArrowInvalid as error:
            data.decode()  # the cause, if it fails
            problem = re.sub(r"^CSV parse error: (Row #\d+: )?", "", str(error))
            raise DataError(
                f"{self.path} has a row that does not fit its header. {problem}\n"
                f"The file may be truncated, or a cell may need quotes. {SKIP_TITLE}"
            ) from None

    def _tally(self, data: bytes, types: Types) -> tuple[int, dict[str, Tally]]:
        batch = self._parse(data, types)
        tallies, others = {}, []
        for name, column in zip(types, batch.columns, strict=True):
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
                delimiter=self.header.delimiter,
                newlines_in_values=True,
                invalid_row_handler=_skip_spaces,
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
        delimiter = self.header.delimiter.encode()
        empty = delimiter * (len(self.header.names) - 1)
        found = data.startswith(empty) or b"\n" + empty in data or b"\r" + empty in data
        if not (self.drop_empty_rows and empty and found):
            return data
        quoted = rb'(?<![^%b\r\n])"[^"]*+(?:""[^"]*+)*+"' % re.escape(delimiter)
        return re.sub(rb"(%b)|(?<![^\r\n])%b(?![^\r\n])" % (quoted, re.escape(empty)), rb"\1", data)


def _skip_spaces(row: pyarrow.csv.InvalidRow) -> str:
    return "error" if row.text.strip() else "skip"
