"""Checks a selection on the driver, as far as it can be checked before any worker starts."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import pyarrow as pa

from regrow.data.columns.schema import Columns, require_column
from regrow.data.runner import LocalRunner
from regrow.data.selection.formulas import Formulas, mentioned, used_columns
from regrow.data.selection.input_types import TrainedTypes
from regrow.data.selection.selector import Selector
from regrow.data.selection.shares import Share
from regrow.data.sources.base import ColumnRequest, Source
from regrow.data.sources.memory import is_instance
from regrow.data.spec import Data


class _NeedsPass(Exception):
    """The source cannot tell its types without reading its rows."""


class _NoRunner:
    """Stands in for the workers that there are not yet."""

    workers = 1

    def map(self, fn: Callable[[Any], Any], items: Sequence[Any], /) -> list[Any]:
        raise _NeedsPass

    spread = map


def check_selection(
    data: Data,
    source: Source,
    shares: Sequence[Share],
    arrays: Mapping[str, pa.Array],
    trained: TrainedTypes,
) -> None:
    """Text files tell their columns' names now, and their types only after a pass."""
    keys = Selector(Formulas(), shares).keys
    inputs = frozenset(name.lower() for name in (*mentioned(data), *keys))
    if schemas := _schemas(source, ColumnRequest(only=frozenset(), inputs=inputs)):
        formulas = Formulas.bind(data, columns := Columns(schemas), trained)
        formulas.check_constants()
        Selector(formulas, shares).check_keys(columns, arrays)
    elif names := source.names():
        known = [*names, *used_columns(data, names)]
        for name in set(keys).difference(arrays):
            require_column(name, known, "to split or sample by")


def _schemas(source: Any, needs: ColumnRequest) -> Mapping[str, pa.Schema]:
    if is_instance(source, "regrow.data.sources.objects", "ObjectSource"):
        first = replace(source, references=source.references[:1])
        schemas = first.scan(LocalRunner(), needs).schemas
        # A column that is empty in this block has its type in another.
        types = (f.type for each in schemas.values() for f in each if f.name in needs)
        return {} if pa.null() in types else schemas
    try:
        return dict(source.scan(_NoRunner(), needs).schemas)
    except _NeedsPass:
        return {}
