"""Runs one rank's callbacks on a view of the model, and saves and restores what they change."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from xgboost import Booster, callback
from xgboost.callback import TrainingCallback

from regrow.boosting.plan import TrainingPlan
from regrow.boosting.snapshot import CallbackState, History
from regrow.errors import ConfigError
from regrow.runtime.failure import user_code
from regrow.xgb.booster import LOAD_CONFIG, LazyBooster, Overrides
from regrow.xgb.callbacks import restore_fields, save_fields
from regrow.xgb.communicator import run_locally
from regrow.xgb.forest import Forest
from regrow.xgb.parameters import DROPOUT, fixed_settings, leaves

_LEARNER = ("booster", "objective", "eval_metric", "device")
_FIXED = (*_LEARNER, "tree_method", "updater", "process_type", "max_bin")


class ModelView(LazyBooster):
    """The whole model, though the rank's booster holds only this generation's trees.

    Parameters and attributes are recorded, so that they outlive a fault. For everything else a
    real booster is assembled when it is first needed in a round.
    """

    def __init__(self, plan: TrainingPlan, rounds: int, forest: Callable[[], Forest]) -> None:
        self._plan = plan
        self._attributes = dict(plan.start_attributes)
        self.overrides: Overrides = ()
        self.changes = 0
        """How often a parameter or an attribute has been set."""
        self.show(rounds, forest)

    def show(self, rounds: int, forest: Callable[[], Forest]) -> None:
        self._rounds = rounds
        self._forest = forest
        self._real: Booster | None = None

    def restore(self, state: CallbackState) -> None:
        self.overrides, self._attributes = state.overrides, dict(state.attributes)
        self._real = None

    def real(self) -> Booster:
        if self._real is None:
            state = CallbackState(self.overrides, self._attributes)
            self._real = run_locally(lambda: self._plan.finished_model(self._forest(), state))
        return self._real

    def num_boosted_rounds(self) -> int:
        return self._rounds

    def attr(self, key: str) -> str | None:
        return self._attributes.get(key)

    def attributes(self) -> dict[str, Any]:
        return dict(self._attributes)

    def set_attr(self, **kwargs: Any) -> None:
        merged = self._attributes | kwargs
        self._attributes = {key: str(value) for key, value in merged.items() if value is not None}
        self._changed()

    def set_param(self, params: Any, value: str | None = None) -> None:
        if isinstance(params, str):
            params = {params: value}
        for name, new in params.items() if isinstance(params, Mapping) else params:
            if name in _FIXED or (name in DROPOUT and not self._plan.dropout):
                raise _cannot_change(name)
            if new is not None:
                self._override(name, str(new.tolist() if isinstance(new, np.ndarray) else new))

    def load_config(self, config: str) -> None:
        for name, value in leaves(json.loads(config)):
            if name in DROPOUT and float(value) and not self._plan.dropout:
                raise _cannot_change(name)
        before, after = self._fixed_under(()), self._fixed_under(((LOAD_CONFIG, config),))
        for name in before:
            if after[name] != before[name]:
                raise _cannot_change(name)
        self._override(LOAD_CONFIG, config)

    def load_model(self, fname: Any) -> None:
        raise ConfigError("A callback cannot replace the model. Pass it as xgb_model.")

    def _fixed_under(self, overrides: Overrides) -> dict[str, object]:
        """XGBoost ignores parts of a configuration, so a booster with no trees tries it out."""

        def ask() -> str:
            treeless = Forest(self._forest().header).build()
            return self._plan.booster_config.booster(treeless, overrides).save_config()

        return fixed_settings(run_locally(ask))

    def _override(self, name: str, value: str) -> None:
        self.overrides = (*(pair for pair in self.overrides if pair[0] != name), (name, value))
        self._changed()

    def _changed(self) -> None:
        self.changes += 1
        self._real = None


class Callbacks:
    """One rank's copies of the callbacks, called in order."""

    def __init__(self, callbacks: Sequence[TrainingCallback], view: ModelView) -> None:
        self._view = view
        self._named: dict[str, Any] = {}
        seen: Counter[str] = Counter()
        for each in callbacks:
            seen[kind := type(each).__name__] += 1
            self._named[kind if seen[kind] == 1 else f"{kind} {seen[kind]}"] = each
        self.may_differ = any(hasattr(each, "state_dict") for each in callbacks)
        """Whether this rank may remember something that the others do not."""
        self.may_stop_before = any(
            type(each).before_iteration.__module__ != callback.__name__ for each in callbacks
        )

    def before_training(self) -> None:
        for name in self._named:
            if self._call(name, "before_training", self._view) is not self._view:
                raise ConfigError(f"{name}.before_training must return the model that it is given.")

    def ask_to_stop(self, method: str, epoch: int, history: History) -> bool:
        """Call each one's `before_iteration` or `after_iteration`, even after one says stop."""
        answers = [self._call(name, method, self._view, epoch, history) for name in self._named]
        return any(answers)

    def after_training(self) -> Booster:
        model: Booster = self._view
        for name in self._named:
            model = self._call(name, "after_training", model)
            if not isinstance(model, Booster):
                raise ConfigError(f"{name}.after_training must return the model.")
        return model

    def state(self) -> CallbackState:
        states = {}
        for name, each in self._named.items():
            state = save_fields(each)
            if hasattr(each, "state_dict"):
                state["state_dict"] = _as_json(name, self._call(name, "state_dict"))
            if state:
                states[name] = state
        return CallbackState(self._view.overrides, self._view.attributes(), states)

    def restore(self, state: CallbackState) -> None:
        self._view.restore(state)
        for name, each in self._named.items():
            fields = state.callbacks.get(name, {})
            restore_fields(each, {key: fields[key] for key in fields if key != "state_dict"})
            if "state_dict" in fields and hasattr(each, "load_state_dict"):
                self._call(name, "load_state_dict", _as_json(name, fields["state_dict"]))

    def _call(self, name: str, method: str, *arguments: Any) -> Any:
        each, before = self._named[name], self._view.changes
        with user_code(f"{name}.{method}"):
            answer = getattr(each, method)(*arguments)
        if self._view.changes != before and type(each).__module__ != callback.__name__:
            self.may_differ = True
        return answer


def check(callbacks: Sequence[Any]) -> None:
    for each in callbacks:
        if not isinstance(each, TrainingCallback):
            raise ConfigError(f"A callback must be an xgboost TrainingCallback, not {each!r}.")
        if hasattr(each, "state_dict") != hasattr(each, "load_state_dict"):
            raise ConfigError(
                f"{type(each).__name__} needs both state_dict and load_state_dict, or neither."
            )


def _cannot_change(name: str) -> ConfigError:
    return ConfigError(f"{name} cannot change during a run. Set it in params.")


def _as_json(name: str, state: Any) -> Any:
    try:
        return json.loads(json.dumps(state))
    except (TypeError, ValueError) as error:
        raise ConfigError(f"{name}.state_dict must return JSON types: {error}.") from None
