"""The private methods of XGBoost's scikit-learn estimators that fitting and predicting need."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING, Any

import numpy as np
from xgboost import Booster, DMatrix

from regrow.xgb import version
from regrow.xgb.booster import BoosterConfig, parse_scores

if TYPE_CHECKING:
    from xgboost.sklearn import XGBModel


def training_arguments(estimator: XGBModel, xgb_model: Any) -> dict[str, Any]:
    """The arguments of `xgboost.train` that XGBoost's own `fit` derives from the estimator."""
    from xgboost.sklearn import _objective_decorator  # It imports scikit-learn.

    # Where XGBoost takes feature weights here, it warns that they are deprecated.
    no_weights = (None,) if version.FIT_TAKES_FEATURE_WEIGHTS else ()
    params, objective = estimator.get_xgb_params(), estimator.objective
    model, metric, params, *_ = estimator._configure_fit(xgb_model, params, *no_weights)
    obj = _objective_decorator(objective) if callable(objective) else None
    return {"params": params, "obj": obj, "custom_metric": metric, "xgb_model": model}


def set_fitted(estimator: XGBModel, booster: Booster, history: Any) -> None:
    estimator._Booster = booster
    estimator.__dict__.pop("evals_result_", None)
    estimator._set_evaluation_result(history)


def rounds_to_use(estimator: XGBModel, iteration_range: Any) -> Any:
    """The given range of rounds, or if it has no end, one that ends at the best iteration."""
    return estimator._get_iteration_range(iteration_range)


def ranking_score(
    estimator: XGBModel,
    margins: np.ndarray,
    labels: np.ndarray,
    group_sizes: np.ndarray,
    group_weights: np.ndarray | None,
) -> float:
    """What `XGBRanker.score` gives for rows with these margins, which are sorted by query."""
    matrix = DMatrix(
        np.zeros((len(labels), 1), np.float32),
        labels,
        group=group_sizes,
        weight=group_weights,
        base_margin=margins,
    )
    # A booster with no trees predicts the base margin. It takes the model's objective and metrics.
    fitted = json.loads(estimator.get_booster().save_config())["learner"]
    params = (("objective", fitted["objective"]["name"]), ("base_score", 0.5))
    scorer = BoosterConfig(params).untrained(matrix)
    config = json.loads(scorer.save_config())
    config["learner"] |= {part: fitted[part] for part in ("objective", "metrics")}
    scorer.load_config(json.dumps(config))
    metric = training_arguments(estimator, None)["custom_metric"]
    return list(parse_scores(scorer.eval_set([(matrix, "")], feval=metric)).values())[-1]
