"""JSON Lines: an object on each line. A key that a line lacks is null."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.json

from regrow.data.runner import Runner, SamplingRunner
from regrow.data.sources.base import ColumnRequest, SourceContents
from regrow.data.sources.formats import read_heads
from regrow.data.sources.listing import Listing
from regrow.data.sources.records import Parser, one_batch, scan_files
from regrow.data.spec import Data
from regrow.errors import DataError


class JsonSource:
    """JSON Lines files. They share one schema, since Spark leaves out the keys that are null."""

    in_driver = False

    def __init__(self, listing: Listing, data: Data) -> None:
        self._listing = listing
        self._starts, self._first_line = [], b""
        for text, start, head in read_heads(listing.files, data):
            self._starts.append((text, start))
            self._first_line = self._first_line or b"".join(head.lstrip().splitlines()[:1])

    def names(self) -> None:
        return None

    def scan(self, runner: Runner, needs: ColumnRequest) -> SourceContents:
        scans = scan_files([_Objects(text, start, needs) for text, start in self._starts], runner)
        if isinstance(runner, SamplingRunner):
            runner.estimate.has_all_columns = runner.estimate.rows is None
        schema = pa.schema([])
        for scan in scans:
            schema = scan.parser.merge(schema, scan.summary or pa.schema([]), 0)
        if needs.model and not needs.model.names and needs.only is None:
            self._check_order([name for name in schema.names if name in needs])
        schemas = {scan.parser.path: schema for scan in scans if schema.names}
        parts = [part for scan in scans if schemas for part in scan.parts(scan.parser, schema)]
        return self._listing.with_folders(SourceContents(schemas, parts), needs)

    def _check_order(self, names: Sequence[str]) -> None:
        """Columns come as their keys first appear, so a null that was left out moves its column."""
        if late := [name for name in names if name not in (_object(self._first_line) or ())]:
            raise DataError(
                f"The first JSON line has no {late[0]!r}, so the columns have no sure order, and "
                "the model takes them by position. List them in features."
            )


@dataclass(frozen=True)
class _Objects(Parser[pa.Schema]):
    """Parses the lines of one file. Columns that are not needed get the null type."""

    needs: ColumnRequest

    def survey(self, data: bytes, above: int) -> tuple[int, pa.Schema]:
        try:
            table = _read(data, None)
        except pa.ArrowInvalid:
            rows = self._loads(data, above)
            names = dict.fromkeys(name for row in rows for name in row)
            return len(rows), pa.schema((n, self._column(rows, n, None).type) for n in names)
        return len(table), pa.schema((f.name, self._type(f)) for f in table.schema)

    def merge(self, first: pa.Schema, second: pa.Schema, rows: int) -> pa.Schema:
        try:
            return pa.unify_schemas([first, second], promote_options="permissive")
        except (pa.ArrowInvalid, pa.ArrowTypeError) as error:
            raise DataError(
                f"A column mixes types in {self.path} ({error}). Give it one type, or ignore it."
            ) from None

    def decode(self, data: bytes, schema: pa.Schema) -> pa.RecordBatch:
        try:
            return one_batch(_read(data, schema))
        except pa.ArrowInvalid:
            rows = self._loads(data, 0)
            return pa.record_batch([self._column(rows, f.name, f.type) for f in schema], schema)

    def _type(self, field: pa.Field) -> pa.DataType:
        if field.name not in self.needs:
            return pa.null()
        # Arrow takes text for a time if it can. Other lines may not fit that, and `keep` is exact.
        return pa.string() if pa.types.is_timestamp(field.type) else field.type

    def _loads(self, data: bytes, above: int) -> list[dict[str, Any]]:
        """Python reads what Arrow does not: its own NaN, and mixed types in an ignored column."""
        rows: list[dict[str, Any]] = []
        for line in filter(bytes.strip, data.splitlines()):
            if (row := _object(line)) is None:
                raise DataError(
                    f"Row {above + len(rows) + 1} of {self.path} is not a JSON object on one line: "
                    f"{line.decode()[:60]!r}. The file may be truncated."
                )
            rows.append(row)
        return rows

    def _column(
        self, rows: Sequence[dict[str, Any]], name: str, kind: pa.DataType | None
    ) -> pa.Array:
        if name not in self.needs:
            return pa.nulls(len(rows))
        try:
            return pa.array([row.get(name) for row in rows], kind, from_pandas=True)
        except (pa.ArrowException, OverflowError) as error:
            raise DataError(
                f"Column {name!r} mixes types in {self.path} ({error}). "
                f"Give it one type, or pass ignore=[{name!r}]."
            ) from None


def _object(line: bytes) -> dict[str, Any] | None:
    try:
        value = json.loads(line.decode())
    except json.JSONDecodeError:
        return None
    return value if isinstance(value, dict) else None


def _read(data: bytes, schema: pa.Schema | None) -> pa.Table:
    return pyarrow.json.read_json(
        pa.BufferReader(data),
        pyarrow.json.ReadOptions(use_threads=False, block_size=len(data) + 1),
        pyarrow.json.ParseOptions(
            schema, unexpected_field_behavior="infer" if schema is None else "ignore"
        ),
    )
