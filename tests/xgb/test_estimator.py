"""What regrow assumes of the private methods of XGBoost's estimators."""

import numpy as np
import pytest
import xgboost

from regrow.xgb import version
from regrow.xgb.estimator import rounds_to_use, set_fitted, training_arguments
from tests.support import rows

pytestmark = pytest.mark.core

FEATURES, SIGNAL = rows(50)


def objective(labels, predictions):
    return predictions - labels, np.ones(len(labels))


def worst(labels, predictions):
    return np.abs(labels - predictions).max()


def test_an_estimator_is_fitted_from_outside_as_it_would_fit_itself():
    options = {"objective": objective, "eval_metric": worst, "n_estimators": 2}
    own, ours = xgboost.XGBRegressor(**options), xgboost.XGBRegressor(**options)
    own.fit(FEATURES, SIGNAL, eval_set=[(FEATURES, SIGNAL)], verbose=False)
    matrix, history = xgboost.QuantileDMatrix(FEATURES, SIGNAL), {}
    booster = xgboost.train(
        **training_arguments(ours, None),
        dtrain=matrix,
        num_boost_round=2,
        evals=[(matrix, "validation_0")],
        evals_result=history,
        verbose_eval=False,
    )
    assert booster.get_dump() == own.get_booster().get_dump(), (
        "fit now does more than _configure_fit and _objective_decorator"
    )
    set_fitted(ours, booster, history)
    assert ours.get_booster() is booster, "an estimator no longer keeps its model in _Booster"
    assert ours.evals_result() == own.evals_result(), "_set_evaluation_result has changed"


def test_a_range_with_no_end_stops_at_the_best_iteration():
    model = xgboost.XGBRegressor(n_estimators=4).fit(FEATURES, SIGNAL)
    model.get_booster().best_iteration = 1
    found = [tuple(rounds_to_use(model, given)) for given in (None, (0, 0), (1, 3))]
    assert found == [(0, 2), (0, 2), (1, 3)], "_get_iteration_range has changed"


@pytest.mark.filterwarnings("ignore:(?s).*logitraw")
def test_raw_logits_become_probabilities_where_regrow_expects_it():
    model = xgboost.XGBClassifier(objective="binary:logitraw", n_estimators=9)
    lowest = model.fit(FEATURES, SIGNAL > 0).predict_proba(FEATURES).min()
    assert (lowest >= 0) == version.MAKES_LOGITS_PROBABILITIES, (
        "predict_proba treats binary:logitraw in another way"
    )
