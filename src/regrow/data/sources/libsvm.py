"""LIBSVM text, as XGBoost takes it: indices count from 0, and an absent entry is missing."""

from __future__ import annotations

import io
import re
from dataclasses import dataclass, replace
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from regrow.data.arrays import sparse_table
from regrow.data.runner import Runner, SamplingRunner
from regrow.data.sources.base import ColumnRequest, SourceContents
from regrow.data.sources.formats import read_heads
from regrow.data.sources.listing import Listing
from regrow.data.sources.records import Parser, scan_files
from regrow.data.spec import Data
from regrow.errors import DataError

# How a row starts: label[:weight] [qid:id]. scikit-learn's reader takes no weight, and the time
# that it needs for query ids grows with the square of the rows.
_ROLES = re.compile(rb"(?m)^[^\S\n]*([^\s#:]+)(?::([^\s#]+))?(?:[^\S\n]+qid:([^\s#]+))?")
_ENTRIES = pa.large_list(pa.struct({"index": pa.int32(), "value": pa.float32()}))
_TYPES = {"label": pa.float64(), "weight": pa.float64(), "qid": pa.int64()}


class LibsvmSource:
    """LIBSVM files, with the columns `label` and `features`, and perhaps `weight` and `qid`."""

    in_driver = False

    def __init__(self, listing: Listing, data: Data) -> None:
        _require_reader()
        self._listing = listing
        self._parsers, given = [], {"label"}
        for text, start, head in read_heads(listing.files, data):
            self._parsers.append(_Rows(text, start))
            if first := _ROLES.search(head.replace(b"\r", b"\n")):
                given |= {name for name, cell in zip(_TYPES, first.groups(), strict=True) if cell}
        self._roles = [name for name in _TYPES if name in given]

    def with_roles(self, data: Data) -> Data:
        """Return the data with the files' own roles, where it names no others."""
        roles: dict[str, Any] = {role: role for role in self._roles if getattr(data, role) is None}
        return replace(data, **roles)

    def names(self) -> list[str]:
        return [*self._roles, "features", *self._listing.keys]

    def scan(self, runner: Runner, needs: ColumnRequest) -> SourceContents:
        scans = scan_files(self._parsers, runner)
        if isinstance(runner, SamplingRunner):
            runner.estimate.has_all_columns = runner.estimate.rows is None
        found = [(scan.parser.path, scan.summary) for scan in scans if scan.summary]
        for path, summary in found:
            if late := summary.roles.difference(self._roles):
                raise DataError(f"Row 1 of {path} has no {min(late)}, though other rows have one.")
        # A file says nothing of the columns after its last entry, so it is as wide as the model.
        width = max(needs.model.width if needs.model else 1, 1, *(s.width for _, s in found))
        values = sum(s.entries for _, s in found) // max(sum(scan.rows for scan in scans), 1) + 1
        features = pa.field("features", _ENTRIES, metadata={"sparse": f"{width} {values}"})
        schema = pa.schema([*((name, _TYPES[name]) for name in self._roles), features])
        contents = SourceContents(
            {scan.parser.path: schema for scan in scans},
            [part for scan in scans for part in scan.parts(scan.parser, schema)],
            hidden=frozenset((*self._roles, *self._listing.keys)),
        )
        return self._listing.with_folders(contents, needs)


class _Summary(NamedTuple):
    """The extent of some rows, and the roles that any of them has."""

    width: int
    entries: int
    roles: frozenset[str]


@dataclass(frozen=True)
class _Rows(Parser[_Summary]):
    """Parses the lines of one file."""

    library_bytes = 64 << 20  # scikit-learn

    def survey(self, data: bytes, above: int) -> tuple[int, _Summary]:
        _require_reader()
        try:
            batch, width = _parse(data)
        except (ValueError, OverflowError):
            raise self._bad_row(data, above) from None
        roles = frozenset(name for name in _TYPES if batch[name].null_count < len(batch))
        return len(batch), _Summary(width, len(batch["features"].values), roles)

    def merge(self, first: _Summary, second: _Summary, rows: int) -> _Summary:
        width = max(first.width, second.width)
        return _Summary(width, first.entries + second.entries, first.roles | second.roles)

    def decode(self, data: bytes, schema: pa.Schema) -> pa.RecordBatch:
        return _parse(data)[0].select(schema.names)

    def _bad_row(self, data: bytes, above: int) -> DataError:
        """The reader does not say where it failed, so halve the lines until one is left."""
        lines = data.splitlines(keepends=True)
        while len(lines) > 1:
            first, second = lines[: len(lines) // 2], lines[len(lines) // 2 :]
            try:
                above, lines = above + len(_parse(b"".join(first))[0]), second
            except (ValueError, OverflowError):
                lines = first
        return DataError(
            f"Row {above + 1} of {self.path} is not LIBSVM: "
            f"{lines[0].strip()[:60].decode(errors='replace')!r}. A row has one label, and then "
            "index:value pairs in ascending order of index."
        )


def _require_reader() -> None:
    if find_spec("sklearn") is None:
        raise DataError(
            "LIBSVM files need scikit-learn on every node: pip install 'regrow[libsvm]'"
        )


def _parse(data: bytes) -> tuple[pa.RecordBatch, int]:
    """The rows, and their width."""
    from sklearn.datasets import load_svmlight_file

    data = data.replace(b"\r", b"\n")
    rows = io.BytesIO(_ROLES.sub(rb"\1", data))
    matrix, labels = load_svmlight_file(rows, dtype=np.float32, zero_based=True)
    roles = _ROLES.findall(data)
    columns = {
        "label": labels,
        "weight": pa.array([float(w) if w else None for _, w, _ in roles], _TYPES["weight"]),
        "qid": pa.array([int(qid) if qid else None for _, _, qid in roles], _TYPES["qid"]),
        "features": sparse_table(matrix, "")[0].combine_chunks().cast(_ENTRIES),
    }
    return pa.record_batch(columns), matrix.shape[1]
