"""Predictions as the columns of a table."""

from __future__ import annotations

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from xgboost import Booster

from regrow.errors import ConfigError
from regrow.xgb.attributes import stored_classes
from regrow.xgb.metrics import output_levels

COLUMN = "prediction"
_MARK = "regrow_predictions"
"""In each file's metadata, so that `overwrite` can tell a prediction from any other table."""


@dataclass(frozen=True)
class OutputColumns:
    """One column of predictions, or one for each of the `outputs`, or for each SHAP value."""

    shap_features: Sequence[str] = ()
    shap_columns: bool = False
    outputs: Sequence[str] = ()

    @property
    def names(self) -> list[str]:
        if self.shap_columns:
            return [*(f"shap_{name}" for name in self.shap_features), "bias"]
        return list(self.outputs) or [COLUMN]

    def table(self, values: np.ndarray, kept: pa.Table | None) -> pa.Table:
        metadata = {_MARK: "true"}
        if self.shap_features:
            metadata["feature_names"] = json.dumps(self.shap_features)
        if self.outputs:
            values = values.reshape(len(values), len(self.outputs))
        is_split = self.shap_columns or self.outputs
        arrays = map(_nested, np.moveaxis(values, -1, 0) if is_split else [values])
        before = {} if kept is None else dict(zip(kept.column_names, kept.columns, strict=True))
        return pa.table(before | dict(zip(self.names, arrays, strict=True)), metadata=metadata)


def holds_predictions(schema: pa.Schema) -> bool:
    return _MARK.encode() in (schema.metadata or {})


def output_names(asked: bool | Sequence[str], model: Booster, empty: np.ndarray) -> list[str]:
    """A name for each value that the model predicts for a row. `empty` has their shape."""
    count = math.prod(empty.shape[1:])
    if asked is True:
        return _own_names(model, count)
    if len(names := given_names(asked)) != count:
        raise ConfigError(
            f"named_columns needs a name for each value that the model predicts for a row, so "
            f"{count}, not {names!r:.100}."
        )
    return names


def given_names(asked: object) -> list[str]:
    """The user's own names for the outputs, as far as they can be checked without a model."""
    if not isinstance(asked, list | tuple) or not all(isinstance(n, str) and n for n in asked):
        raise ConfigError(f"named_columns must be True or a list of names, not {asked!r:.60}.")
    if len(set(asked)) < len(asked):
        raise ConfigError(f"named_columns repeats a name: {list(asked)!r:.100}.")
    return list(asked)


def _own_names(model: Booster, count: int) -> list[str]:
    kind, levels = output_levels(model)
    if kind == "class" and (classes := stored_classes(model)) is not None:
        levels = classes.tolist()
    if len(set(levels)) == count:
        return [f"{kind}_{level}" for level in levels]
    return [f"output_{number}" for number in range(count)] if count > 1 else [COLUMN]


def _nested(values: np.ndarray) -> pa.Array:
    column = pa.array(values.reshape(-1))
    for size in reversed(values.shape[1:]):
        column = pa.FixedSizeListArray.from_arrays(column, size)
    return column
