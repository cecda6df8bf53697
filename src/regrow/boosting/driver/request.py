"""The arguments of `train`, checked before any work."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from xgboost.callback import EarlyStopping, TrainingCallback

from regrow.boosting import devices
from regrow.boosting.plan import UserCode
from regrow.boosting.rank import callbacks
from regrow.chaos import Fault, check_faults
from regrow.config import Network, Recovery, Workers, as_workers, check_kind, check_whole
from regrow.data import Data
from regrow.errors import ConfigError
from regrow.rundir import RunDir
from regrow.xgb import parameters
from regrow.xgb.booster import BoosterConfig, StartModel, open_model
from regrow.xgb.parameters import Params


@dataclass
class Request:
    """The arguments of `train`. Making one checks them."""

    params: Params
    data: Data
    num_boost_round: int
    evals: Sequence[tuple[Data, str]] | None
    obj: Callable[..., Any] | None
    custom_metric: Callable[..., Any] | None
    maximize: bool | None
    early_stopping_rounds: int | None
    verbose_eval: bool | int | None
    xgb_model: StartModel | None
    callbacks: Sequence[TrainingCallback] | None
    workers: int | Workers | None
    recovery: Recovery | None
    network: Network | None
    run_dir: str | os.PathLike[str] | None
    resume: str
    external_memory: bool | str | os.PathLike[str]
    chaos: Sequence[Fault] | None
    on_event: Callable[[dict[str, Any]], object] | None

    def __post_init__(self) -> None:
        self._check_kinds()
        self.rounds = int(self.num_boost_round)
        self.faults = check_faults(self.chaos)
        self.eval_sets = _eval_sets(self.evals)
        self.user_code = UserCode(self.obj, self.custom_metric, self._all_callbacks())
        self.start = None if self.xgb_model is None else open_model(self.xgb_model)
        # A model file has no configuration, only the defaults of the booster that loaded it.
        from_file = isinstance(self.xgb_model, str | os.PathLike | bytes | bytearray)
        config = None
        if self.start and not from_file:
            config = parameters.rename_objective(self.start.save_config())
        params, workers = parameters.as_pairs(self.params), as_workers(self.workers)
        devices.check_parameter(dict(params).get("device"), workers)
        if self.external_memory and workers and workers.gpus:
            raise ConfigError("external_memory is for CPUs. Leave it out, or leave gpus out.")
        self.booster_config = BoosterConfig(
            tuple(pair for pair in params if pair[0] != "device"), config
        )
        self.resolved = parameters.resolve(self.booster_config, self.start)
        if self.external_memory and self.resolved.approx:
            raise ConfigError("external_memory needs tree_method='hist', not 'approx'.")
        self.tables: dict[str, Any] = {}  # each table's snapshot: as recorded, and then as opened
        if self.run_dir is not None:
            self.tables = RunDir.check(self.run_dir, resume=self.resume).get("tables", {})
        elif self.resume not in ("auto", "never"):
            raise ConfigError(f"resume={self.resume!r} needs a run_dir, and none is given.")

    def params_by_name(self) -> dict[str, Any]:
        pairs = self.booster_config.params
        metrics = [value for name, value in pairs if name == "eval_metric"]
        return dict(pairs) | ({"eval_metric": metrics} if metrics else {})

    def _check_kinds(self) -> None:
        _check_data("data", self.data)
        check_whole("num_boost_round", self.num_boost_round, least=0)
        if not isinstance(self.verbose_eval, bool | None):
            check_whole("verbose_eval", self.verbose_eval, least=0)
        check_kind("recovery", self.recovery, Recovery)
        check_kind("network", self.network, Network)
        check_kind("run_dir", self.run_dir, str, os.PathLike)
        check_kind("callbacks", self.callbacks, list, tuple)
        check_kind("external_memory", self.external_memory, bool, str, os.PathLike)
        for name in ("obj", "custom_metric", "on_event"):
            if (function := getattr(self, name)) is not None and not callable(function):
                raise ConfigError(f"{name} must be a function, not {function!r}.")

    def _all_callbacks(self) -> list[TrainingCallback]:
        given = list({id(each): each for each in self.callbacks or ()}.values())
        callbacks.check(given)
        if self.early_stopping_rounds is not None:
            check_whole("early_stopping_rounds", self.early_stopping_rounds, least=0)
        if self.early_stopping_rounds:
            given.append(EarlyStopping(rounds=self.early_stopping_rounds, maximize=self.maximize))
        if not self.eval_sets and any(type(each) is EarlyStopping for each in given):
            raise ConfigError("Early stopping needs an evaluation set. Pass one in evals.")
        return given


def _eval_sets(evals: Sequence[tuple[Data, str]] | None) -> dict[str, Data]:
    check_kind("evals", evals, list, tuple)
    sets: dict[str, Data] = {}
    for pair in evals or ():
        if not (isinstance(pair, tuple | list) and len(pair) == 2 and isinstance(pair[1], str)):
            raise ConfigError("evals must be a list of pairs, such as [(Data(...), 'valid')].")
        data, name = pair
        _check_data(f"The evaluation set {name!r}", data)
        if name in sets:
            raise ConfigError(f"Two evaluation sets are named {name!r}. Rename one.")
        sets[name] = data
    return sets


def _check_data(name: str, data: object) -> None:
    if not isinstance(data, Data):
        raise ConfigError(
            f"{name} must be a regrow.Data, such as Data('rows.parquet', label='y') or "
            f"Data(features, labels), not {type(data).__name__}."
        )
