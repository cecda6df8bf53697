"""Several outputs as columns of their own."""

import pandas as pd
import pytest
import xgboost
from numpy.testing import assert_array_equal

import regrow
from regrow import ConfigError
from tests import support

FEATURES, SIGNAL = support.rows(200)
FRAME = pd.DataFrame(FEATURES).add_prefix("x")
QUANTILES = {"objective": "reg:quantileerror", "quantile_alpha": [0.1, 0.5, 0.975]}
CLASSES = {"objective": "multi:softprob", "num_class": 3}


def model(params, labels=SIGNAL, **attributes):
    booster = xgboost.train(params, xgboost.DMatrix(FRAME, labels), 2)
    booster.set_attr(**attributes)
    return booster.save_raw()


@pytest.mark.core
@pytest.mark.parametrize(
    ("arguments", "attributes", "asked", "names"),
    [
        ((QUANTILES,), {}, True, ["quantile_0.1", "quantile_0.5", "quantile_0.975"]),
        ((QUANTILES,), {}, ["low", "mid", "high"], ["low", "mid", "high"]),
        ((CLASSES, SIGNAL % 3 // 1), {}, True, ["class_0", "class_1", "class_2"]),
        (
            (CLASSES, SIGNAL % 3 // 1),
            {"regrow_classes": '["cat", "dog", "owl"]'},
            True,
            ["class_cat", "class_dog", "class_owl"],
        ),
        (({}, FEATURES[:, :2]), {}, True, ["output_0", "output_1"]),
        (({},), {}, True, ["prediction"]),
    ],
)
def test_each_output_gets_a_column_and_a_retry_replaces_them(
    arguments, attributes, asked, names, tmp_path
):
    stored = model(*arguments, **attributes)
    for _ in range(2):
        regrow.predict(
            stored, FRAME, output=tmp_path, keep="x0", named_columns=asked, overwrite=True
        )
    found = pd.read_parquet(tmp_path)
    assert list(found) == ["x0", *names]
    assert_array_equal(found[names], regrow.predict(stored, FRAME, strict_shape=True))


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"named_columns": ["a", "b"]}, "for a row, so 3, not"),
        ({"named_columns": ["a", "b", "a"]}, "repeats a name"),
        ({"named_columns": "abc"}, "True or a list"),
        ({"named_columns": ["x0", "b", "c"], "keep": "x0"}, "Cannot keep 'x0'"),
        ({"named_columns": True, "pred_contribs": True}, "no SHAP"),
        ({"named_columns": True, "output": None}, "needs output"),
    ],
)
def test_names_that_do_not_fit_are_refused(options, reason, tmp_path):
    with pytest.raises(ConfigError, match=reason):
        regrow.predict(model(QUANTILES), FRAME, **{"output": tmp_path} | options)
