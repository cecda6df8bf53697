"""An input's rows and columns: its source's, with the arrays beside it, after its selection."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from regrow.data.arrays import cast_column
from regrow.data.columns.recipe import needed
from regrow.data.columns.schema import Columns, is_vector
from regrow.data.opening import Opened
from regrow.data.runner import LocalRunner, Runner
from regrow.data.selection.blocks import selected_parts
from regrow.data.selection.counting import find_masks
from regrow.data.selection.formulas import Formulas, mentioned
from regrow.data.selection.input_types import TEXT
from regrow.data.selection.mask import Mask
from regrow.data.selection.selector import Selector
from regrow.data.sources.base import ColumnRequest, Part, SourceContents
from regrow.data.sources.memory import CHUNKS
from regrow.data.spec import Data, KeptValues, selects
from regrow.errors import DataError


def read_contents(
    opened: Opened, runner: Runner, needs: ColumnRequest
) -> tuple[SourceContents, dict[str, pa.Array]]:
    """The contents, and the arrays that their parts carry, each with a value for a row."""
    stored = opened.source.scan(runner, _with_inputs(opened, needs))
    columns, parts = Columns(stored.schemas), [part for part in stored.parts if part.rows]
    arrays = _by_row(opened, columns, parts)
    late = {"<label>": arrays["<label>"]} if _has_kept_labels(opened) else {}
    parts = _beside(parts, {name: array for name, array in arrays.items() if name not in late})
    if not selects(opened.data):
        return replace(stored, parts=parts), arrays
    selector = Selector(Formulas.bind(_deciding(opened), columns, {}), opened.shares, stored.untidy)
    selector.check_keys(columns, arrays)
    runner = LocalRunner(pa.cpu_count()) if opened.source.in_driver else runner
    formulas = Formulas.bind(replace(opened.data, where=None), columns, opened.trained_types)
    masks = _masks(opened, selector, parts, runner)
    parts = selected_parts(replace(selector, formulas=formulas), parts, masks)
    derived = formulas.fields
    schemas = {place: pa.schema([*schema, *derived]) for place, schema in stored.schemas.items()}
    return replace(stored, schemas=schemas, parts=_beside(parts, late)), arrays


def _deciding(opened: Opened) -> Data:
    """What chooses the rows. They are the same for any model, so its types have no part in it."""
    data = opened.data
    if not opened.trained_types:
        return data
    keys = [name for share in opened.shares for name in (share.by, share.label) if name]
    words = {word.lower() for word in mentioned(Data(None, where=data.where))}
    derive = data.derive or {}
    wanted = [*keys, *opened.roles.get("qid", ()), *(n for n in derive if n.lower() in words)]
    return replace(data, derive=needed(derive, wanted))


def _has_kept_labels(opened: Opened) -> bool:
    return "label" in opened.roles and isinstance(opened.data.label, KeptValues)


def _with_inputs(opened: Opened, needs: ColumnRequest) -> ColumnRequest:
    """Ask also for the columns that expressions and shares read."""
    labels = [share.label for share in opened.shares if share.label]
    typed = replace(needs, kept=frozenset())  # a column that is only kept may be read as a copy
    keys = {share.by for share in opened.shares if share.by and share.by not in typed}
    inputs = frozenset(name.lower() for name in (*mentioned(opened.data), *labels))
    if isinstance(label := opened.data.label, KeptValues) and label.column:
        # A filter or sample must see the classes as it did when they were numbered.
        needs = replace(needs, classes=frozenset([label.column]))
    # A CSV reader would take 01 for a number.
    trained = (pair for types in opened.trained_types.values() for pair in types.items())
    needs = replace(needs, text=needs.text | {name for name, kind in trained if kind == TEXT})
    return replace(needs, inputs=inputs, verbatim=needs.verbatim | keys)


def _masks(
    opened: Opened, selector: Selector, parts: Sequence[Part], runner: Runner
) -> Sequence[Mask | None]:
    if not selector.filters:
        return [Mask.of(part.first_row + part.start, np.ones(part.rows, bool)) for part in parts]
    [qid] = opened.roles.get("qid", [None])
    may_cut = any(share.by != qid for share in selector.shares)
    return find_masks(selector, parts, runner, qid if may_cut else None)


def _beside(parts: list[Part], arrays: Mapping[str, pa.Array]) -> list[Part]:
    if not arrays:
        return parts
    starts = np.cumsum([0, *(part.rows for part in parts)])
    for name, array in arrays.items():
        if len(array) != starts[-1]:
            raise DataError(
                f"{name[1 : name.index('>')]} has {len(array):,} values, "
                f"but the data has {starts[-1]:,} rows."
                + (f" {CHUNKS}." if is_vector(array.type) else "")
            )
    table = pa.record_batch(dict(arrays))
    return [
        replace(part, beside=table.slice(start, part.rows))
        for part, start in zip(parts, starts, strict=False)
    ]


def _by_row(opened: Opened, columns: Columns, parts: Sequence[Part]) -> dict[str, pa.Array]:
    arrays, rows = dict(opened.arrays), sum(part.rows for part in parts)
    if "<base_margin>" in arrays:
        arrays["<base_margin>"] = _row_margins(arrays["<base_margin>"], rows)
    if "<weight>" in arrays and "qid" in opened.roles and len(arrays["<weight>"]) != rows:
        [name] = opened.roles["qid"]
        if (ids := arrays.get(name)) is None:
            columns.require(name, "a stored qid, which a weight for each query needs")
            batches = (batch for part in parts for batch in part.read([name], part.rows))
            ids = pa.concat_arrays([cast_column(b, name, columns.type(name)) for b in batches])
        arrays["<weight>"] = _row_weights(arrays["<weight>"], ids, rows)
    return arrays


def _row_weights(weights: pa.Array, ids: pa.Array, rows: int) -> pa.Array:
    """XGBoost takes one weight for each query group, in the order in which they appear."""
    groups = ids.dictionary_encode()
    if len(groups.dictionary) != len(weights):
        raise DataError(
            f"weight has {len(weights):,} values, but the data has "
            f"{len(groups.dictionary):,} query groups and {rows:,} rows."
        )
    return weights.take(groups.indices)


def _row_margins(array: pa.Array, rows: int) -> pa.Array:
    """XGBoost takes the margins of several outputs flat too, one row after another."""
    if not 0 < rows < len(array) or len(array) % rows:
        return array
    if is_vector(array.type):
        if array.type.list_size > 1:
            return array
        array = array.flatten()
    return pa.FixedSizeListArray.from_arrays(array, len(array) // rows)
