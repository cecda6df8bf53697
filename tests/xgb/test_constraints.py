"""Constraints become XGBoost's own text, and are tried before any rank gets them."""

import numpy as np
import pytest

from regrow import ConfigError
from regrow.xgb.booster import BoosterConfig
from regrow.xgb.parameters import with_positions

pytestmark = pytest.mark.core


def translated(name, value):
    config = BoosterConfig(((f"{name}_constraints", value),))
    return with_positions(config, ["a", "b"], 2).params[0][1]


@pytest.mark.parametrize("signs", [(1.0, 0), np.array([1.0, 0]), {"a": True}, "(1,0)"], ids=repr)
def test_a_sign_may_be_any_number(signs):
    assert translated("monotone", signs) == "(1,0)"


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("monotone", "[1,0]"),
        ("monotone", "1,0"),
        ("monotone", {"a": "increasing"}),
        ("monotone", (1, 0, 0)),
        ("interaction", "[[0,1]"),
    ],
)
def test_what_xgboost_cannot_use_is_refused(name, value):
    with pytest.raises(ConfigError, match=f"XGBoost refused {name}_constraints"):
        translated(name, value)
