"""`regrow evaluate`, and the flags of `regrow predict` that choose rounds and columns."""

import json

import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import regrow
from regrow.cli import main
from tests.prediction import flights


def test_a_saved_model_is_scored_and_explained_with_no_word_of_its_derive(
    ray_cluster, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    model, rows = flights.model(), flights.flights(seed=1)
    model.best_iteration = 2
    model.save_model("model.ubj")
    rows.to_parquet("rows.parquet")
    common = ["model.ubj", "rows.parquet", "--iteration-range=best", "--workers=1"]
    scoring = ["evaluate", *common, "--label=late", "--weight=stops", "--metric=auc"]
    shap = ["--output=shap", "--kind=contribs", "--shap-columns"]
    with regrow.keep_workers():
        assert main([*scoring, "--json"]) == main(scoring) == main(["predict", *common, *shap]) == 0

    best, matrix = model[:3], flights.matrix(rows)
    auc = roc_auc_score(rows.late, best.predict(matrix), sample_weight=rows.stops)
    as_json, as_text = capsys.readouterr().out.splitlines()
    assert json.loads(as_json) == {"auc": pytest.approx(auc)}
    assert as_text == f"auc  {auc:.6g}"
    assert (pd.read_parquet("shap") == best.predict(matrix, pred_contribs=True)).all(axis=None)
