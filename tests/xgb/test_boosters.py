"""What regrow assumes of XGBoost's boosters, parameters, matrices and errors."""

import copy
import os
import pickle
import subprocess
import sys
from contextlib import closing

import numpy as np
import pytest
import xgboost
from xgboost.core import XGBoostError

from regrow.cluster.installation import installation
from regrow.errors import ConfigError
from regrow.xgb import errors, is_inside_xgboost, parameters, version
from regrow.xgb.booster import BoosterConfig, LazyBooster, parse_scores, setting
from regrow.xgb.forest import Forest
from regrow.xgb.matrix import BatchIterator, RowFields
from tests.support import rows

pytestmark = pytest.mark.core

FEATURES, SIGNAL = rows(50)
MATRIX = xgboost.DMatrix(FEATURES, SIGNAL > 0)


def resolve(**params):
    return parameters.resolve(BoosterConfig(parameters.as_pairs(params)), None)


@pytest.mark.filterwarnings("ignore:(?s).*dart")
@pytest.mark.parametrize(
    ("params", "field", "value"),
    [
        ({"max_bin": 7}, "max_bin", 7),
        ({"objective": "multi:softprob", "num_class": 3}, "outputs", 3),
        ({"tree_method": "approx"}, "approx", True),
        ({"tree_method": "hist"}, "approx", False),
        ({"booster": "dart", "rate_drop": 0.1}, "dropout", True),
        ({"colsample_bynode": 0.5}, "sampling", True),
        ({"eval_metric": "mae"}, "metrics", ("mae",)),
        ({"eval_metric": ["auc", "error@0.7"]}, "inexact_metrics", ["auc"]),
    ],
)
def test_the_saved_configuration_tells_what_parameters_come_to(params, field, value):
    assert getattr(resolve(**params), field) == value, f"save_config tells {field} in another way"


@pytest.mark.filterwarnings("ignore:(?s).*not used")
@pytest.mark.parametrize("params", [{}, {"rate_drop": 0.5}, {"one_drop": 1}, {"skip_drop": 0.5}])
def test_a_model_whose_trees_have_weights_is_known_by_its_parameters(params):
    model = xgboost.train(params, xgboost.DMatrix(FEATURES, SIGNAL), 2).save_raw()
    assert resolve(**params).dropout == Forest.of(model).has_dropout, "It would lose the weights."


@pytest.mark.parametrize(
    "params",
    [
        {"tree_method": "exact"},
        {"objective": "survival:cox"},
        {"objective": "rank:ndcg", "lambdarank_unbiased": True},
    ],
)
def test_the_saved_configuration_shows_what_cannot_be_distributed(params):
    with pytest.raises(ConfigError, match=r"all rows in one place|cannot do apart|cannot resume"):
        resolve(**params)


def test_settings_stand_where_regrow_reads_them():
    params = {"objective": "multi:softprob", "num_class": 2, "base_score": 0.25}
    booster = xgboost.train(params, MATRIX, 1)
    found = [setting(booster, name) for name in ("num_class", "device", "booster", "base_score")]
    assert found == ["2", "cpu", "gbtree", "[2.5E-1,2.5E-1]"], "save_config has another layout"


def test_a_new_booster_has_a_model_only_where_regrow_expects_one():
    config = BoosterConfig(())
    try:
        has_model = bool(config.booster(None, matrices=[MATRIX]).save_raw())
    except XGBoostError:
        has_model = False
    assert has_model != version.MAKES_MODEL_LATE, "XGBoost makes its model at another time"
    untrained = xgboost.Booster(model_file=config.untrained(MATRIX).save_raw())
    assert untrained.num_features() == 6, "predict(training=True) no longer makes the model"


def test_scores_are_read_from_the_line_of_text():
    booster = xgboost.train({"eval_metric": ["error@0.7", "mae"]}, MATRIX, 1)
    scores = parse_scores(booster.eval_set([(MATRIX, "")], 0, lambda *_: ("own", 0.5)))
    mae = np.abs(booster.predict(MATRIX) - (SIGNAL > 0)).mean()
    assert list(scores) == ["error@0.7", "mae", "own"], "eval_set formats its line in another way"
    assert (scores["mae"], scores["own"]) == (pytest.approx(mae), 0.5)


def test_a_lazy_booster_works_through_its_handle_alone():
    real = xgboost.train({}, MATRIX, 2)

    class View(LazyBooster):
        def __init__(self):
            pass

        def real(self):
            return real

    for use in (
        lambda model: model.predict(MATRIX).tolist(),
        lambda model: model.get_dump(),
        lambda model: model[:1].save_raw(),
        lambda model: copy.deepcopy(model).save_raw(),
        lambda model: pickle.loads(pickle.dumps(model)).save_raw(),
    ):
        assert use(View()) == use(real), "a Booster now keeps state beside its handle"
    assert vars(real).keys() == {"handle"}, "a Booster now keeps state beside its handle"


@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
def test_an_iterator_that_is_interrupted_raises_and_is_freed():
    def read():
        yield FEATURES
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt), closing(BatchIterator(read, None)) as batches:
        xgboost.QuantileDMatrix(batches)
    assert "_temporary_data" in vars(BatchIterator(read, None)), "DataIter holds a batch elsewhere"


def test_an_error_is_explained_without_its_place_and_stack():
    with pytest.raises(XGBoostError) as raised:
        xgboost.train({"objective": "none:such"}, MATRIX, 1)
    text = errors.explain(raised.value)
    assert errors.is_native(raised.value), "XGBoostError has left xgboost.core"
    assert text.startswith("Unknown objective"), "errors no longer start with '[time] file:line: '"
    assert "libxgboost" not in text, "the native stack no longer follows 'Stack trace:'"


@pytest.mark.skipif(sys.platform != "linux", reason="needs a limit on the address space")
def test_a_worker_imports_no_sklearn_and_knows_a_failed_allocation():
    script = """
import resource, sys
from regrow.xgb import errors, import_without_sklearn
import_without_sklearn()
print("sklearn" in sys.modules)
import psutil, scipy.sparse, xgboost
limit = psutil.Process().memory_info().vms + 2**28
resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
try:
    xgboost.QuantileDMatrix(scipy.sparse.csr_matrix((1, 2**30)), nthread=1)
except Exception as error:
    print(errors.is_native(error) and errors.is_out_of_memory(error))
"""
    env = os.environ | {"OMP_NUM_THREADS": "1"}
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, env=env)
    assert done.stdout.startswith("False\n"), f"XGBoost now needs scikit-learn: {done.stderr}"
    assert done.stdout == "False\nTrue\n", "a failed allocation no longer says bad_alloc"


def test_the_version_is_known_without_an_import():
    assert installation()["xgboost"] == version.NAME, "the file xgboost/VERSION has changed"


def test_a_starting_model_with_feature_names_resolves_before_the_data_is_known():
    features, signal = rows(50, width=3)
    matrix = xgboost.DMatrix(features, signal > 0, feature_names=["a", "b", "c"])
    params = {"objective": "multi:softprob", "num_class": 2}
    start = xgboost.train(params, matrix, 1)
    assert parameters.resolve(BoosterConfig(tuple(params.items())), start).outputs == 2


def test_the_frame_that_waits_for_native_code_counts_as_xgboost_and_the_users_does_not():
    frames = []

    def objective(margins, matrix):
        frames.append(sys._getframe())
        return margins, np.ones_like(margins)

    def watch(frame, event, function):
        if frame.f_code.co_name == "_check_call":  # It takes the status of each native call.
            frames.append(frame.f_back)

    xgboost.train({}, MATRIX, 1, obj=objective)
    assert not is_inside_xgboost(frames.pop())
    sys.setprofile(watch)
    try:
        xgboost.train({}, MATRIX, 1)
    finally:
        sys.setprofile(None)
    assert frames, "XGBoost no longer checks its native calls in `_check_call`"
    assert all(map(is_inside_xgboost, frames)), "XGBoost calls native code from another package"


@pytest.mark.parametrize("outputs", [1, 2])
def test_an_empty_array_clears_a_field_of_a_matrix(outputs):
    features, signal = rows(50)
    labels = np.column_stack([signal] * outputs)
    fresh, used = (xgboost.QuantileDMatrix(features, labels) for _ in range(2))
    loaded, margins = RowFields.of(used), used.get_base_margin()
    ones = np.ones(50)
    used.set_info(label=-labels, weight=2 * ones, base_margin=labels, label_lower_bound=ones)
    loaded.write(used)
    used.set_base_margin(margins)
    models = [xgboost.train({}, matrix, 2).save_raw() for matrix in (fresh, used)]
    assert models[0] == models[1], "A fit on loaded data would inherit the last one's fields."


def test_a_booster_caches_predictions_over_a_base_margin_only_where_regrow_expects_it():
    """A margin that changes behind its back shows only if the booster predicts anew."""
    matrix = xgboost.QuantileDMatrix(FEATURES, SIGNAL, base_margin=np.zeros(len(SIGNAL)))
    booster = xgboost.Booster({}, [matrix])
    booster.update(matrix, 0)
    before = booster.predict(matrix)
    matrix.set_base_margin(np.ones(len(SIGNAL)))
    assert np.array_equal(booster.predict(matrix), before) == version.CACHES_OVER_MARGINS
