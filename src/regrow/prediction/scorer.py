"""`regrow.Scorer`: predictions for raw rows in this process. Nothing here may import Ray."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from regrow.data import Data, LocalRunner, open_input, prepare_for_prediction
from regrow.data.arrays import column_of
from regrow.data.columns.layout import Layout, Rows
from regrow.data.columns.recipe import inputs_of, needed
from regrow.data.columns.schema import Columns, require_column
from regrow.data.selection.formulas import Formulas
from regrow.data.sources.base import ColumnRequest
from regrow.data.sources.memory import MATRIX, from_values, numbers, to_table
from regrow.errors import DataError
from regrow.prediction.predictor import Options, Predictor, Rounds, estimator_input, resolved_rounds
from regrow.xgb.attributes import stored_recipe
from regrow.xgb.booster import StartModel, open_model

_PLACE = "the data"
_MOST_SCHEMAS = 256


@dataclass(frozen=True)
class _Reading:
    """How to turn rows of one schema into features."""

    formulas: Formulas
    layout: Layout


class Scorer:
    """Predicts raw rows as `regrow.predict` does, in this process. Threads may share one.

    Args:
        model: A `Booster`, a model file, or a fitted estimator. The scorer keeps its own copy.
        derive: In place of the `derive` that the model has from its training `Data`. With `{}`,
            the rows must bring the derived columns.
        missing: In place of the model's `missing`. With NaN, no number stands for a missing value.
        iteration_range, output_margin, pred_contribs: As in `regrow.predict`.
    """

    def __init__(
        self,
        model: StartModel,
        *,
        derive: Mapping[str, str] | None = None,
        missing: float | str | None = None,
        iteration_range: Rounds = (0, 0),
        output_margin: bool = False,
        pred_contribs: bool = False,
    ) -> None:
        booster = open_model(model)
        options = Options(
            iteration_range=resolved_rounds(model, booster, iteration_range),
            output_margin=output_margin,
            pred_contribs=pred_contribs,
        )
        self._predictor = Predictor(booster, options, by_name=True)
        encoding, recipe = self._predictor.encoding, stored_recipe(booster)
        given = Data(None, missing=missing, derive=recipe.derive if derive is None else derive)
        self._missing = recipe.before_opening(estimator_input(model, given)).missing
        self._derive = dict(given.derive or {})
        self._features = names = encoding.names or []
        if names:
            self._derive = needed(self._derive, names)
        self._types = recipe.types_for(self._derive)
        self._needs = ColumnRequest(
            only=frozenset(names) if names else None, inputs=inputs_of(self._derive)
        )
        self._empty_types = {
            name: encoding.categories[index].type if index in encoding.categories else pa.float64()
            for index, name in enumerate(names)
        }
        self._estimator = model if hasattr(model, "get_booster") and encoding.categories else None
        self._readings: dict[bytes, _Reading] = {}

    def predict(self, rows: Any, *, base_margin: Any = None) -> np.ndarray:
        """Return the predictions in the rows' order, in the shape that `Booster.predict` gives.

        Args:
            rows: A list of dicts, a pandas or Polars frame, an Arrow table, or a matrix. Each dict
                needs every column that the model reads, with `None` for a missing value.
            base_margin: A value for each row and output, if the model was trained with one.
        """
        table = self._table(rows)
        if not table.num_rows:
            return self._predictor.empty.copy()
        reading = self._reading(table)
        margins = None if base_margin is None else _margins(base_margin, table.num_rows)
        found, done = [], 0
        for stored in table.to_batches(reading.layout.batch_rows):
            if len(stored):
                derived = _derived(stored, reading.formulas)
                batch = reading.layout.decode(Rows(derived, _PLACE, done))
                if margins is not None:
                    batch = replace(batch, base_margin=margins[done : done + batch.rows])
                found += [values for values, _ in self._predictor.stream_batch(batch)]
                done += batch.rows
        return np.concatenate(found)

    def _table(self, rows: Any) -> pa.Table:
        if isinstance(rows, Mapping):
            raise DataError("Give a list of dicts, such as [row], or pyarrow.table() of columns.")
        if isinstance(rows, str | Data):
            raise DataError("A Scorer takes rows in memory. For files or Data, use regrow.predict.")
        if isinstance(rows, list | tuple) and (not rows or isinstance(rows[0], Mapping)):
            return self._from_dicts(rows)
        if self._estimator is not None and isinstance(rows, np.ndarray):  # It may hold codes.
            rows = estimator_input(self._estimator, rows).source
        table = to_table(rows, self._needs)
        # To pandas, a column with no value holds floats. An expression may want text or a date.
        for place, name in enumerate(table.column_names if self._derive else ()):
            if name.lower() in self._needs.inputs and table[place].null_count == len(table):
                table = table.set_column(place, name, pa.nulls(len(table)))
        return table

    def _from_dicts(self, rows: Sequence[Any]) -> pa.Table:
        if not all(isinstance(row, Mapping) for row in rows):
            raise DataError("If one of the rows is a dict, all must be.")
        if rows and not self._features:
            raise DataError("The model has no feature names to match keys to. Give a matrix.")
        keys = dict.fromkeys(key for row in rows for key in row)
        columns = {str(key): self._column(rows, key) for key in keys if str(key) in self._needs}
        # With no column of use, the table must still have its rows, for the error that follows.
        return pa.table(columns or {str(key): pa.nulls(len(rows)) for key in keys or [""]})

    def _column(self, rows: Sequence[Mapping[Any, Any]], key: Any) -> pa.Array:
        for number, row in enumerate(rows):
            if key not in row:
                purpose = "write None for a missing value"
                require_column(str(key), list(map(str, row)), purpose, f"row {number + 1}")
        try:
            column = from_values([row[key] for row in rows])
        except (pa.ArrowException, OverflowError) as error:
            raise DataError(
                f"Column {key!r} mixes types, or has one that cannot be read ({error})."
            ) from None
        # Otherwise each pattern of nulls would be a new schema. Expressions find their own types.
        if column.type == pa.null() and str(key).lower() not in self._needs.inputs:
            return column.cast(self._empty_types[str(key)])
        return column

    def _reading(self, table: pa.Table) -> _Reading:
        """Matching and checking the columns takes longer than a prediction, so it is done once."""
        key = table.schema.serialize().to_pybytes()
        if (reading := self._readings.get(key)) is None:
            if len(self._readings) >= _MOST_SCHEMAS:
                self._readings.clear()
            reading = self._readings[key] = self._plan(table[:1])
        return reading

    def _plan(self, first: pa.Table) -> _Reading:
        derive = {} if MATRIX in first.column_names else self._derive
        if given := derive.keys() & first.column_names:
            raise DataError(
                f"The model derives {min(given)!r} itself, and the rows have such a column. Drop "
                "it, or to use the rows' own, pass derive={} to the Scorer."
            )
        data = Data(first, derive=derive, missing=self._missing)
        opened = open_input(data, need_label=False, trained_types=self._types if derive else None)
        layout = prepare_for_prediction(opened, LocalRunner(), self._predictor.encoding).layout
        return _Reading(Formulas.bind(data, Columns({_PLACE: first.schema}), self._types), layout)


def _derived(batch: pa.RecordBatch, formulas: Formulas) -> pa.RecordBatch:
    if names := list(formulas.expressions):
        stored = {name: column_of(batch, name) for name in formulas.stored(names)}
        made = formulas.evaluate(names, stored, len(batch))
        for name in names:
            batch = batch.append_column(name, made[name])
    return batch


def _margins(base_margin: Any, rows: int) -> np.ndarray:
    margins = numbers(base_margin, "base_margin").astype(np.float32)
    if margins.shape[:1] != (rows,) or not np.isfinite(margins).all():
        raise DataError(f"base_margin must have finite values for each of the {rows:,} rows.")
    return margins
