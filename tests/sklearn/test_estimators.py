import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
import xgboost
from packaging.version import Version
from sklearn.base import clone
from sklearn.metrics import max_error, mean_absolute_error
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import estimator_checks_generator

import regrow
from regrow.sklearn import Classifier, Ranker, Regressor
from tests.support import assert_same_history, rows

X, SIGNAL = rows(600)
CODES = np.digitize(SIGNAL, [-1, 1])
WORDS = np.array(["high", "low", "mid"])[CODES]
QID = np.arange(600) // 20
FRAME = pd.DataFrame(X, columns=list("abcdef"))
SMALL = {"n_estimators": 5, "max_depth": 3, "n_jobs": 1}
PAIRS = [
    (Classifier, xgboost.XGBClassifier),
    (Regressor, xgboost.XGBRegressor),
    (Ranker, xgboost.XGBRanker),
]


def failed_checks(estimator, chosen):
    failed = {}
    for number, (copy, check) in list(enumerate(estimator_checks_generator(estimator)))[chosen]:
        try:
            with warnings.catch_warnings(action="ignore"):
                check(clone(copy))
        except Exception as error:
            failed[number, check.func.__name__] = error
    return failed


def assert_passes_what_xgboost_passes(ours, theirs, chosen=slice(None)):
    settings = {"n_estimators": 10, "n_jobs": 1}
    excused = failed_checks(theirs(**settings), chosen)
    failed = failed_checks(ours(**settings, workers=1), chosen)
    assert {check: error for check, error in failed.items() if check not in excused} == {}


@pytest.mark.parametrize(("ours", "theirs"), PAIRS)
def test_the_estimator_checks_pass_wherever_xgboosts_do(no_workers, ours, theirs):
    assert_passes_what_xgboost_passes(ours, theirs)


@pytest.mark.slow
@pytest.mark.parametrize("third", range(3))
@pytest.mark.parametrize(("ours", "theirs"), PAIRS)
def test_the_estimator_checks_pass_on_real_workers(ray_cluster, ours, theirs, third):
    assert_passes_what_xgboost_passes(ours, theirs, slice(third, None, 3))


@pytest.mark.core
def test_a_classifier_on_workers_equals_xgboosts(ray_cluster, tmp_path):
    settings = {**SMALL, "eval_metric": "merror", "early_stopping_rounds": 2}
    ours = Classifier(**settings, workers=2, run_dir=tmp_path)
    ours.fit(FRAME[:400], WORDS[:400], eval_set=[(FRAME[400:], WORDS[400:])], verbose=False)
    theirs = xgboost.XGBClassifier(**settings)
    theirs.fit(FRAME[:400], CODES[:400], eval_set=[(FRAME[400:], CODES[400:])], verbose=False)
    np.testing.assert_allclose(ours.predict_proba(FRAME), theirs.predict_proba(FRAME), atol=1e-6)
    assert list(ours.predict(FRAME)) == list(ours.classes_[theirs.predict(FRAME)])
    assert ours.best_iteration == theirs.best_iteration
    assert [str(path) for path in tmp_path.iterdir()] == [ours.run_dir_]


def test_each_distinct_fit_gets_its_own_run_directory(no_workers, tmp_path):
    def folder(X=X, y=SIGNAL, **changes):
        return Regressor(**SMALL | changes, run_dir=tmp_path).fit(X, y).run_dir_

    def scaled(factor):
        return lambda y, margin: (factor * (margin - y), np.ones(len(y)))

    folders = [
        folder(),
        folder(X[1:], SIGNAL[1:]),
        folder(y=-SIGNAL),
        folder(n_estimators=6),
        folder(objective=scaled(1)),
        folder(objective=scaled(2)),
        folder(callbacks=[xgboost.callback.LearningRateScheduler(lambda _: 0.1)]),
        folder(callbacks=[xgboost.callback.LearningRateScheduler(lambda _: 0.2)]),
    ]
    assert len(set(folders)) == len(folders)
    assert folder(X.copy(), workers=3, n_jobs=2) == folders[0]
    assert folder(objective=scaled(2)) == folders[5]


@pytest.mark.parametrize("objective", ["binary:logistic", "multi:softmax", "multi:softprob"])
@pytest.mark.parametrize("labels", [WORDS, WORDS == "low", CODES * 10 - 5, list(WORDS)])
def test_classes_may_be_anything_and_outlive_a_file(no_workers, tmp_path, labels, objective):
    ours = Classifier(**SMALL, objective=objective).fit(X, labels)
    classes, codes = np.unique(labels, return_inverse=True)
    several = {"num_class": len(classes)} if objective.startswith("multi") else {}
    theirs = xgboost.XGBClassifier(**SMALL, objective=objective, **several).fit(X, codes)
    np.testing.assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), atol=1e-6)
    ours.save_model(tmp_path / "model.ubj")
    loaded = Classifier()
    loaded.load_model(tmp_path / "model.ubj")
    for each in (ours, loaded, pickle.loads(pickle.dumps(ours))):
        np.testing.assert_array_equal(each.predict(X), classes[theirs.predict_proba(X).argmax(1)])


@pytest.mark.parametrize("labels", [WORDS, CODES, CODES.astype(float)])
@pytest.mark.parametrize("suffix", ["parquet", "csv"])
def test_classes_are_found_in_a_files_column(no_workers, tmp_path, labels, suffix):
    path = tmp_path / f"rows.{suffix}"
    getattr(FRAME.assign(y=labels), f"to_{suffix}")(path, index=False)
    data = regrow.Data(path, label="y")
    from_file = Classifier(**SMALL).fit(data, eval_set=[data])
    expected = Classifier(**SMALL).fit(FRAME, labels, eval_set=[(FRAME, labels)])
    assert list(from_file.feature_names_in_) == list("abcdef")
    np.testing.assert_array_equal(from_file.predict(FRAME), expected.predict(FRAME))
    assert from_file.evals_result() == expected.evals_result()


@pytest.mark.core
@pytest.mark.filterwarnings("error", "ignore:(?s).*logitraw. is now deprecated")
@pytest.mark.parametrize("objective", ["binary:logistic", "binary:logitraw", "binary:hinge"])
def test_a_binary_classifier_predicts_as_the_installed_xgboosts(no_workers, objective):
    ours, theirs = (kind(**SMALL, objective=objective).fit(X, SIGNAL > 0) for kind in PAIRS[0])
    np.testing.assert_array_equal(ours.predict_proba(X), theirs.predict_proba(X))
    np.testing.assert_array_equal(ours.predict(X), theirs.predict(X))
    later = {"iteration_range": (2, 0), "output_margin": True}
    np.testing.assert_array_equal(ours.predict(X, **later), theirs.predict(X, **later))
    np.testing.assert_array_equal(ours.set_params(max_depth=2).apply(X), theirs.apply(X))


@pytest.mark.core
@pytest.mark.filterwarnings("error")
def test_feature_weights_are_taken_by_the_estimator_or_by_fit(no_workers):
    settings, weights = {**SMALL, "colsample_bynode": 0.2}, np.array([0, 0, 0, 0, 0, 1.0])
    for model in (
        Regressor(**settings, feature_weights=weights).fit(X, SIGNAL),
        Regressor(**settings).fit(X, SIGNAL, feature_weights=weights),
    ):
        assert list(model.get_booster().get_score()) == ["f5"]
    with pytest.raises(ValueError, match="not to both"):
        Regressor(feature_weights=weights).fit(X, SIGNAL, feature_weights=weights)


@pytest.mark.core
@pytest.mark.skipif(
    Version(xgboost.__version__) < Version("3.5"), reason="Both came with XGBoost 3.5."
)
@pytest.mark.parametrize(
    "settings",
    [{"eval_metric": [mean_absolute_error, "rmse", max_error]}, {"objective": "reg:normal"}],
    ids=["several callable metrics", "two outputs from one label"],
)
def test_what_xgboost_3_5_added_works_on_workers(ray_cluster, settings):
    ours = Regressor(**SMALL, **settings, early_stopping_rounds=2, workers=1)
    theirs = xgboost.XGBRegressor(**SMALL, **settings, early_stopping_rounds=2)
    for model in (ours, theirs):
        model.fit(X[:400], SIGNAL[:400], eval_set=[(X[400:], SIGNAL[400:])], verbose=False)
    np.testing.assert_allclose(ours.predict(X), theirs.predict(X), atol=1e-6, strict=True)
    assert_same_history(ours.evals_result(), theirs.evals_result())
    assert ours.best_iteration == theirs.best_iteration


def test_several_labels_a_row(no_workers):
    labels = np.column_stack([SIGNAL > 0, X[:, 1] > 0]).astype(int)
    expected = xgboost.XGBClassifier(**SMALL).fit(X, labels).predict(X)
    np.testing.assert_array_equal(Classifier(**SMALL).fit(X, labels).predict(X), expected)


@pytest.mark.core
def test_a_regressor_takes_weights_functions_and_a_start(no_workers):
    def squared(y, margin, sample_weight):
        return (margin - y) * sample_weight, sample_weight

    fitted = []
    for kind in (Regressor, xgboost.XGBRegressor):
        model = kind(**SMALL, objective=squared, eval_metric=mean_absolute_error, missing=X[0, 0])
        model.fit(X, SIGNAL, sample_weight=CODES + 1, eval_set=[(X[:50], SIGNAL[:50])], verbose=0)
        fitted.append(model)
    ours, theirs = fitted
    np.testing.assert_array_equal(ours.predict(X), theirs.predict(X))
    np.testing.assert_array_equal(ours.apply(X), theirs.apply(X))
    assert ours.evals_result() == theirs.evals_result()
    assert Regressor(**SMALL).fit(X, SIGNAL, xgb_model=ours).apply(X).shape == (600, 10)


@pytest.mark.core
def test_feature_types_make_an_arrays_column_categorical(no_workers):
    features = np.column_stack([CODES * 10, X[:, 0]])
    model = Regressor(**SMALL, feature_types=["c", "q"]).fit(features, CODES == 1)
    assert model.get_booster().feature_types[0] == "c"
    np.testing.assert_array_equal(model.predict(features) > 0.5, CODES == 1)


@pytest.mark.core
def test_a_ranker_takes_queries_in_every_form(no_workers):
    expected = xgboost.XGBRanker(**SMALL).fit(FRAME, CODES, qid=QID)
    with_column = FRAME.assign(qid=QID)
    for model in (
        Ranker(**SMALL).fit(FRAME, CODES, qid=QID),
        Ranker(**SMALL).fit(FRAME, CODES, group=[20] * 30),
        Ranker(**SMALL).fit(with_column, CODES),
        Ranker(**SMALL).fit(regrow.Data(with_column.assign(y=CODES), "y", qid="qid")),
    ):
        np.testing.assert_array_equal(model.predict(with_column), expected.predict(FRAME))
        assert model.score(with_column, CODES) == expected.score(with_column, CODES)


def test_pipelines_searches_and_clones_work(no_workers):
    workers = regrow.Workers(2, minimum=1)
    model = Classifier(**SMALL, workers=workers, recovery=regrow.Recovery(max_failures=1))
    assert clone(model).get_params()["workers"] == workers
    assert not {"workers", "recovery", "run_dir"} & set(model.get_xgb_params())
    pipeline = make_pipeline(StandardScaler(), model)
    search = GridSearchCV(pipeline, {"classifier__max_depth": [1, 4]}, cv=2, error_score="raise")
    assert set(search.fit(X, WORDS).predict(X)) == set(WORDS)
    theirs = cross_val_score(xgboost.XGBRegressor(**SMALL), X, SIGNAL, cv=2)
    np.testing.assert_allclose(cross_val_score(Regressor(**SMALL), X, SIGNAL, cv=2), theirs)


@pytest.mark.parametrize(
    ("fit", "message"),
    [
        (lambda: Classifier().fit(X, SIGNAL), "Unknown label type"),
        (lambda: Classifier().fit(X, np.where(CODES, WORDS, None)), "Row 3 has a null"),
        (lambda: Classifier().fit(X, CODES, eval_set=[(X, CODES + 1)]), "label 3 is not among"),
        (lambda: Classifier().fit(regrow.Data(X, CODES), CODES), "another is given"),
        (lambda: Regressor().fit(X, SIGNAL, eval_set=[X]), "pairs"),
        (lambda: Regressor().fit(X, SIGNAL, sample_weight_eval_set=[CODES]), "eval_set has 0"),
        (lambda: Ranker().fit(X, CODES), "exactly one of"),
        (lambda: Ranker().fit(X, CODES, qid=QID, group=[600]), "exactly one of"),
    ],
)
def test_bad_input_is_refused(no_workers, fit, message):
    with pytest.raises(regrow.RegrowError, match=message):
        fit()
