"""Optuna prunes with a study in memory, since its trial is told on the driver."""

import optuna
import pytest
from optuna_integration import XGBoostPruningCallback
from xgboost.callback import TrainingCallback

import regrow
from tests import support
from tests.support import BINARY, Events

ENDLESS = 1_000_000


@pytest.fixture(scope="module")
def loaded():
    evals = [(support.binary(500, 1), "valid")]
    with regrow.load(support.binary(), evals=evals, workers=regrow.Workers(2, cpus=1)) as data:
        yield data


def by_handler(trial, key):
    name, _, metric = key.partition("-")

    def report(event):
        if event["kind"] == "round":
            trial.report(event["metrics"][name][metric], event["round"])
            if trial.should_prune():
                raise optuna.TrialPruned

    return {"on_event": report}


def by_callback(trial, key):
    return {"callbacks": [XGBoostPruningCallback(trial, key)]}


@pytest.mark.parametrize("reporting", [by_handler, by_callback])
@pytest.mark.parametrize(("call", "key"), [("train", "valid-logloss"), ("cv", "test-logloss")])
def test_a_pruned_trial_stops_and_the_next_one_runs(loaded, reporting, call, key):
    def objective(trial):
        params, rounds = (BINARY, 5) if trial.number % 2 else (BINARY | {"eta": 0}, ENDLESS)
        getattr(loaded, call)(params, rounds, verbose_eval=False, **reporting(trial, key))
        return 0

    study = optuna.create_study(pruner=optuna.pruners.ThresholdPruner(upper=0.68, n_warmup_steps=3))
    study.optimize(objective, n_trials=4)
    assert [(trial.state.name, trial.last_step) for trial in study.trials] == [
        ("PRUNED", 3),
        ("COMPLETE", 4),
    ] * 2
    loaded.train(BINARY, 1, verbose_eval=False, on_event=(events := Events()))
    assert not events.of("loading")


class Holder(TrainingCallback):
    def __init__(self, trial):
        self.trial = trial


def test_a_callback_that_holds_a_trial_is_told_that_it_gets_a_copy(loaded, caplog):
    loaded.train(BINARY, 1, verbose_eval=False, callbacks=[Holder(optuna.create_study().ask())])
    assert "Holder runs on the workers, so it has only a copy" in caplog.text


def test_so_is_one_that_closes_over_it(loaded, caplog):
    trial = optuna.create_study().ask()

    class Closure(TrainingCallback):
        def after_iteration(self, model, epoch, evals_log):
            trial.report(0, epoch)

    loaded.train(BINARY, 1, verbose_eval=False, callbacks=[Closure(), Holder(optuna.TrialPruned)])
    assert "Closure runs on the workers" in caplog.text
    assert "Holder" not in caplog.text


def test_a_subclass_of_optunas_callback_sees_all_rounds_and_cannot_ask_for_a_stop(loaded):
    class Stop(XGBoostPruningCallback):
        def after_iteration(self, model, epoch, evals_log):
            return len(evals_log["valid"]["logloss"]) == 3

    with pytest.raises(regrow.ConfigError, match="only by raising TrialPruned"):
        loaded.train(BINARY, 5, callbacks=[Stop(optuna.create_study().ask(), "valid-logloss")])
