"""The scikit-learn estimators. Without `ray_params`, `n_jobs` is the number of actors."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Self

import regrow
from regrow.sklearn import Classifier, Ranker, Regressor
from regrow.sklearn.base import Estimator
from xgboost_ray import _params, _sources, main
from xgboost_ray._params import RayParams
from xgboost_ray.matrix import RayDMatrix

# XGBoost's get_params would follow a first base class that is an estimator, and miss the second.
if TYPE_CHECKING:
    _Mixin = Estimator
else:
    _Mixin = object

_FOREST: dict[str, Any] = {
    "learning_rate": 1.0,
    "subsample": 0.8,
    "colsample_bynode": 0.8,
    "reg_lambda": 1e-5,
}


class RayXGBMixin(_Mixin):
    """What xgboost_ray's estimators add to regrow's."""

    _ray_params: main.AnyRayParams = None
    _ray_dmatrix_params: Mapping[str, Any] | None = None

    def fit(
        self,
        X: Any,
        y: Any = None,
        *,
        sample_weight: Any = None,
        eval_metric: Any = None,
        early_stopping_rounds: int | None = None,
        callbacks: Sequence[Any] | None = None,
        **kwargs: Any,
    ) -> Self:
        """As XGBoost's, with `ray_params` and `ray_dmatrix_params`. `X` may be a `RayDMatrix`."""
        with self._during_call(
            kwargs,
            eval_metric=eval_metric,
            early_stopping_rounds=early_stopping_rounds,
            callbacks=callbacks,
        ):
            return super().fit(X, y, sample_weight=sample_weight, **kwargs)

    def predict(self, X: Any, output_margin: bool = False, **kwargs: Any) -> Any:
        with self._during_call(kwargs):
            return super().predict(X, output_margin=output_margin, **kwargs)

    @contextmanager
    def _during_call(self, kwargs: dict[str, Any], **attributes: Any) -> Iterator[None]:
        """Take xgboost_ray's own arguments out of `kwargs`, and let them hold for one call."""
        kwargs.pop("_remote", None)
        for name in ("ray_params", "ray_dmatrix_params"):
            attributes[f"_{name}"] = kwargs.pop(name, None)
        given = {name: value for name, value in attributes.items() if value is not None}
        before = {name: getattr(self, name) for name in given}
        self.__dict__.update(given)
        try:
            yield
        finally:
            self.__dict__.update(before)

    def _settings(self) -> RayParams:
        if self._ray_params is None:
            return RayParams(num_actors=max(self.n_jobs or 1, 1))
        return _params.checked(self._ray_params)

    def _data(self, given: dict[str, Any], names: Sequence[str] | None = None) -> regrow.Data:
        source = given["source"]
        if isinstance(source, RayDMatrix):
            given = dict.fromkeys(given) | {"source": source._translate()}
        elif self._ray_dmatrix_params or _sources.is_distributed_frame(source):
            matrix = RayDMatrix(source, **(self._ray_dmatrix_params or {}))
            given = given | {"source": matrix._translate()}
        return super()._data(given, names)

    def _train(self, **arguments: Any) -> regrow.Result:
        arguments["params"].pop("n_jobs", None)
        result, extras = main._train(self._settings(), RayDMatrix(None), **arguments)
        self.additional_results_ = extras
        return result

    def _predict_data(self, data: regrow.Data, **options: Any) -> Any:
        return main._predict(
            self._settings(), RayDMatrix(None), self.get_booster(), data, **options
        )


class _Forest(_Mixin):
    """One round of `n_estimators` trees."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**(_FOREST | kwargs))

    def get_xgb_params(self) -> dict[str, Any]:
        return super().get_xgb_params() | {"num_parallel_tree": super().get_num_boosting_rounds()}

    def get_num_boosting_rounds(self) -> int:
        return 1


class RayXGBRegressor(RayXGBMixin, Regressor):
    """xgboost_ray's regressor."""


class RayXGBClassifier(RayXGBMixin, Classifier):
    """xgboost_ray's classifier."""

    def predict_proba(
        self, X: Any, validate_features: bool = True, *args: Any, **kwargs: Any
    ) -> Any:
        with self._during_call(kwargs):
            return super().predict_proba(X, validate_features, *args, **kwargs)


class RayXGBRanker(RayXGBMixin, Ranker):
    """xgboost_ray's ranker."""


class RayXGBRFRegressor(_Forest, RayXGBRegressor):
    """xgboost_ray's random forest for regression."""


class RayXGBRFClassifier(_Forest, RayXGBClassifier):
    """xgboost_ray's random forest for classification."""
