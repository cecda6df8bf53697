"""An input's `where` and `derive`, matched to its columns."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import pyarrow as pa

from regrow.data.arrays import plain_type
from regrow.data.columns.schema import Columns
from regrow.data.selection.input_types import TrainedTypes, as_trained
from regrow.data.sources.memory import MATRIX
from regrow.data.spec import Data, derive_argument
from regrow.errors import ConfigError, DataError

if TYPE_CHECKING:
    from regrow.data.selection.sql import Expression

WHERE = "<where>"


@dataclass(frozen=True)
class Formulas:
    """Expressions by the name of their result, in order. The filter is the last, as `WHERE`."""

    expressions: Mapping[str, Expression] = field(default_factory=dict)

    @classmethod
    def bind(cls, data: Data, columns: Columns, trained: TrainedTypes) -> Formulas:
        if not (texts := _texts(data)):
            return cls()
        from regrow.data.selection.sql import Expression

        bound: dict[str, Expression] = {}
        for name, used in used_columns(data, columns.names).items():
            types = {c: plain_type(bound[c].type) if c in bound else columns.type(c) for c in used}
            named = {column.lower(): kind for column, kind in trained.get(name, {}).items()}
            own = {c: named[c.lower()] for c in used if c.lower() in named and c not in bound}
            loose, strict = (
                types | {c: as_trained(types[c], kind, strictly=way) for c, kind in own.items()}
                for way in (False, True)
            )
            try:
                bound[name] = Expression.bind(*texts[name], loose)
            except ConfigError:
                if strict == loose:
                    raise
                bound[name] = Expression.bind(*texts[name], strict)
        kind = bound[WHERE].type if WHERE in bound else pa.bool_()
        if not (pa.types.is_boolean(kind) or pa.types.is_integer(kind)):
            raise ConfigError(f"where must be true or false for a row, and gives {kind}.")
        return cls(bound)

    @property
    def fields(self) -> list[pa.Field]:
        """The derived columns."""
        return [pa.field(name, e.type) for name, e in self.expressions.items() if name != WHERE]

    def check_constants(self) -> None:
        for expression in self.expressions.values():
            expression.check_constants()

    def stored(self, names: Iterable[str]) -> list[str]:
        """The stored columns that it takes to give these."""
        return [name for name in self._needed(names) if name not in self.expressions]

    def evaluate(
        self, names: Iterable[str], stored: Mapping[str, pa.Array], rows: int
    ) -> dict[str, pa.Array]:
        """The stored columns, and those that it takes to give these."""
        columns, needed = dict(stored), self._needed(names)
        while left := {
            n: e for n, e in self.expressions.items() if n in needed and n not in columns
        }:
            from regrow.data.selection.sql import evaluate_all

            ready = {
                name: each for name, each in left.items() if left.keys().isdisjoint(each.types)
            }
            columns.update(zip(ready, evaluate_all([*ready.values()], columns, rows), strict=True))
        return columns

    def _needed(self, names: Iterable[str]) -> dict[str, None]:
        needed = dict.fromkeys(names)
        for name in reversed(list(self.expressions)):
            if name in needed:
                needed |= dict.fromkeys(self.expressions[name].types)
        return needed


def mentioned(data: Data) -> set[str]:
    """Every word in the expressions that may name a column. It checks what needs no columns."""
    if not (texts := _texts(data)):
        return set()
    from regrow.data.selection import sql

    return {word for each in texts.values() for word in sql.words(sql.parse(*each))}


def used_columns(data: Data, stored: Collection[str]) -> dict[str, list[str]]:
    """The columns that each expression reads: stored ones, and those derived before it."""
    if not (texts := _texts(data)):
        return {}
    from regrow.data.selection import sql

    if MATRIX in stored:
        raise DataError(
            "where and derive need named columns, and a matrix has none. Give a table, or index "
            "the matrix yourself."
        )
    names, used = dict.fromkeys(stored), {}
    for name, (what, text) in texts.items():
        if name in names:
            raise DataError(f"The data has a column {name!r} already. Derive it under a new name.")
        used[name] = sql.column_names(what, text, names)
        names[name] = None
    return used


def _texts(data: Data) -> dict[str, tuple[str, str]]:
    texts = {name: (derive_argument(name), text) for name, text in (data.derive or {}).items()}
    return texts if data.where is None else texts | {WHERE: ("where", data.where)}
