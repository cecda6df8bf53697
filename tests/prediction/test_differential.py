"""Whatever `Booster.predict` is asked, `regrow.predict` gives its result or refuses as it does."""

import random
import re

import numpy as np
import pytest
import scipy.sparse
import xgboost
from xgboost.core import XGBoostError

import regrow
from regrow.prediction import predictor
from regrow.xgb.version import REPEATS_SAMPLES
from tests.support import rows

pytestmark = pytest.mark.core

FEATURES, SIGNAL = rows(60, width=4)
FEATURES[::7, 1] = np.nan
BOOSTERS = {
    "gbtree": {},
    "dart": {"booster": "dart", "rate_drop": 0.5, "verbosity": 0},
    "gblinear": {"booster": "gblinear"},
    "forest": {"num_parallel_tree": 2, "subsample": 0.7},
    "vector leaves": {"multi_strategy": "multi_output_tree"},
}
KINDS = ["output_margin", "pred_leaf", "pred_contribs", "pred_interactions"]
RANGES = [(0, 0), (0, 0), (0, 0), (0, 1), (0, 2), (1, 3), (2, 0), (2, 2), (2, 1), (0, 9)]


def objectives():
    """XGBoost lists them when it is given one that it does not know."""
    with pytest.raises(XGBoostError) as caught:
        xgboost.train({"objective": "?"}, xgboost.DMatrix(FEATURES, SIGNAL), 1)
    names = re.findall(r"Objective candidate: (\S+)", str(caught.value))
    assert {"reg:squarederror", "multi:softmax", "survival:aft"} <= set(names)
    return sorted(names)


def fit(objective, settings, targets):
    label = np.column_stack([SIGNAL > 0, SIGNAL > 1][:targets])
    params = {"objective": objective, "max_depth": 2, "nthread": 1, "verbosity": 0, **settings}
    matrix = xgboost.DMatrix(FEATURES, label + objective.endswith("gamma"))
    if objective.startswith("multi:"):
        params["num_class"] = 3
    elif objective.startswith("rank:"):
        matrix.set_group([20] * 3)
    elif objective == "survival:aft":
        matrix.set_info(label_lower_bound=np.exp(SIGNAL), label_upper_bound=np.exp(SIGNAL) + 1)
    elif found := re.fullmatch(r"reg:(quantile|expectile)error", objective):
        params[f"{found[1]}_alpha"] = [0.2, 0.8][:targets]
        matrix.set_label(SIGNAL)
    return xgboost.train(params, matrix, 3)


def models(objective):
    """Of each booster, those with one and two outputs that XGBoost can train."""
    several = not objective.startswith(("multi:", "rank:", "survival:"))
    for name, settings in BOOSTERS.items():
        for targets in (1, 2) if several else (1,):
            try:
                yield f"{name}, {targets} targets", fit(objective, settings, targets)
            except XGBoostError:
                assert (name, targets) != ("gbtree", 1)


def draw(rng):
    options = dict.fromkeys(rng.sample(KINDS, rng.choice([0, 1, 1, 1, 1, 1, 1, 2])), True)
    flags = {"approx_contribs": 0.3, "strict_shape": 0.5, "training": 0.2}
    options |= {name: rng.random() < chance for name, chance in flags.items()}
    return options | {"iteration_range": rng.choice(RANGES)}


@pytest.mark.parametrize("objective", objectives())
def test_any_options_give_xgboosts_result_or_its_refusal(objective, monkeypatch):
    monkeypatch.setattr(predictor, "_MOST_CELLS", 40)  # The rows then come in several batches.
    rng, compared = random.Random(objective), 0
    for name, booster in models(objective):
        outputs = booster.predict(xgboost.DMatrix(FEATURES), output_margin=True)
        for _ in range(6):
            options, count = draw(rng), rng.choice([0, 1, 2, 45])
            features = rng.choice([np.asarray, scipy.sparse.csr_matrix])(FEATURES[: count or 1])
            margin = rng.choice([None, None, outputs[: count or 1]])
            data = regrow.Data(
                features[:count], base_margin=None if margin is None else margin[:count]
            )
            case = f"{name}, {count} rows, margin: {margin is not None}, {options}"
            try:
                matrix = xgboost.DMatrix(features, base_margin=margin)
                # A copy, since a prediction with dropout moves the booster's random numbers on.
                expected = booster.copy().predict(matrix, **options)
            except ValueError:
                with pytest.raises(regrow.ConfigError):
                    regrow.predict(booster, data, **options)
                continue
            found = regrow.predict(booster, data, **options)
            if not REPEATS_SAMPLES and name.startswith("dart") and options["training"]:
                assert found.shape == expected[:count].shape  # Its draws cannot be repeated.
                continue
            # For no rows XGBoost forgets the other dimensions, so one row's shape is the guide.
            assert (found.shape, found.dtype) == (expected[:count].shape, expected.dtype), case
            np.testing.assert_allclose(found, expected[:count], rtol=1e-5, atol=1e-6, err_msg=case)
            compared += 1
    assert compared >= 5


def test_dropout_leaves_the_same_trees_out_for_every_batch(monkeypatch):
    monkeypatch.setattr(predictor, "_MOST_CELLS", 1)
    booster = xgboost.train(BOOSTERS["dart"], xgboost.DMatrix(FEATURES, SIGNAL), 40)
    same_rows = np.repeat(FEATURES[:1], 20, axis=0)
    [value] = set(regrow.predict(booster, same_rows, training=True))
    assert value != regrow.predict(booster, same_rows)[0]
