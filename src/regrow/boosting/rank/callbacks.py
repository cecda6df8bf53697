"""Runs one rank's callbacks, and saves and restores what they remember."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Sequence
from typing import Any

from xgboost import Booster, callback
from xgboost.callback import TrainingCallback

from regrow.boosting.rank.view import ModelView
from regrow.boosting.snapshot import CallbackState, History
from regrow.errors import ConfigError
from regrow.runtime.failure import user_code
from regrow.xgb.callbacks import restore_fields, save_fields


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


def _as_json(name: str, state: Any) -> Any:
    try:
        return json.loads(json.dumps(state))
    except (TypeError, ValueError) as error:
        raise ConfigError(f"{name}.state_dict must return JSON types: {error}.") from None
