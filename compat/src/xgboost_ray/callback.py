"""Hooks that run on the workers."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from xgboost.callback import TrainingCallback

from regrow.runtime.failure import user_code
from xgboost_ray import session


class DistributedCallback:
    """Override any of the hooks. Each is given an actor, which has a `rank`."""

    def on_init(self, actor: Any, *args: Any, **kwargs: Any) -> None: ...

    def before_data_loading(self, actor: Any, data: Any, *args: Any, **kwargs: Any) -> None: ...

    def after_data_loading(self, actor: Any, data: Any, *args: Any, **kwargs: Any) -> None: ...

    def before_train(self, actor: Any, *args: Any, **kwargs: Any) -> None: ...

    def after_train(self, actor: Any, result_dict: Any, *args: Any, **kwargs: Any) -> None: ...

    def before_predict(self, actor: Any, *args: Any, **kwargs: Any) -> None: ...

    def after_predict(self, actor: Any, predictions: Any, *args: Any, **kwargs: Any) -> None: ...


class EnvironmentCallback(DistributedCallback):
    """A callback that sets environment variables on each worker."""

    def __init__(self, env_dict: Mapping[str, str]) -> None:
        self.env_dict = env_dict

    def on_init(self, actor: Any, *args: Any, **kwargs: Any) -> None:
        os.environ.update(self.env_dict)


@dataclass
class _Actor:
    """What hooks are given in the place of xgboost_ray's actor."""

    rank: int
    num_actors: int


# A worker serves one call, and gets fresh copies of the callbacks after each fault.
_initialised: dict[int, tuple[_Actor, Sequence[DistributedCallback]]] = {}


class _Hooks(TrainingCallback):
    """Calls the hooks of distributed callbacks, in training or in prediction."""

    def __init__(self, callbacks: Sequence[DistributedCallback], actors: int, data: Any) -> None:
        self._callbacks = callbacks
        self._actors = actors
        self._data = data
        self._history: Any = {}

    def before_training(self, model: Any) -> Any:
        self._call("before_train")
        return model

    def after_iteration(self, model: Any, epoch: int, evals_log: Any) -> bool:
        self._history = evals_log
        return False

    def after_training(self, model: Any) -> Any:
        self._call("after_train", {"bst": model, "evals_result": self._history})
        return model

    def around_partition(self, number: int, work: Callable[[], Any]) -> Any:
        session._predicting.set(number % self._actors)
        self._call("before_predict")
        predictions = work()
        self._call("after_predict", predictions)
        return predictions

    def _call(self, hook: str, *arguments: Any) -> None:
        rank = session.get_actor_rank()
        if rank not in _initialised:
            _initialised[rank] = _Actor(rank, self._actors), self._callbacks
            self._call("on_init")
            self._call("before_data_loading", self._data)
            self._call("after_data_loading", self._data)
        actor, callbacks = _initialised[rank]
        for callback in callbacks:
            with user_code(f"{type(callback).__name__}.{hook}"):
                getattr(callback, hook)(actor, *arguments)
