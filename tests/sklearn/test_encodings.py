"""Codes, classes and names mean the same outside the estimators and the drop-in as inside."""

import numpy as np
import pandas
import pytest
import xgboost

import regrow
import xgboost_ray
from regrow.rundir import RunReader
from regrow.sklearn import Classifier
from regrow.sklearn.fits import fit_folder
from tests import support
from xgboost_ray import RayDMatrix

X, SIGNAL = support.rows(300, width=3)
Y = SIGNAL > 0
CODES = np.column_stack([np.where(Y, 3, 1), X[:, 1]])
ONE = {"num_actors": 1}
SCALE = 1


@pytest.mark.core
@pytest.mark.parametrize("rows", [CODES, pandas.DataFrame(CODES, columns=["k", "x"])], ids=type)
def test_numbers_marked_as_categories_keep_their_codes(no_workers, rows):
    ours = Classifier(n_estimators=3, feature_types=["c", "q"]).fit(rows, Y)
    theirs = xgboost.XGBClassifier(n_estimators=3, feature_types=["c", "q"]).fit(CODES, Y)
    expected = theirs.predict_proba(CODES)[:, 1]
    np.testing.assert_array_equal(ours.predict_proba(rows)[:, 1], expected)
    np.testing.assert_array_equal(ours.get_booster().inplace_predict(CODES), expected)
    matrix = RayDMatrix(rows, Y, feature_types=["c", "q"])
    booster = xgboost_ray.train({"objective": "binary:logistic"}, matrix, 3, ray_params=ONE)
    np.testing.assert_array_equal(booster.inplace_predict(CODES), expected)


def test_classes_that_the_rows_lack_keep_their_places(no_workers):
    labels = np.array([0, 2, 3])[np.digitize(SIGNAL, [-1, 1])]
    first = Classifier(n_estimators=2, num_class=4).fit(X, labels)
    more = Classifier(n_estimators=2).fit(X, labels, xgb_model=first.get_booster())
    for model in (first, more):
        assert list(model.classes_) == [0, 1, 2, 3]
        assert set(model.predict_proba(X).argmax(axis=1)) == {0, 2, 3}


def test_checkpoints_hold_the_classes(ray_cluster, tmp_path):
    model = Classifier(n_estimators=2, workers=1, run_dir=tmp_path).fit(X, np.where(Y, "u", "v"))
    (loaded := Classifier()).load_model(bytearray(RunReader(model.run_dir_).latest(print).model))
    assert list(loaded.classes_) == ["u", "v"]


def test_a_changed_global_makes_another_fit(monkeypatch):
    arguments = {"params": {}, "obj": lambda labels, found: [SCALE * np.sign(x) for x in found]}
    before = fit_folder("runs", arguments)
    assert fit_folder("runs", arguments) == before
    monkeypatch.setitem(globals(), "SCALE", 2)
    assert fit_folder("runs", arguments) != before


def test_feature_names_rename_columns_in_order(no_workers):
    matrix = RayDMatrix(pandas.DataFrame(X, columns=[*"abc"]), Y, feature_names=[*"xyz"])
    first = xgboost_ray.train({}, matrix, 2, ray_params=ONE)
    more = xgboost_ray.train({}, matrix, 2, ray_params=ONE, xgb_model=first)
    assert (more.num_boosted_rounds(), more.feature_names) == (4, [*"xyz"])
    np.testing.assert_array_equal(xgboost_ray.predict(more, matrix, ONE), more.inplace_predict(X))
    with pytest.raises(ValueError, match="mismatch"):
        xgboost_ray.predict(more, RayDMatrix(X, feature_names=[*"zyx"]), ONE)


def test_rows_that_xgboost_refuses_are_a_data_error():
    model = xgboost.train({}, xgboost.DMatrix(X, Y), 1)
    with pytest.raises(regrow.DataError, match="inf"):
        regrow.predict(model, np.full((1, 3), np.inf), pred_contribs=True)


@pytest.mark.parametrize("types", [None, ["c", "q"]])
def test_a_loaded_estimator_finds_its_categories_by_name(no_workers, tmp_path, types):
    kinds = CODES[:, 0] if types else pandas.Categorical(CODES[:, 0].astype(int) - 2)
    rows = pandas.DataFrame({"k": kinds, "delay": np.arange(300) % 9 - 7})
    fitted = Classifier(n_estimators=3, feature_types=types).fit(rows, Y ^ (rows.delay > -3))
    fitted.save_model(tmp_path / "model.ubj")
    (loaded := Classifier()).load_model(tmp_path / "model.ubj")
    shuffled = rows.astype(int).assign(id=10**7)[["delay", "id", "k"]]
    for model in fitted, loaded:
        np.testing.assert_array_equal(model.predict_proba(shuffled), fitted.predict_proba(rows))
