"""What a new user does first. `make test-wheel` runs this on the wheels, away from the checkout."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xgboost

import regrow
import regrow.sklearn
import xgboost_ray

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "error::FutureWarning")

CITIES = np.array(["Oslo", "Évora", "Lima", "Łódź"])
FRAME = pd.DataFrame({"city": CITIES[np.arange(400) % 4], "hour": np.arange(400) % 7})
LATE = FRAME["city"].isin(["Évora", "Lima"]).to_numpy()


def test_regrow_is_the_installed_one():
    assert Path(regrow.__file__).is_relative_to(sys.prefix)


def test_the_demo_survives_its_kills_with_no_warning_from_a_library(tmp_path):
    demo = [sys.executable, Path(__file__).with_name("flights.py"), tmp_path]
    done = subprocess.run(demo, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("It cost") == 2
    assert "the same, byte for byte" in done.stdout
    assert "warning" not in (done.stdout + done.stderr).lower()


def test_text_categories_are_predicted_as_plain_xgboost_predicts_them(tmp_path):
    data = regrow.Data(FRAME, LATE)
    regrow.train({}, data, 5, workers=1).booster.save_model(tmp_path / "model.json")
    predicted = regrow.predict(tmp_path / "model.json", FRAME, workers=1)
    plain = xgboost.Booster(model_file=tmp_path / "model.json")
    np.testing.assert_array_equal(
        predicted, plain.inplace_predict(FRAME.astype({"city": "category"}))
    )
    np.testing.assert_array_equal(predicted > 0.5, LATE)


def test_an_estimator_learns():
    assert (
        regrow.sklearn.Classifier(n_estimators=5, workers=1).fit(FRAME, LATE).score(FRAME, LATE)
        == 1
    )


def test_the_drop_in_trains():
    matrix = xgboost_ray.RayDMatrix(FRAME[["hour"]], FRAME["hour"])
    booster = xgboost_ray.train({}, matrix, 30, ray_params=xgboost_ray.RayParams(num_actors=1))
    np.testing.assert_allclose(booster.inplace_predict(FRAME[["hour"]]), FRAME["hour"], atol=0.01)
