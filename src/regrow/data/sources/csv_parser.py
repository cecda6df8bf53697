"""Parses runs of whole CSV records."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.csv

from regrow.data.sources.base import copy_name
from regrow.data.sources.csv_text import SKIP_TITLE, Header
from regrow.data.sources.csv_types import (
    FALSE,
    NULLS,
    TRUE,
    CellCounts,
    as_written,
    clean,
    convert,
    tally_exact,
    tally_text,
)
from regrow.errors import DataError

Types = Mapping[str, pa.DataType]


@dataclass(frozen=True)
class Parser:
    """Parses the records of one CSV file."""

    header: Header
    decimal: str
    blanks: tuple[str, ...]  # the cells that are missing in any column
    drop_empty_rows: bool
    categorical: frozenset[str] = frozenset()  # where NA and the like are categories
    untidy: frozenset[str] = frozenset()  # cleaned later, when the categories are known
    kept: frozenset[str] = frozenset()  # read also as a faithful copy

    @property
    def path(self) -> str:
        return self.header.text.file.path

    def nulls(self, name: str) -> tuple[str, ...]:
        return self.blanks if name in self.categorical else (*NULLS, *self.blanks)

    def typed(self, data: bytes, types: Types) -> pa.RecordBatch:
        copies = self._copies(data)
        columns = {name: cells.cast(types[name]) for name, cells in copies.items() if name in types}
        if others := {name: kind for name, kind in types.items() if name not in copies}:
            columns |= self._converted(data, others)
        return pa.record_batch(columns)

    def _copies(self, data: bytes) -> dict[str, pa.Array]:
        if not self.kept:
            return {}
        batch = self._parse(data, dict.fromkeys(self.kept, pa.string()))
        return {copy_name(name): as_written(batch[name]) for name in self.kept}

    def _converted(self, data: bytes, types: Types) -> dict[str, pa.Array]:
        try:
            batch = self._parse(data, types)
        except pa.ArrowInvalid:  # a padded "NA", for one
            batch = self._parse(data, dict.fromkeys(types, pa.string()))
        return {
            name: convert(clean(column, self.nulls(name)), kind, self.decimal)
            if column.type == pa.string() and name not in self.untidy
            else column
            for column, (name, kind) in zip(batch.columns, types.items(), strict=True)
        }

    def tally(
        self, data: bytes, columns: Sequence[str], verbatim: Collection[str]
    ) -> tuple[int, dict[str, CellCounts]]:
        """The number of rows, and what each column holds."""
        text = self.categorical.union(verbatim)
        try:
            return self._tally(data, {c: pa.string() if c in text else None for c in columns})
        except pa.ArrowInvalid as error:
            data.decode()  # the cause, if it fails
            problem = re.sub(r"^CSV parse error: (Row #\d+: )?", "", str(error))
            raise DataError(
                f"{self.path} has a row that does not fit its header. {problem}\n"
                f"The file may be truncated, or a cell may need quotes. {SKIP_TITLE}"
            ) from None

    def _tally(self, data: bytes, types: Types) -> tuple[int, dict[str, CellCounts]]:
        batch = self._parse(data, types)
        tallies, others = {}, []
        for name, column in zip(types, batch.columns, strict=True):
            if column.type in (pa.null(), pa.int64(), pa.float64()):
                filled = len(column) - column.null_count
                tallies[name] = CellCounts(filled, filled * (column.type == pa.int64()), filled)
            else:
                others.append(name)
        if any(batch.schema.field(name).type != pa.string() for name in others):
            batch = self._parse(data, dict.fromkeys(others, pa.string()))
        for name in others:
            cells = clean(batch[name], self.nulls(name))
            tallies[name] = tally_text(cells, self.decimal, self.path)
        tallies |= {name: tally_exact(cells) for name, cells in self._copies(data).items()}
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
                null_values=(*NULLS, *self.blanks),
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
