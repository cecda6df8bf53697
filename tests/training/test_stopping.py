"""`regrow stop` ends a fit after its round, and the same call ends with the undisturbed bytes."""

import sys
import time

import pandas as pd
import pytest
from xgboost import Booster
from xgboost.callback import EarlyStopping

import regrow
from regrow.chaos import Kill
from regrow.cli import main
from regrow.cli.flags import RunFlags
from regrow.report.status import StatusReader
from regrow.rundir import RunReader
from tests import support
from tests.rundir.support import hurry
from tests.support import BINARY, Events, assert_same, train
from tests.training.callbacks import After

ROUNDS = 60
DATA, EVALS = support.binary(), [(support.binary(seed=1), "valid")]


class StopAt(Events):
    """Runs `regrow stop` at the first event of a kind, or at a later one."""

    def __init__(self, kind, run_dir, number=1):
        self.kind, self.run_dir, self.number = kind, str(run_dir), number

    def __call__(self, event):
        self.append(event)
        if self.of(self.kind)[self.number - 1 :] == [event]:
            assert main(["stop", self.run_dir, "--wait-seconds", "0"]) == 0


def dawdle():
    """Leaves a request 15 s to arrive."""
    return After(lambda model, epoch: time.sleep(15 / ROUNDS))


@pytest.fixture(autouse=True)
def _short_waits(monkeypatch):
    hurry(monkeypatch.setattr)


def models(result):
    return [each.save_raw() for each in getattr(result, "boosters", None) or [result.booster]]


def test_fits_on_loaded_data_stop_and_go_on(tmp_path):
    with regrow.load(DATA, evals=EVALS, workers=regrow.Workers(2, cpus=1)) as loaded:
        for fit in loaded.train, loaded.cv:
            run_dir = tmp_path / fit.__name__
            events = StopAt("round", run_dir)
            early = fit(BINARY, ROUNDS, run_dir=run_dir, callbacks=[dawdle()], on_event=events)
            done = len(events.of("round"))
            assert (early.stopped, early.recoveries, events.of("halted")) == (True, [], [])
            assert [event["rounds"] for event in events.of("stopped")] == [done]
            status = StatusReader(RunReader(run_dir)).look()
            assert (status.state, status.round, status.checkpoint) == ("stopped", done, done)
            assert 0 < done < ROUNDS
            shorter = fit(BINARY, done)
            assert (models(early), early.history) == (models(shorter), shorter.history)

            events = Events()
            resumed, whole = (
                fit(BINARY, ROUNDS, run_dir=run_dir, on_event=events),
                fit(BINARY, ROUNDS),
            )
            assert (resumed.stopped, events.of("round")[0]["round"]) == (False, done)
            assert (models(resumed), resumed.history) == (models(whole), whole.history)
            assert not events.of("resumed")

        best = [EarlyStopping(rounds=3, save_best=True)]
        result = loaded.train(BINARY, 500, callbacks=best, run_dir=tmp_path / "best")
        assert result.booster.num_boosted_rounds() < len(result.history["valid"]["logloss"])
        assert_same(regrow.read_run(tmp_path / "best"), result)


def test_a_call_stops_while_it_waits_for_machines_and_while_it_trains(tmp_path):
    absent = regrow.Workers(1, cpus=1, resources={"absent": 1})
    with pytest.raises(regrow.RunDirError, match="before it had trained"):
        train(
            BINARY,
            DATA,
            ROUNDS,
            workers=absent,
            evals=EVALS,
            run_dir=tmp_path,
            on_event=StopAt("waiting", tmp_path),
        )
    assert StatusReader(RunReader(tmp_path)).look().state == "stopped"

    options = {"workers": regrow.Workers(1, cpus=1), "evals": EVALS}
    with regrow.keep_workers():
        stop = {"callbacks": [dawdle()], "on_event": StopAt("round", tmp_path)}
        early = train(BINARY, DATA, ROUNDS, run_dir=tmp_path, **options, **stop)
        assert early.stopped
        with pytest.raises(regrow.RunDirError) as unfinished:
            regrow.read_run(tmp_path)
        assert unfinished.value.booster.save_raw() == early.booster.save_raw()
        whole = train(BINARY, DATA, ROUNDS, **options)
        assert_same(train(BINARY, DATA, ROUNDS, run_dir=tmp_path, **options), whole)
    assert_same(regrow.read_run(tmp_path), whole)


def test_the_command_saves_the_best_rounds_of_a_stopped_run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    features, label = support.rows(500, 0)
    pd.DataFrame(features).add_prefix("x").assign(y=label).to_parquet("rows.parquet")
    flags = "--label y --eval rows.parquet --workers 1 --run-dir run --quiet --save-best"
    # The error falls in every round, so the first has the highest.
    flags += f" --maximize --rounds {ROUNDS} --early-stopping-rounds {ROUNDS}"
    flags += f" --callback {__name__}:dawdle"
    stop = StopAt("round", "run", number=3)
    monkeypatch.setattr(RunFlags, "tracked", lambda self, on_event: stop)
    assert main(["train", "rows.parquet", *flags.split()]) == 0
    assert "Wrote the model so far" in capsys.readouterr().err
    assert 1 < stop.of("stopped")[0]["rounds"] < ROUNDS
    assert Booster(model_file="model.ubj").num_boosted_rounds() == 1


@pytest.mark.promise
def test_a_call_stops_during_a_recovery(tmp_path):
    options = {"workers": regrow.Workers(2, cpus=1), "evals": EVALS}
    events, chaos = StopAt("halted", tmp_path), [Kill(1, round=5)]
    early = train(BINARY, DATA, ROUNDS, run_dir=tmp_path, chaos=chaos, on_event=events, **options)
    assert early.stopped
    assert (len(events.of("worker_lost")), events.of("resumed")) == (1, [])
    with regrow.keep_workers():
        whole = train(BINARY, DATA, ROUNDS, **options)
        assert_same(train(BINARY, DATA, ROUNDS, run_dir=tmp_path, **options), whole)
