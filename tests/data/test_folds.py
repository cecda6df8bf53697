"""Which rows are held out together."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from regrow import ConfigError, Data, DataError
from regrow.data import LocalRunner, open_input, prepare
from regrow.data.folds import FoldSpec, assign

RNG = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "x": RNG.normal(size=1000),
        "y": RNG.random(1000) < 0.05,
        "user": RNG.integers(40, size=1000),
    }
).assign(team=lambda frame: "team " + (frame.user // 4).astype(str))


def folds_of(data, folds=5, by=None, stratified=False, seed=0, workers=1):
    opened, runner = open_input(data), LocalRunner(workers)
    (spec := FoldSpec(folds, by, stratified, seed)).check_column(opened)
    [train] = prepare([opened], runner, max_bin=16).inputs
    return assign(spec, opened, train, runner)


def test_random_folds_are_even_and_fixed_by_the_seed():
    folds = folds_of(Data(FRAME, "y"), 3).stored
    assert np.bincount(folds).tolist() == [334, 333, 333]
    expected = np.array_split(np.random.RandomState(0).permutation(1000), 3)
    assert [sorted(rows) for rows in expected] == [
        list(np.flatnonzero(folds == n)) for n in range(3)
    ]
    assert (folds_of(Data(FRAME, "y"), 3, seed=1).stored != folds).mean() > 0.5


def test_stratified_folds_share_a_rare_label_evenly():
    folds = folds_of(Data(FRAME, "y"), stratified=True).stored
    assert np.ptp(np.bincount(folds[FRAME.y])) <= 1
    assert np.ptp(np.bincount(folds)) == 0


@pytest.mark.parametrize("stratified", [False, True])
@pytest.mark.parametrize("form", ["parquet", "csv"])
def test_equal_keys_stay_together_in_any_source(form, stratified, tmp_path):
    frame = FRAME.assign(team=FRAME.team.where(FRAME.user > 3))
    for number in range(4):
        getattr(frame[250 * number :][:250], f"to_{form}")(
            tmp_path / f"{number}.{form}", index=False
        )
    options = {"by": "team", "stratified": stratified}
    folds = folds_of(Data(tmp_path, "y", ignore="team"), workers=3, **options).stored
    assert len(set(zip(FRAME.team, folds, strict=True))) == 10
    assert FRAME.team.groupby(folds).nunique().tolist() == [2] * 5
    assert_array_equal(folds, folds_of(Data(frame, "y"), **options).stored)


def test_a_date_can_be_the_key():
    frame = FRAME.assign(day=pd.Timestamp("2025-01-01") + pd.to_timedelta(FRAME.user, "D"))
    by_day = folds_of(Data(frame, "y", ignore="day"), by="day")
    assert_array_equal(by_day.stored, folds_of(Data(FRAME, "y"), by="user").stored)


@pytest.mark.parametrize("by", [None, "team"])
def test_scattered_queries_stay_whole(by):
    found = folds_of(Data(FRAME, "y", qid="user"), by=by)
    assert len(set(zip(FRAME[by or "user"], found.stored, strict=True))) == (10 if by else 40)
    assert_array_equal(found.sorted, found.stored[np.argsort(FRAME.user, kind="stable")])


def test_given_folds_are_numbered_in_their_own_order():
    found = folds_of(Data(FRAME, "y", ignore="team"), "team")
    assert found.count == 10
    assert_array_equal(found.stored, FRAME.user // 4)


def test_folds_follow_the_rows_that_a_filter_keeps():
    found = folds_of(Data(FRAME, "y", where="x > 0", derive={"k": "user % 3"}, ignore="k"), "k")
    assert_array_equal(found.stored, FRAME.user[FRAME.x > 0] % 3)


@pytest.mark.parametrize(
    ("data", "options", "kind", "reason"),
    [
        (Data(FRAME, "y"), {"folds": 1}, ConfigError, "from 2 to 100"),
        (Data(FRAME, "y"), {"folds": [([0], [1])]}, ConfigError, "or the name of a column"),
        (Data(FRAME, "y"), {"folds": "user", "by": "team"}, ConfigError, "nothing for by"),
        (Data(FRAME, ["y", "x"]), {"stratified": True}, ConfigError, "one label"),
        (Data(FRAME, "y"), {"by": "teem"}, DataError, r"'teem' \(for the folds\).*'team'"),
        (Data(FRAME, "y"), {"by": "team", "folds": 11}, DataError, "the data has 10"),
        (Data(FRAME[:3], "y"), {}, DataError, "5 folds need as many rows"),
        (Data(FRAME, "y"), {"folds": "x"}, DataError, "names 1,000 folds"),
        (
            Data(FRAME.assign(k=[0, 1, None, 1] * 250), "y"),
            {"folds": "k"},
            DataError,
            "Row 3 has no",
        ),
        (Data(FRAME, "y", qid="team"), {"by": "user"}, DataError, "several values in 'user'"),
    ],
)
def test_folds_that_cannot_be_made_are_refused(data, options, kind, reason):
    with pytest.raises(kind, match=reason):
        folds_of(data, **options)
