"""`train` and `predict`."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import xgboost
from packaging.version import Version

import regrow
from regrow.prediction.predictor import Options, Predictor, with_estimator_settings
from regrow.prediction.run import Prediction, is_small
from regrow.tune import unreported
from regrow.xgb import version
from regrow.xgb.booster import open_model
from xgboost_ray import _params, tune
from xgboost_ray._params import RayParams
from xgboost_ray.callback import _Hooks
from xgboost_ray.matrix import RayDMatrix

__all__ = ["XGBOOST_VERSION", "RayParams", "RayXGBoostTrainingError", "predict", "train"]

XGBOOST_VERSION = Version(version.NAME)

AnyRayParams = RayParams | Mapping[str, Any] | None


class RayXGBoostTrainingError(RuntimeError):
    """Training or prediction failed on the actors. `__cause__` says how."""


def train(
    params: Mapping[str, Any],
    dtrain: RayDMatrix,
    num_boost_round: int = 10,
    *,
    evals: Sequence[tuple[RayDMatrix, str]] | None = (),
    evals_result: dict[str, Any] | None = None,
    additional_results: dict[str, Any] | None = None,
    ray_params: AnyRayParams = None,
    _remote: bool | None = None,
    feval: Callable[..., Any] | None = None,
    **kwargs: Any,
) -> xgboost.Booster:
    """Train on Ray. Other arguments are those of `xgboost.train`."""
    settings = _params.checked(ray_params)
    matrices = [dtrain, *(matrix for matrix, _ in evals or ())]
    data = {matrix: matrix._translate() for matrix in dict.fromkeys(map(_matrix, matrices))}
    if feval is not None:
        if kwargs.get("custom_metric") is not None:
            raise ValueError("Give feval or custom_metric, not both.")
        kwargs["custom_metric"] = _OnMargins(feval)
    if dtrain.feature_names and kwargs.get("xgb_model") is not None:
        kwargs["xgb_model"] = _by_position(kwargs["xgb_model"], dtrain.feature_names)
    result, extras = _train(
        settings,
        dtrain._outline(),
        params=params,
        data=data[dtrain],
        num_boost_round=num_boost_round,
        evals=[(data[matrix], name) for matrix, name in evals or ()],
        **kwargs,
    )
    if evals_result is not None:
        evals_result.update(result.history)
    if additional_results is not None:
        additional_results.update(extras)
    if dtrain.feature_names or isinstance(dtrain.data, np.ndarray):
        result.booster.feature_names = dtrain.feature_names
    return result.booster


def predict(
    model: xgboost.Booster,
    data: RayDMatrix,
    ray_params: AnyRayParams = None,
    _remote: bool | None = None,
    **kwargs: Any,
) -> Any:
    """Predict on Ray, in input order. Other arguments are those of `Booster.predict`."""
    settings = _params.checked(ray_params)
    by_name = kwargs.pop("validate_features", True)
    rows, options = with_estimator_settings(model, _matrix(data)._translate(), Options(**kwargs))
    if data.feature_names:
        model = _by_position(model, data.feature_names if by_name else None)
    return _predict(
        settings, data._outline(), model, rows, validate_features=by_name, **asdict(options)
    )


def _train(
    settings: RayParams,
    outline: RayDMatrix,
    *,
    params: Any,
    callbacks: Sequence[Any] | None = None,
    verbose_eval: bool | int | None = True,
    **arguments: Any,
) -> tuple[regrow.Result, dict[str, Any]]:
    """The result, and the `additional_results`."""
    params, wants_gpu = _without_gpu_names(params)
    callbacks = [tune._ours(callback) for callback in callbacks or ()]
    reports = any(isinstance(each, tune.TuneReportCheckpointCallback) for each in callbacks)
    if settings.distributed_callbacks:
        callbacks.insert(0, _Hooks(settings.distributed_callbacks, settings.num_actors, outline))
    listener = _Listener(settings)
    with _old_errors(), unreported() if reports else nullcontext():
        result = regrow.train(
            params,
            **arguments,
            callbacks=callbacks,
            verbose_eval=int(verbose_eval or 0) or bool(settings.verbose),
            workers=_params.workers(settings, wants_gpu=wants_gpu),
            recovery=_params.recovery(settings),
            on_event=listener,
        )
    return result, listener.results(result)


def _predict(
    settings: RayParams,
    outline: RayDMatrix,
    model: Any,
    data: regrow.Data,
    *,
    validate_features: bool = True,
    **options: Any,
) -> Any:
    predictor = Predictor(open_model(model), Options(**options), by_name=validate_features)
    prediction = Prediction(predictor, data, _params.workers(settings), _params.recovery(settings))
    if settings.distributed_callbacks:
        hooks = _Hooks(settings.distributed_callbacks, settings.num_actors, outline)
        prediction = replace(prediction, around=hooks.around_partition)
    elif is_small(data):
        prediction = replace(prediction, workers=None)
    with _old_errors():
        return prediction.run()


class _Listener:
    """Follows a run's events on the driver."""

    def __init__(self, settings: RayParams) -> None:
        self._allowed = _params.restarts(settings)
        self._restarts = 0
        self._returns: list[list[Any]] = [[] for _ in range(settings.num_actors)]
        self._began = time.monotonic()
        self._training_began: float | None = None
        self._open = True

    def __call__(self, event: dict[str, Any]) -> None:
        if self._open:
            self._open = False  # After an error, or a stop by Tune, nothing more is called.
            self._hear(event)
            self._open = True

    def results(self, result: regrow.Result) -> dict[str, Any]:
        now = time.monotonic()
        return {
            "callback_returns": self._returns,
            "total_n": result.rows,
            "training_time_s": now - (self._training_began or now),
            "total_time_s": now - self._began,
        }

    def _hear(self, event: dict[str, Any]) -> None:
        match event["kind"]:
            case "message" if callable(event["item"]):
                event["item"]()
            case "message":
                self._returns[event["rank"]].append(event["item"])
            case "generation":
                self._training_began = self._training_began or time.monotonic()
            case "halted" if not event["planned"]:
                self._restarts += 1
                if self._restarts > self._allowed:
                    raise RayXGBoostTrainingError(
                        f"A Ray actor died during training ({event['cause']}), and the maximum "
                        f"number of retries ({self._allowed}) is exhausted. "
                        "Raise max_actor_restarts in RayParams."
                    )


@dataclass(frozen=True)
class _OnMargins:
    """A metric that is given margins, as XGBoost's `feval` once was."""

    feval: Callable[..., Any]
    takes_margins = True

    def __call__(self, margins: Any, matrix: xgboost.DMatrix) -> Any:
        return self.feval(margins, matrix)


@contextmanager
def _old_errors() -> Iterator[None]:
    try:
        yield
    except ValueError:
        raise
    except regrow.RegrowError as error:
        if isinstance(error.__cause__, RayXGBoostTrainingError):
            raise error.__cause__ from None
        message = str(error).replace("Recovery.max_failures", "max_actor_restarts")
        if isinstance(error, regrow.ClusterError) and "Recovery.wait_seconds" in message:
            variable = "RXGB_PLACEMENT_GROUP_TIMEOUT_S"
            raise TimeoutError(message.replace("Recovery.wait_seconds", variable)) from error
        raise RayXGBoostTrainingError(message) from error


def _by_position(model: Any, names: Sequence[str] | None) -> xgboost.Booster:
    """A matrix's `feature_names` rename its columns in order, so the model's must be the same."""
    booster = open_model(model).copy()
    if names and booster.feature_names and list(booster.feature_names) != list(names):
        raise ValueError(f"feature_names mismatch: {booster.feature_names} {names}")
    booster.feature_names = None
    return booster


def _matrix(value: object) -> RayDMatrix:
    if not isinstance(value, RayDMatrix):
        raise ValueError(f"The data must be a RayDMatrix, not a {type(value).__name__}.")
    return value


def _without_gpu_names(params: Any) -> tuple[list[tuple[str, Any]], bool]:
    """The parameters as XGBoost now spells them, and whether they ask for a GPU."""
    pairs = list(params.items() if isinstance(params, Mapping) else params)
    old = ("tree_method", "gpu_hist")
    wants_gpu = old in pairs or str(dict(pairs).get("device")).startswith(("cuda", "gpu"))
    return [("tree_method", "hist") if pair == old else pair for pair in pairs], wants_gpu
