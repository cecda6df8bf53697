"""A backtest from a job file, with no script around it."""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import regrow
from regrow.cli import main
from tests.support import rows

JOB = """
path = "sales.csv"
label = "y"
ignore = ["day", "id"]
extra = ["id"]
keep = ["id"]
workers = 1
rounds = 3
quiet = true
param = { objective = "reg:quantileerror", quantile_alpha = [0.1, 0.9] }

[cv]
predictions = "held-out"
overwrite = true
named-columns = true
"""
CONDITIONS = """
fold-train = ["day < DATE '${DS}' - 7"]
fold-test = ["day >= DATE '${DS}'"]
"""
METRICS = """
import regrow

def ids(predictions, matrix):
    return "ids", regrow.extra(matrix)["id"].sum()
"""


@pytest.fixture(autouse=True)
def _job(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    features, label = rows(600)
    days = pd.Timestamp("2026-01-01") + pd.to_timedelta(np.arange(600) // 10, "D")
    frame = pd.DataFrame(features).add_prefix("x").assign(y=label, day=days, id=np.arange(600))
    frame.to_csv("sales.csv", index=False)
    Path("job.toml").write_text(JOB)
    Path("backtest_metrics.py").write_text(METRICS)
    yield
    sys.modules.pop("backtest_metrics", None)


def run(words):
    return main([*words.split(), "--config", "job.toml"])


def test_cv_writes_held_out_predictions_and_evaluate_takes_a_function(capsys, monkeypatch):
    with regrow.keep_workers():
        assert run("cv --time day --gap 7d --folds 2") == 0
        assert "scored from 2026-01-21, 2026-02-10\n" in capsys.readouterr().out
        by_time = pd.read_parquet("held-out")
        assert list(by_time) == ["id", "quantile_0.1", "quantile_0.9"]
        assert list(by_time.dropna().id) == list(range(200, 600))

        assert run("cv --custom-metric backtest_metrics:ids --folds 2") == 0
        assert capsys.readouterr().out.startswith("After 3 rounds. For the best, pass --maximize")

        assert run("cv --time day --gap 7d --folds 2 --maximize --iteration-range best") == 0
        assert "Best after 1 round\n" in capsys.readouterr().out
        worst = pd.read_parquet("held-out")
        assert run("cv --time day --gap 7d --folds 2 --rounds 1") == 0
        pd.testing.assert_frame_equal(pd.read_parquet("held-out"), worst)

        Path("job.toml").write_text(JOB + CONDITIONS)
        monkeypatch.setenv("DS", "2026-02-10")
        assert run("cv") == 0
        pd.testing.assert_frame_equal(pd.read_parquet("held-out").dropna(), by_time[400:])

        assert run("train") == 0
        capsys.readouterr()
        assert run("evaluate model.ubj --metric backtest_metrics:ids --json") == 0
        assert capsys.readouterr().out == '{"ids": 179700.0}\n'
    monkeypatch.setenv("DS", "2026-02-10' OR '1")
    assert run("cv") != 0


@pytest.mark.parametrize(
    ("flags", "reason"),
    [
        ("--keep idd", "'idd' (in keep)"),
        ("--predictions sales.csv", "not an empty folder"),
        ("--shap-columns", "needs pred_contribs"),
        ("--column-name a --column-name a", "repeats a name"),
        ("--column-name day --keep day", "Cannot keep 'day'"),
        ("--kind leaf", "no SHAP values or leaves"),
        ("--fold-train true", "one --fold-test for each"),
        ("--gap 7d", "gap needs time"),
        ("--time dy", "'dy' (for the folds)"),
    ],
)
def test_a_slip_is_refused_before_any_training(flags, reason, capsys):
    assert run(f"cv {flags} --resources absent=1 --wait-seconds 1") == 1
    assert reason in capsys.readouterr().err
