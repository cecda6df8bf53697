"""CSV files. One pass counts their rows and finds their types."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TypeVar

import pyarrow as pa

from regrow.data.arrays import is_text
from regrow.data.runner import Runner
from regrow.data.sources.base import ColumnRequest, SourceContents, copy_name
from regrow.data.sources.csv_parser import CsvParser, DialectError, Tallies, read_header
from regrow.data.sources.csv_types import CellCounts, clean_categories, count_words
from regrow.data.sources.formats import read_heads
from regrow.data.sources.listing import Listing
from regrow.data.sources.records import scan_files
from regrow.data.spec import CsvOptions, Data
from regrow.errors import DataError

T = TypeVar("T")


class CsvSource:
    """CSV files, whose headers are read at once."""

    in_driver = False

    def __init__(self, listing: Listing, data: Data, *, training: bool) -> None:
        self._listing = listing
        self._options = CsvOptions.of(data)
        self._categorical = frozenset(data.categorical)
        blanks = ("", data.missing) if isinstance(data.missing, str) else ("",)

        def headers() -> list[CsvParser]:
            read = partial(read_header, options=self._options, blanks=blanks, training=training)
            return [parser for head in read_heads(listing.files, data) if (parser := read(*head))]

        self._parsers = self._in_either_dialect(headers)
        for parser in self._parsers:
            self._check_not_data(parser, texts=0)

    def names(self) -> list[str]:
        stored = {name: None for parser in self._parsers for name in parser.names if name}
        return [*stored, *self._listing.keys]

    def scan(self, runner: Runner, needs: ColumnRequest) -> SourceContents:
        if (model := needs.model) and not model.names:
            named = {*(needs.only or ()), *needs.ignored, *needs.kept, *needs.inputs}
            named.update(model.unmatched)
            texts = sum(is_text(found.type) for found in model.categories.values())
            for parser in self._parsers:
                if named.isdisjoint(parser.names):
                    self._check_not_data(parser, texts)
        kept = needs.kept.intersection(*(parser.names for parser in self._parsers))
        scans = self._in_either_dialect(
            lambda: scan_files([self._surveyor(p, needs, kept) for p in self._parsers], runner)
        )
        tallies: Tallies = {}
        for scan in scans:
            tallies = scan.parser.merge(tallies, scan.summary or {}, 0)
        copies = {
            name: pa.field(copy_name(name), tallies.pop(copy_name(name), CellCounts()).exact_type)
            for name in kept
        }
        types = {name: self._type(name, tally, needs) for name, tally in tallies.items()}
        classes = {name for name in needs.classes if types.get(name) == pa.string()}
        stored = pa.schema([*types.items(), *copies.values()])
        schemas, parts, untidy = {}, [], {}
        for header, scan in zip(self._parsers, scans, strict=True):
            parser = self._surveyor(header, needs, kept)
            parser = replace(parser, categorical=parser.categorical | classes)
            schemas[parser.path] = pa.schema(
                (n, types.get(n, pa.null())) for n in parser.names if n
            )
            parts += scan.parts(parser, stored)
            for name in needs.text.intersection(types):
                untidy[name] = partial(clean_categories, parser.blanks, parser.nulls(name))
        meant = self._categorical | needs.text | needs.verbatim | needs.kept
        problems = {n: t.problem(n, numeric=False) for n, t in tallies.items() if n not in meant}
        refusals = {name: problem for name, problem in problems.items() if problem}
        contents = SourceContents(schemas, parts, copies=copies, untidy=untidy, refusals=refusals)
        return self._listing.with_folders(contents, needs)

    def _in_either_dialect(self, read: Callable[[], T]) -> T:
        """Files that do not parse as standard CSV are tried as Spark's, with \\" for a quote."""
        try:
            return read()
        except DialectError:
            if self._options.escape is None:
                self._options = replace(self._options, escape="\\")
                with suppress(DialectError):
                    return read()
            raise

    def _surveyor(self, parser: CsvParser, needs: ColumnRequest, kept: frozenset[str]) -> CsvParser:
        named = [name for name in dict.fromkeys(parser.names) if name]
        wanted = replace(needs, kept=needs.kept - kept)
        categorical = self._categorical - needs.numbers - needs.verbatim
        return replace(
            parser,
            escape=self._options.escape or '"',
            surveyed=tuple([name for name in named if name in wanted] or named[:1]),
            verbatim=categorical | needs.verbatim | needs.classes,
            categorical=categorical,
            untidy=needs.text,
            kept=kept,
        )

    def _type(self, name: str, tally: CellCounts, needs: ColumnRequest) -> pa.DataType:
        if name in needs.text:
            return pa.string()
        if name in needs.numbers:
            if problem := tally.problem(name, numeric=True):
                raise DataError(problem)
        elif name in needs.verbatim or (name in needs.classes and tally.kinds["padded"]):
            return pa.string() if tally.kinds["padded"] else tally.type
        elif name in self._categorical:
            return pa.int64() if tally.type == pa.int64() else pa.string()
        return tally.type

    def _check_not_data(self, parser: CsvParser, texts: int) -> None:
        """A header has more words than a row of data, which has one for each of `texts` columns."""
        start = ",".join(parser.names).strip(",")
        from_pandas = start == ",".join(map(str, range(start.count(",") + 1)))
        cells = parser.names if texts else " ".join(parser.names).split()
        words = count_words(cells, parser.decimal, parser.blanks)
        if words <= texts and not from_pandas and not self._options.names:
            raise DataError(
                f"{parser.path} starts with {start[:60]!r}, which looks like data and not a "
                "header. Name the columns with csv={'names': [...]}, and add 'skip_rows': 1 if "
                "that line is a header."
            )
