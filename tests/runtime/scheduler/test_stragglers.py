"""Slow workers in the simulated cluster: when their ranks move, and when nothing does."""

import statistics
from collections import Counter
from dataclasses import replace

import pytest

from regrow.config import Workers
from regrow.runtime import protocol
from tests.runtime.scheduler.scenario import Blow, paced, training
from tests.runtime.scheduler.worker import ROUND_SECONDS
from tests.runtime.scheduler.world import simulate

SPARE = Workers(3, spares=1)
ELASTIC = Workers(2, minimum=1, ranks=6)


class Story:
    def __init__(self, workers, *blows, jobs=1, **options):
        scenario = training(workers, *blows, **{"rounds": 200, "has_room": False, **options})
        if jobs > 1:
            (fit,) = scenario.jobs
            fits = (replace(fit, job=number, hold=not number) for number in range(jobs + 1))
            scenario = replace(scenario, jobs=tuple(fits))
        world = self.world = simulate(paced(scenario))
        assert world.fate.struck.total() == len(blows), "a blow did not land"
        assert world.referee.finishes[-1].error is None
        self.noted = world.referee.noted
        self.moves = self.noted("resumed")
        self.slowed = [w.id for w in world.workers.values() if w.available * w.core_speed < 1]
        self.hosted = Counter(self.noted("generation")[-1]["hosts"])
        self.last_rounds = statistics.mean(world.round_seconds[-10:]) / ROUND_SECONDS
        self.asked = [item for _, item in world.trace if isinstance(item, protocol.Relieve)]

    def when(self, text):
        return next(now for now, item in self.world.trace if text in str(item))


@pytest.fixture(params=range(5))
def seed(request):
    return request.param


@pytest.mark.parametrize("kind", ["slow", "slow_cores", "stutter"])
def test_a_spare_takes_over_with_no_round_redone_and_no_failure(kind, seed):
    story = Story(SPARE, Blow(kind), max_failures=0, seed=seed)

    (told,), (move,) = story.noted("worker_slow"), story.moves
    assert [told["worker"]] == story.slowed
    assert told["speed"] == pytest.approx(0.5 if kind == "slow_cores" else 0.2, rel=0.3)
    assert move["cause"] == f"worker {told['worker']} is slow"
    assert (move["planned"], move["rounds_redone"]) == (True, 0)
    assert story.noted("worker_caught_up")[0]["worker"] == told["worker"]
    assert story.last_rounds < 1.2
    assert story.when("RunResumed") - story.when(f"-- {kind}") < 30


def test_a_standby_takes_over_without_reading(seed):
    story = Story(Workers(3, standby=True), Blow("slow", "standby_ready"), seed=seed)

    (rank,) = story.moves[0]["ranks"]
    heir = story.noted("generation")[1]["hosts"][rank]
    assert story.when(f"worker={heir}, rank={rank}, background") < story.when("WorkerSlow")
    assert story.slowed[0] not in story.hosted
    assert story.last_rounds < 2.4


def test_a_fixed_run_asks_for_another_node_and_lets_the_slow_worker_go(seed):
    story = Story(Workers(3), Blow("slow"), has_room=True, seed=seed)

    assert len(story.moves) == 1
    assert [each["worker"] for each in story.noted("worker_released")] == story.slowed
    assert len(story.world.workers) == 4
    assert story.last_rounds < 1.2


def test_a_fixed_run_with_nowhere_to_go_says_so_once_and_stops_asking_when_it_is_over(seed):
    story = Story(Workers(3), Blow("slow"), Blow("recover", delay=60), seed=seed)

    assert not story.moves
    assert len(story.noted("worker_slow")) == len(story.noted("worker_caught_up")) == 1
    assert [each.wanted for each in story.asked] == [True, False]


def test_a_job_that_ends_early_stops_asking(seed):
    blows = Blow("slow"), Blow("stop", delay=60)
    scenario = training(Workers(3), *blows, rounds=200, has_room=False, seed=seed)
    trace = simulate(paced(scenario)).trace

    assert [item.wanted for _, item in trace if isinstance(item, protocol.Relieve)] == [True, False]


def test_a_worker_of_twice_the_speed_holds_twice_the_ranks_for_as_long_as_that_lasts(seed):
    slow = Story(ELASTIC, Blow("slow_cores"), seed=seed)
    assert len(slow.moves) == 1
    assert (slow.hosted[slow.slowed[0]], slow.hosted.total()) == (2, 6)

    recovered = Story(ELASTIC, Blow("slow_cores"), Blow("recover", delay=80), seed=seed)
    assert len(recovered.moves) == 2
    assert list(recovered.hosted.values()) == [3, 3]


def test_a_worker_that_holds_its_peers_up_with_any_rank_ends_with_none(seed):
    story = Story(Workers(2, minimum=1, ranks=12), Blow("stutter"), seed=seed, work=(0.3,))

    assert story.slowed[0] not in story.hosted
    assert len(story.moves) <= 3


def test_a_slow_worker_that_cannot_connect_again_is_replaced_at_no_charge(seed):
    story = Story(
        ELASTIC, Blow("slow_cores"), Blow("block_start", "Pause"), max_failures=0, seed=seed
    )

    assert [each["worker"] for each in story.noted("worker_released")] == story.slowed
    assert {(each["planned"], each["rounds_redone"]) for each in story.moves} == {(True, 0)}


def test_fits_too_short_to_tell_by_themselves_add_up(seed):
    story = Story(SPARE, Blow("slow"), jobs=30, rounds=3, seed=seed)

    assert story.slowed[0] not in story.hosted


@pytest.mark.parametrize("workers", [SPARE, Workers(3, minimum=1, spares=1)])
@pytest.mark.parametrize(
    ("blows", "options"),
    [
        pytest.param([], {"rounds": 600}, id="noise"),
        pytest.param([Blow("slow_round", nth=9)], {}, id="one slow round"),
        pytest.param([], {"work": (1, 4, 1, 1, 1, 1)}, id="heavier rows"),
        pytest.param([Blow("slow_all")], {}, id="slow everywhere"),
    ],
)
def test_nothing_is_said_or_moved_for(blows, options, workers, seed):
    story = Story(workers, *blows, has_room=True, seed=seed, **options)

    assert (story.moves, story.noted("worker_slow"), story.asked) == ([], [], [])


@pytest.mark.parametrize(
    "options",
    [{"rounds": 10}, {"rounds": 40, "load_seconds": 300}, {"avoid_stragglers": False}],
    ids=["the end is near", "a load is slow", "it is turned off"],
)
def test_a_straggler_is_named_and_stays_if(options):
    story = Story(SPARE, Blow("slow"), has_room=True, **options)

    assert story.noted("worker_slow")
    assert (story.moves, story.asked) == ([], [])
