"""`regrow.predict` and `regrow.evaluate`."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from regrow import remote
from regrow.config import Recovery, Workers, as_workers, check_kind
from regrow.data import Call, Data, Schema, require_columns
from regrow.errors import ConfigError
from regrow.prediction.columns import OutputColumns, given_names, output_names
from regrow.prediction.evaluation import Evaluation, Metrics
from regrow.prediction.folder import Folder
from regrow.prediction.held_out import FoldPredictor, HeldOut
from regrow.prediction.predictor import (
    KINDS,
    Options,
    Predictor,
    Rounds,
    estimator_input,
    resolved_rounds,
)
from regrow.prediction.run import Prediction
from regrow.xgb.booster import StartModel, open_model


def predict(
    model: StartModel,
    data: Data | Any,
    *,
    output: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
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
    iteration_range: Rounds = (0, 0),
    strict_shape: bool = False,
    shap_columns: bool = False,
    named_columns: bool | Sequence[str] = False,
) -> np.ndarray | Any:
    """Predict every row once. Returns an array in input order, or `None` with `output`.

    The options that `xgboost.Booster.predict` has mean what they mean there.

    Args:
        model: A `Booster`, a model file's path or URL, or a fitted estimator, whose `missing`,
            `feature_types` and best iteration then count.
        data: A `Data`, or any source that `Data` takes.
        output: A new or empty folder, as a path or a URL. The workers write Parquet files to it.
        overwrite: Let `output` hold an earlier prediction, and replace it when all rows are done.
        keep: Input columns to write beside the predictions.
        workers: A number, or a `Workers`. Left out, a small input in memory or on a local disk is
            predicted in this process, and any other by one worker on each node.
        recovery: How patient the call is when workers die, also on workers that it borrows.
        validate_features: Match columns to the model's features by name. Otherwise, by position.
        iteration_range: Two rounds, or "best" for those up to the best round of early stopping.
        shap_columns: With `pred_contribs` and `output`, write a column for each feature.
        named_columns: With `output`, write a column for each quantile, class or target, in place
            of one column of lists. Give the names, or `True` for names such as `quantile_0.9`
            and `class_2`.
    """
    check_kind("recovery", recovery, Recovery)
    check_kind("output", output, str, os.PathLike)
    check_kind("overwrite", overwrite, bool)
    held_out = model if isinstance(model, HeldOut) else None
    booster = held_out.boosters[0] if held_out else open_model(model, recovery)
    options = Options(
        output_margin=output_margin,
        pred_leaf=pred_leaf,
        pred_contribs=pred_contribs,
        approx_contribs=approx_contribs,
        pred_interactions=pred_interactions,
        training=training,
        iteration_range=resolved_rounds(model, booster, iteration_range),
        strict_shape=strict_shape,
    )
    _check_columns(options, output, shap_columns, named_columns)
    predictor: Predictor
    if held_out:
        held_out.assignment.require_one_fold_a_row()
        predictor = FoldPredictor(held_out.boosters, options, by_name=validate_features)
    else:
        predictor = Predictor(booster, options, by_name=validate_features)
    features = booster.feature_names or [f"f{n}" for n in range(predictor.schema.width)]
    columns = OutputColumns(list(features) if options.shap else (), shap_columns)
    if named_columns is not False:
        columns = OutputColumns(outputs=output_names(named_columns, booster, predictor.empty))
    return Prediction(
        predictor,
        estimator_input(model, data),
        as_workers(workers),
        recovery,
        output,
        _kept(keep, output, columns),
        columns=columns,
        overwrite=overwrite,
        assignment=held_out.assignment if held_out else None,
    ).run()


def evaluate(
    model: StartModel,
    data: Data,
    metrics: Metrics,
    *,
    workers: int | Workers | None = None,
    recovery: Recovery | None = None,
    iteration_range: Rounds = (0, 0),
) -> dict[str, float]:
    """Score a model on labelled rows. Returns each metric's value on a single machine.

    The other arguments are `predict`'s.

    Args:
        data: A `Data` with its label, and any weights, query ids or base margin.
        metrics: The names of XGBoost's metrics, such as `["auc", "logloss"]`, and functions like
            `train`'s `custom_metric`. A function is called once, in this process, with all rows'
            predictions and a matrix of their labels, weights and `extra` columns.
    """
    check_kind("recovery", recovery, Recovery)
    if not isinstance(data, Data):
        raise ConfigError(
            "data must be a regrow.Data with its label, such as Data('rows.parquet', label='y'), "
            f"not {type(data).__name__}."
        )
    booster = open_model(model, recovery)
    rounds = resolved_rounds(model, booster, iteration_range)
    predictor = Predictor(
        booster, Options(output_margin=True, iteration_range=rounds), by_name=True
    )
    evaluation = Evaluation(booster, metrics)
    prediction = Prediction(
        predictor,
        estimator_input(model, data),
        as_workers(workers),
        recovery,
        score=evaluation.score_batch,
    )
    return evaluation.total(prediction.run())


def check_output(data: Data, output: str, **options: Any) -> None:
    """Refuse a wrong folder, `keep` or kind of column, before hours go into the model."""
    kind = Options(**{name: options.get(name, False) for name in KINDS})
    shap_columns, named = options.get("shap_columns", False), options.get("named_columns", False)
    _check_columns(kind, output, shap_columns, named)
    if named is not True:  # Otherwise the model names the columns.
        outputs = () if named is False else given_names(named)
        _kept(options["keep"], output, OutputColumns((), shap_columns, outputs))

    def check() -> None:
        folder = Folder(output, overwrite=options["overwrite"])
        opened = Call().for_model(data, None, labelled=False).opened
        folder.require_apart(opened.source.pieces)
        require_columns(opened, Schema(0), {"in keep": options["keep"]})

    remote.call(check)


def _check_columns(
    kind: Options, output: object, shap_columns: object, named_columns: object
) -> None:
    if shap_columns and not (kind.pred_contribs and output is not None):
        raise ConfigError("shap_columns names columns of files: it needs pred_contribs and output.")
    if named_columns is not False and (output is None or kind.shap or kind.pred_leaf):
        raise ConfigError(
            "named_columns names the columns of files of predictions or margins: it needs "
            "output, and no SHAP values or leaves."
        )


def _kept(keep: Sequence[str], output: object, columns: OutputColumns) -> tuple[str, ...]:
    check_kind("keep", keep, list, tuple, str)
    names = (keep,) if isinstance(keep, str) else tuple(map(str, keep or ()))
    if names and output is None:
        raise ConfigError("keep names columns to write beside the predictions, so it needs output.")
    if taken := set(columns.names).intersection(names):
        raise ConfigError(f"Cannot keep {min(taken)!r}: the predictions take that name. Rename it.")
    return names
