"""A classifier's classes are the labels as they were written."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import regrow
from regrow import Data, DataError
from regrow.sklearn import Classifier

pytestmark = pytest.mark.usefixtures("no_workers")


def saved(path, labels, copies=10):
    path.write_text("x,y\n" + "".join(f"{n},{y}\n" for n, y in enumerate(labels)) * copies)
    return path


@pytest.mark.parametrize(
    ("labels", "declared"),
    [
        (["Mild", "None", "Severe"], []),
        (["EU", "NA"], []),
        (["01", "1", "10"], []),
        (["01", "1", "10"], ["y"]),
        (["1", "2", "3+"], ["y"]),
        (["1.1", "1.10"], ["y"]),
        (["1", "None"], ["y"]),
        ([3, 7], []),
        ([0, 1], ["y"]),
    ],
)
def test_classes_in_csv(tmp_path, labels, declared):
    data = Data(saved(tmp_path / "a.csv", labels), "y", categorical=declared)
    one_class = Data(saved(tmp_path / "b.csv", labels[-1:]), "y")
    model = Classifier(n_estimators=3).fit(data, eval_set=[one_class])
    assert model.classes_.tolist() == labels
    assert model.predict(pd.DataFrame({"x": range(len(labels))})).tolist() == labels


@pytest.mark.parametrize(
    ("labels", "options", "message"),
    [
        (["a", "", "b"], {}, r"Row 2 of .*a\.csv has a null or NaN label"),
        (["a", "b", "NA"], {"missing": "NA"}, "Row 3 .* null or NaN label"),
        ([1, 2, "NA"], {}, "Row 3 .* null or NaN label"),
        ([0, 1, "oops"], {}, r"'oops' in row 3.*categorical=\['y'\]"),
    ],
)
def test_a_doubtful_label_in_csv_is_named(tmp_path, labels, options, message):
    with pytest.raises(DataError, match=message):
        Classifier().fit(Data(saved(tmp_path / "a.csv", labels), "y", **options))


@pytest.mark.parametrize(
    "labels",
    [
        ["a", None, "b"],
        ["a", np.nan, "b"],
        pd.Series(["a", None, "b"], dtype="string"),
        pd.Series(["a", None, "b"], dtype="category"),
        pa.array(["a", None, "b"]),
        np.array([1, np.nan, 2]),
    ],
)
def test_a_null_label_is_named_with_its_row(labels):
    with pytest.raises(DataError, match="Row 2 has a null or NaN label"):
        Classifier().fit(np.ones((3, 1)), labels)


@pytest.mark.parametrize("cut", [1, 2])
@pytest.mark.parametrize("labels", [[0, 1, 0, 1], [0, 1, 2, 3]])
def test_labels_in_chunks_are_told_to_be_joined(labels, cut):
    rows, chunks = np.split(np.ones((4, 1)), [cut]), np.split(np.array(labels), [cut])
    with pytest.raises(DataError, match="list of chunks"):
        Classifier().fit(Data(rows, chunks))
    with pytest.raises(DataError, match="list of chunks"):
        regrow.train({}, Data(rows, chunks), 1, evals=[])


@pytest.mark.parametrize("all_again", [False, True])
def test_set_params_leaves_a_fitted_model_its_objective(all_again):
    x = np.arange(30.0).reshape(-1, 1)
    model = Classifier(n_estimators=3).fit(x, np.arange(30) // 10)
    expected = model.predict_proba(x)
    model.set_params(**(model.get_params() if all_again else {}) | {"n_jobs": 1})
    np.testing.assert_array_equal(model.predict_proba(x), expected)
    assert model.fit(x, np.arange(30) // 15).predict(x[[0, -1]]).tolist() == [0, 1]
    assert model.objective == "binary:logistic"


def test_a_fit_that_fails_leaves_the_earlier_model_its_classes():
    x = np.arange(30.0).reshape(-1, 1)
    model = Classifier(n_estimators=3).fit(x, np.repeat(["no", "yes"], 15))
    with pytest.raises(DataError, match="weight"):
        model.fit(x, np.repeat(["cat", "dog", "eel"], 10), sample_weight=[1.0])
    assert (model.predict(x[[0, -1]]).tolist(), model.n_classes_) == (["no", "yes"], 2)
