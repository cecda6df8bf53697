"""What a fitted scikit-learn estimator, XGBoost's or regrow's, adds to its booster."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, cast

from regrow.data import Data
from regrow.data.sources.memory import is_instance
from regrow.prediction.predictor import Options


def as_the_model_would(model: Any, data: Any, options: Options) -> tuple[Data, Options]:
    """Return the input and the options, with an estimator's settings where they are silent."""
    if not is_instance(model, "xgboost.sklearn", "XGBModel"):
        return data if isinstance(data, Data) else Data(data), options
    begin, _ = options.iteration_range
    _, end = model._get_iteration_range(options.iteration_range)
    return _input(model, data), replace(options, iteration_range=(begin, end))


def _input(estimator: Any, source: Any) -> Data:
    if is_instance(estimator, "regrow.sklearn.base", "Estimator"):
        names = estimator.get_booster().feature_names
        return cast(Data, estimator._data({"source": source}, names))
    data = source if isinstance(source, Data) else Data(source)
    if is_instance(estimator, "xgboost.sklearn", "XGBRanker") and _has_queries(source):
        data = replace(data, qid="qid")
    return data if data.missing is not None else replace(data, missing=estimator.missing)


def _has_queries(source: Any) -> bool:
    return is_instance(source, "pandas", "DataFrame") and "qid" in source.columns
