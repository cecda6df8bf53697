"""Predictions as the columns of a table."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

COLUMN = "prediction"


@dataclass(frozen=True)
class OutputColumns:
    """One column of predictions, or if `named`, a column for each feature's SHAP values."""

    shap_features: Sequence[str] = ()
    named: bool = False

    @property
    def names(self) -> list[str]:
        return [*(f"shap_{n}" for n in self.shap_features), "bias"] if self.named else [COLUMN]

    def table(self, values: np.ndarray, kept: pa.Table | None) -> pa.Table:
        arrays = map(_nested, np.moveaxis(values, -1, 0) if self.named else [values])
        before = {} if kept is None else dict(zip(kept.column_names, kept.columns, strict=True))
        metadata = {"feature_names": json.dumps(self.shap_features)} if self.shap_features else None
        return pa.table(before | dict(zip(self.names, arrays, strict=True)), metadata=metadata)


def _nested(values: np.ndarray) -> pa.Array:
    column = pa.array(values.reshape(-1))
    for size in reversed(values.shape[1:]):
        column = pa.FixedSizeListArray.from_arrays(column, size)
    return column
