"""What the data layer promises, seen from a real run."""

import os

import pandas as pd
import pytest

import regrow
from regrow import Data, DataError
from regrow.chaos import Kill
from tests.data.test_reloading import CHANGED, linked, swapped
from tests.training.callbacks import held_at

pytestmark = pytest.mark.usefixtures("ray_cluster")


def test_a_replacement_refuses_the_files_of_a_repointed_link(tmp_path):
    link, repoint = linked(tmp_path, swapped("x"))
    events, repointed = [], tmp_path / "repointed"

    def on_event(event):
        if event["kind"] == "generation" and not repointed.exists():
            repoint()
            repointed.touch()
        events.append(event["kind"])

    options = {"callbacks": [held_at(0, repointed)], "chaos": [Kill(1, round=5)]}
    with pytest.raises(DataError, match=CHANGED):
        regrow.train({}, Data(link, "y"), 10, workers=2, on_event=on_event, **options)
    assert "halted" in events


@pytest.mark.slow
def test_a_relative_path_in_a_real_tune_trial(tmp_path, monkeypatch):
    from ray import tune

    pd.DataFrame({"x": [0, 1], "y": [0, 1]}).to_csv(tmp_path / "a.csv", index=False)
    monkeypatch.chdir(tmp_path)
    before = Data("a.csv", "y")

    def trial(config):
        from regrow.data import open_input

        assert not os.path.exists("a.csv")
        inside = Data(os.path.relpath(tmp_path / "a.csv", os.environ["TUNE_ORIG_WORKING_DIR"]), "y")
        return {"columns": sum(len(open_input(each).source.names()) for each in (before, inside))}

    config = tune.RunConfig(storage_path=str(tmp_path / "results"), verbose=0)
    [result] = tune.Tuner(trial, run_config=config).fit()
    assert result.metrics["columns"] == 4
