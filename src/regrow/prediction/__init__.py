"""`regrow.predict`."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from regrow.config import Recovery, Workers, as_workers, check_kind
from regrow.data import Data
from regrow.errors import ConfigError
from regrow.prediction.folder import COLUMN
from regrow.prediction.predictor import Options, Predictor, with_estimator_settings
from regrow.prediction.run import Prediction
from regrow.xgb.booster import StartModel, open_model

__all__ = ["predict"]


def predict(
    model: StartModel,
    data: Data | Any,
    *,
    output: str | os.PathLike[str] | None = None,
    keep: Sequence[str] = (),
    workers: int | Workers | None = None,
    recovery: Recovery | None = None,
    output_margin: bool = False,
    pred_leaf: bool = False,
    pred_contribs: bool = False,
    approx_contribs: bool = False,
    pred_interactions: bool = False,
    validate_features: bool = True,
    training: bool = False,
    iteration_range: tuple[int, int] = (0, 0),
    strict_shape: bool = False,
) -> np.ndarray | Any:
    """Predict every row once. Returns an array in input order, or `None` with `output`.

    The options that `xgboost.Booster.predict` has mean what they mean there.

    Args:
        model: A `Booster`, a model file, or a fitted estimator, whose `missing`, `feature_types`
            and best iteration then count.
        data: A `Data`, or any source that `Data` takes.
        output: A new or empty folder, as a path or a URL. The workers write Parquet files to it.
        keep: Input columns to write beside the predictions.
        workers: A number, or a `Workers`. Left out, a small input in memory is predicted in this
            process, and any other by one worker on each node.
        recovery: How patient the call is when workers die.
        validate_features: Match columns to the model's features by name. Otherwise, by position.
    """
    check_kind("recovery", recovery, Recovery)
    check_kind("output", output, str, os.PathLike)
    kept = _kept(keep, output)
    options = Options(
        output_margin=output_margin,
        pred_leaf=pred_leaf,
        pred_contribs=pred_contribs,
        approx_contribs=approx_contribs,
        pred_interactions=pred_interactions,
        training=training,
        iteration_range=iteration_range,
        strict_shape=strict_shape,
    )
    data, options = with_estimator_settings(model, data, options)
    return Prediction(
        Predictor(open_model(model), options, by_name=validate_features),
        data,
        as_workers(workers),
        recovery or Recovery(),
        output,
        kept,
    ).run()


def _kept(keep: Sequence[str], output: object) -> tuple[str, ...]:
    check_kind("keep", keep, list, tuple, str)
    names = (keep,) if isinstance(keep, str) else tuple(map(str, keep or ()))
    if names and output is None:
        raise ConfigError("keep names columns to write beside the predictions, so it needs output.")
    if COLUMN in names:
        raise ConfigError(f"Cannot keep {COLUMN!r}: the predictions take that name. Rename it.")
    return names
