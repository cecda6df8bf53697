import pytest

from regrow.journal import RanksBusy
from regrow.report import timeline, words
from regrow.report.html import charts
from regrow.xgb.forest import total_gain
from tests.report import models
from tests.report.story import Story, eventful


@pytest.mark.parametrize(
    ("params", "targets"),
    [({}, 1), ({"booster": "dart"}, 1), ({"num_parallel_tree": 2}, 2), ({"gamma": 30}, 1)],
)
@pytest.mark.filterwarnings("ignore:.*dart")
def test_importance_is_xgboosts_total_gain(params, targets):
    booster = models.train(params, names=["é", "b", "c", "d"], targets=targets)
    gains = total_gain(models.as_checkpoint(booster).model)
    assert gains == pytest.approx(booster.get_score(importance_type="total_gain"), rel=1e-5)
    assert list(gains.values()) == sorted(gains.values(), reverse=True)


def test_a_model_with_vector_leaves_has_gains_or_none():
    booster = models.train({"multi_strategy": "multi_output_tree"}, targets=2)
    assert set(total_gain(models.as_checkpoint(booster).model)) <= {"f0", "f1", "f2"}


def test_the_checkpoint_fills_in_the_rounds_that_a_killed_driver_never_wrote():
    story = Story().start().train(1).start(how="resumed", kept=3).train(1)
    curves = timeline.curves(story.events, {"valid": {"logloss": [1, 0.5, 0.3]}}, 4)
    assert curves == {"logloss": {"valid": {1: 1, 2: 0.5, 3: 0.3, 4: 0.25}}}


def test_rounds_lost_with_a_driver_are_not_drawn():
    story = Story().start().train(5).start(how="resumed", kept=2)
    assert list(timeline.curves(story.events, {}, 2)["logloss"]["valid"]) == [1, 2]


def test_a_rounds_time_leaves_out_the_stall_before_it():
    assert timeline.round_seconds(eventful().events, 30) == dict.fromkeys(range(1, 31), 1)


def test_rounds_that_arrive_together_share_their_time():
    story = Story().start().train(1)
    for round_, after in enumerate([6, 0, 0], 1):
        story.note("round", after, round=round_, metrics={})
    assert timeline.round_seconds(story.events, 4) == {1: 1, 2: 2, 3: 2, 4: 2}


def test_ranks_are_compared_only_where_they_reported():
    events = [RanksBusy(0, seconds) for seconds in ([4, 4, None], [1, 1, 2])]
    assert timeline.rank_loads(events) == {2: 2, 0: 1, 1: 1}


@pytest.mark.parametrize(("low", "high"), [(0, 0), (0.7, 0.7), (-3, 1e12), (0.5, 0.50001)])
def test_an_axis_covers_its_values_with_a_few_distinct_labels(low, high):
    axis = charts.value_axis(low, high)
    assert axis.low <= low <= high <= axis.high
    assert 2 <= len(set(axis.ticks.values())) == len(axis.ticks) <= 7


@pytest.mark.parametrize(
    ("seconds", "text"),
    [(0.04, "0.0 s"), (9.96, "10 s"), (59.6, "1 min"), (610, "10 min 10 s"), (7200, "2 h")],
)
def test_durations_read_naturally(seconds, text):
    assert words.duration(seconds) == text
