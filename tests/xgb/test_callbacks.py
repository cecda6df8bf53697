"""What regrow assumes of the fields of XGBoost's own callbacks."""

import copy
import json

import pytest
import xgboost
from xgboost import callback

from regrow.xgb.callbacks import FIELDS, restore_fields, save_fields
from tests.support import rows

pytestmark = pytest.mark.core


def test_the_saved_fields_are_all_that_a_callback_changes_in_training(tmp_path):
    matrix, other = xgboost.DMatrix(*rows(50)), xgboost.DMatrix(*rows(50, seed=1))
    used = [
        callback.EarlyStopping(rounds=9),
        callback.EvaluationMonitor(period=9),
        callback.TrainingCheckPoint(tmp_path, interval=9),
        callback.LearningRateScheduler(abs),
    ]
    fresh = copy.deepcopy(used)
    xgboost.train({}, matrix, 4, evals=[(other, "other")], callbacks=used, verbose_eval=False)
    for old, new in zip(used, fresh, strict=True):
        name = type(old).__name__
        assert vars(old).keys() >= set(FIELDS.get(type(old), ())), f"{name} has renamed a field"
        restore_fields(new, json.loads(json.dumps(save_fields(old))))
        assert vars(new) == vars(old), f"{name} remembers something that regrow does not save"


def test_xgboost_has_no_callback_that_regrow_has_not_seen():
    kinds = callback.TrainingCallback.__subclasses__()
    own = {kind for kind in kinds if kind.__module__ == callback.__name__}
    assert own == {*FIELDS, callback.LearningRateScheduler}, "XGBoost has a new callback"


def test_a_subclass_may_lack_the_fields():
    class Bare(callback.TrainingCheckPoint):
        def __init__(self):
            pass

    assert save_fields(Bare()) == {}
