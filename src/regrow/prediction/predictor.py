"""A model and the kind of prediction asked of it, applied to batches of rows."""

from __future__ import annotations

import math
import secrets
import threading
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import asdict, dataclass, replace
from numbers import Integral
from typing import Any, Literal, cast

import numpy as np
import pyarrow as pa
import xgboost
from xgboost.core import XGBoostError

from regrow.boosting import devices
from regrow.data import Batch, Data, Stream, is_instance
from regrow.errors import ConfigError, DataError
from regrow.progress import note_progress
from regrow.xgb.best import noted_best
from regrow.xgb.booster import setting
from regrow.xgb.categories import model_schema, with_lists, without_categories
from regrow.xgb.errors import explain
from regrow.xgb.estimator import rounds_to_use
from regrow.xgb.version import REPEATS_SAMPLES

KINDS = ("output_margin", "pred_leaf", "pred_contribs", "pred_interactions")
_MOST_CELLS = 1 << 21
_MOST_SHAP_ROWS = 1024
"""SHAP values are slow, and a worker must show progress."""

_LINEAR = threading.Lock()
"""XGBoost lets several threads predict at once only with trees."""

Rounds = tuple[int, int] | Literal["best"]
Predicted = tuple[np.ndarray, pa.Table | None]
"""Some rows' predictions, and their kept columns."""


@dataclass(frozen=True, kw_only=True)
class Options:
    """The options of `Booster.predict`."""

    output_margin: bool = False
    pred_leaf: bool = False
    pred_contribs: bool = False
    approx_contribs: bool = False
    pred_interactions: bool = False
    training: bool = False
    iteration_range: tuple[int, int] = (0, 0)
    strict_shape: bool = False

    def __post_init__(self) -> None:
        if len(kinds := [kind for kind in KINDS if getattr(self, kind)]) > 1:
            raise ConfigError(f"Ask for one kind of prediction, not {' and '.join(kinds)}.")
        match self.iteration_range:
            case [Integral(), Integral()] if min(self.iteration_range) >= 0:
                pass
            case other:
                raise ConfigError(
                    f"iteration_range must be two rounds, as in (0, 10), or 'best', not {other}."
                )

    @property
    def shap(self) -> bool:
        return self.pred_contribs or self.pred_interactions

    @property
    def can_be_in_place(self) -> bool:
        begin, end = self.iteration_range
        no_rounds = 0 < begin == end
        return not (self.shap or self.pred_leaf or self.training or no_rounds)


def with_estimator_settings(model: Any, source: Any, options: Options) -> tuple[Data, Options]:
    """Return the input and the options, with an estimator's settings where they are silent."""
    rounds = _estimator_rounds(model, options.iteration_range)
    return estimator_input(model, source), replace(options, iteration_range=rounds)


def estimator_input(model: Any, source: Any) -> Data:
    """Return the source as `Data`, read as the model reads it if that is an estimator."""
    if is_instance(model, "regrow.sklearn.base", "Estimator"):
        return cast(Data, model._to_predict({"source": source}))  # noqa: SLF001
    data = source if isinstance(source, Data) else Data(source)
    if not is_instance(model, "xgboost.sklearn", "XGBModel"):
        return data
    has_queries = is_instance(source, "pandas", "DataFrame") and "qid" in source.columns
    if has_queries and is_instance(model, "xgboost.sklearn", "XGBRanker"):
        data = replace(data, qid="qid")
    is_silent = model.missing is None or math.isnan(model.missing)
    return data if is_silent or data.missing is not None else replace(data, missing=model.missing)


def resolved_rounds(model: Any, booster: xgboost.Booster, rounds: Rounds) -> tuple[int, int]:
    """Return the range that is meant. One with no end stops at an estimator's best iteration."""
    if not (isinstance(rounds, str) and rounds == "best"):
        return _estimator_rounds(model, Options(iteration_range=rounds).iteration_range)
    if (best := noted_best(booster.attributes())) is None:
        raise ConfigError(
            "The model has no best round: it was not trained with early stopping, or it has been "
            "sliced, or continued without it. Leave iteration_range out to use all of its rounds."
        )
    return 0, best.rounds


def _estimator_rounds(model: Any, rounds: tuple[int, int]) -> tuple[int, int]:
    is_estimator = is_instance(model, "xgboost.sklearn", "XGBModel")
    return rounds[0], (rounds_to_use(model, rounds) if is_estimator else rounds)[1]


class Predictor:
    """A model and the options of one call. Making one checks that they fit together."""

    def __init__(self, model: xgboost.Booster, options: Options, *, by_name: bool) -> None:
        self._options, self.by_name = options, by_name
        self._seed = secrets.randbits(31)
        try:
            self.schema = schema = model_schema(model)
            self._booster = without_categories(model)
            # In place, a linear model cannot predict, and dart gets a base margin wrong.
            self._kind = setting(self._booster, "booster")
            self._in_place = self._kind == "gbtree" and options.can_be_in_place
            self.use(threads=0)
            # A trial row checks the options here. XGBoost's own shapes for no rows are wrong.
            trial = self.predict(Batch(np.full((1, schema.width), np.nan, np.float32)))
        except XGBoostError as error:
            raise ConfigError(f"XGBoost cannot predict with this model: {explain(error)}") from None
        self.empty: np.ndarray = trial[:0]
        """The predictions for no rows."""

    def model(self) -> xgboost.Booster:
        """A copy of the model, with its category lists."""
        return with_lists(self._booster, self.schema)

    def use(self, *, threads: int, device: str = devices.CPU) -> None:
        devices.require(device)
        # Given rows on the host, XGBoost would warn at each batch and then make a matrix anyway.
        self._in_place &= device == devices.CPU
        self._threads = threads
        self._booster.set_param({"nthread": threads, "device": device})

    def stream(self, rows: Stream) -> Iterator[Predicted]:
        """Yield the predictions a few at a time, or one empty array if there are no rows."""
        for batch in rows.batches():
            yield from self.stream_batch(batch)

    def stream_batch(self, batch: Batch) -> Iterator[Predicted]:
        step = max(1, _MOST_CELLS // max(1, math.prod(self.empty.shape[1:])))
        step = min(step, _MOST_SHAP_ROWS) if self._options.shap else step
        if not batch.rows:
            yield self.empty, batch.kept
        for start in range(0, batch.rows, step):
            few = batch if batch.rows <= step else batch[start : start + step]
            try:
                values = self.predict(few)
            except XGBoostError as error:
                raise DataError(f"XGBoost refused the rows: {explain(error)}") from None
            yield values, few.kept
            note_progress()

    def predict(self, batch: Batch) -> np.ndarray:
        options = self._options
        if self._in_place:
            values = self._booster.inplace_predict(
                batch.features,
                base_margin=batch.base_margin,
                predict_type="margin" if options.output_margin else "value",
                iteration_range=options.iteration_range,
                strict_shape=options.strict_shape,
                validate_features=False,
            )
            return np.asarray(values)
        matrix = xgboost.DMatrix(
            batch.features,
            base_margin=batch.base_margin,
            feature_types=self.schema.types,
            enable_categorical=True,
            nthread=self._threads,
        )
        booster = self._for_dropout() if options.training else self._booster
        with _LINEAR if self._kind == "gblinear" else nullcontext():
            return booster.predict(matrix, validate_features=False, **asdict(options))

    def _for_dropout(self) -> xgboost.Booster:
        """Return a copy that drops the same trees as every other, so that all batches agree."""
        booster = self._booster.copy()
        if not REPEATS_SAMPLES:  # It draws from the thread's generator, which a new seed resets.
            booster.set_param({"seed": self._seed})
        return booster
