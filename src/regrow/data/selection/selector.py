"""What an input selects, as a function of a batch of stored rows."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa

from regrow.data.arrays import column_of, plain_type
from regrow.data.columns.schema import Columns
from regrow.data.selection.formulas import WHERE, Formulas
from regrow.data.selection.hashing import is_key, key_codes, uniform
from regrow.data.selection.shares import Share
from regrow.data.sources.base import Tidy
from regrow.errors import DataError

SAMPLE_WEIGHT = "<sample weight>"
"""The column that makes up for a sample by label: 1 over the share of the row's label."""


@dataclass(frozen=True)
class Selector:
    """Tells the rows that are kept, and makes their new columns. Its shares name columns."""

    formulas: Formulas
    shares: Sequence[Share]
    untidy: Mapping[str, Tidy] = field(default_factory=dict)

    @property
    def filters(self) -> bool:
        return bool(self.shares) or WHERE in self.formulas.expressions

    @property
    def labelled(self) -> list[Share]:
        return [share for share in self.shares if share.by_label]

    @property
    def keys(self) -> list[str]:
        """The columns that the shares read."""
        return [name for share in self.shares for name in (share.by, share.label) if name]

    def check_keys(self, columns: Columns, arrays: Mapping[str, pa.Array]) -> None:
        made = {f.name: f.type for f in self.formulas.fields}
        made |= {name: array.type for name, array in arrays.items()}
        for name in self.keys:
            if name not in made:
                columns.require(name, "to split or sample by")
            kind = plain_type(made[name]) if name in made else columns.type(name)
            if not is_key(kind):
                raise DataError(
                    f"Cannot split or sample by {name!r}, which holds {kind}. "
                    "A key is a number, text, a date or a timestamp."
                )

    def stored(self, columns: Sequence[str]) -> list[str]:
        """The stored columns that it takes to give these."""
        return self.formulas.stored(self._without_weight(columns))

    def passing(self, batch: pa.RecordBatch) -> np.ndarray:
        """For each row, whether it passes `where`."""
        if WHERE not in self.formulas.expressions:
            return np.ones(len(batch), bool)
        truth = self.evaluate(batch, [WHERE])[WHERE].cast(pa.bool_())
        return np.array(truth.fill_null(False).to_numpy(zero_copy_only=False))

    def drawn(self, keys: Mapping[str, pa.Array], places: np.ndarray) -> np.ndarray:
        """For each row, whether it is in every share."""
        kept = np.ones(len(places), bool)
        for share in self.shares:
            draws = uniform(keys[share.by] if share.by else places, share.seed, share.stream)
            high = _by_label(share, keys[share.label]) if share.by_label else share.high
            kept &= (share.low <= draws) & (draws < high)
        return kept

    def extended(self, batch: pa.RecordBatch, columns: Sequence[str]) -> pa.RecordBatch:
        """These columns, stored or new, of rows that are kept."""
        stored = set(batch.schema.names)
        made = self.evaluate(batch, self._without_weight([c for c in columns if c not in stored]))
        if SAMPLE_WEIGHT in columns:
            shares = [_by_label(share, made[share.label]) for share in self.labelled]
            made[SAMPLE_WEIGHT] = pa.array(1 / np.prod(shares, axis=0))
        return pa.record_batch({c: batch.column(c) if c in stored else made[c] for c in columns})

    def evaluate(self, batch: pa.RecordBatch, names: Sequence[str]) -> dict[str, pa.Array]:
        stored = {name: column_of(batch, name) for name in self.formulas.stored(names)}
        # A model's categories must not change what an expression sees of the text.
        for name in stored.keys() & self.untidy.keys():
            stored[name] = self.untidy[name](stored[name], pa.array([], pa.string()))
        return self.formulas.evaluate(names, stored, len(batch))

    def _without_weight(self, columns: Sequence[str]) -> list[str]:
        labels = [share.label for share in self.labelled] if SAMPLE_WEIGHT in columns else []
        return [*(name for name in columns if name != SAMPLE_WEIGHT), *labels]


def with_named_keys(shares: Sequence[Share]) -> tuple[list[Share], dict[str, Any]]:
    """The shares with a made-up column name in place of each array, and those arrays."""
    arrays: dict[str, Any] = {}

    def named(argument: str, key: Any) -> str | None:
        if key is None or isinstance(key, str):
            return key
        arrays[name := f"<{argument}> {len(arrays)}"] = key
        return name

    renamed = [replace(s, by=named("by", s.by), label=named("label", s.label)) for s in shares]
    return renamed, arrays


def label_codes(share: Share) -> np.ndarray:
    return np.concatenate([key_codes(pa.array([label])) for label, _ in share.by_label])


def _by_label(share: Share, labels: pa.Array) -> np.ndarray:
    """The share of each row's label. A label that is not listed keeps all its rows."""
    codes, shares = key_codes(labels), np.ones(len(labels))
    for code, (_, part) in zip(label_codes(share), share.by_label, strict=True):
        shares[codes == code] = part
    return shares
