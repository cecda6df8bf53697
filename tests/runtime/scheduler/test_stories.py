"""One race at a time, in the simulated cluster. The referee checks every promise besides."""

import math

import pytest

from regrow.config import Workers
from regrow.errors import ClusterError, RecoveryError, UserCodeError
from regrow.runtime import protocol
from tests.runtime.scheduler.scenario import Blow, training
from tests.runtime.scheduler.worker import UserError
from tests.runtime.scheduler.world import simulate

FIXED = Workers(4)
ELASTIC = Workers(4, minimum=2)
NEVER = (math.inf,)


class Story:
    def __init__(self, workers, *blows, **options):
        world = simulate(training(workers, *blows, **options))
        assert world.fate.struck.total() - world.fate.struck["famine"] == len(blows), (
            "a blow did not land"
        )
        self.noted = world.referee.noted
        self.error = world.referee.finishes[-1].error
        self.ended = world.now
        self.trace = [item for _, item in world.trace]
        self.placements = [start.hosts for start in self.told(protocol.Start)]

    def told(self, kind):
        return [item for item in self.trace if isinstance(item, kind)]

    def urgent_loads_after_start(self):
        later = self.trace[self.trace.index(self.told(protocol.Start)[0]) :]
        return [item for item in later if isinstance(item, protocol.Load) and not item.background]


@pytest.mark.parametrize("moment", ["Joined", "Load", "Loaded", "Start", "Keep", "last round"])
def test_a_death_at_any_moment_is_survived_at_the_price_of_one_failure(moment):
    story = Story(FIXED, Blow("kill", moment), max_failures=1)

    assert story.error is None
    assert len(story.noted("worker_lost")) == 1
    assert len(set(story.placements[-1])) == 4


def test_only_the_lost_rank_is_read_again_and_one_round_is_redone():
    story = Story(FIXED, Blow("kill", nth=2))

    (halted,), (resumed,) = story.noted("halted"), story.noted("resumed")
    assert halted["waiting_for"] == "1 more worker with 1 CPU"
    assert [load.rank for load in story.urgent_loads_after_start()] == resumed["ranks"]
    assert (len(resumed["ranks"]), resumed["rounds_redone"]) == (1, 1)


def test_two_die_at_once_and_a_third_during_that_recovery():
    blows = Blow("lose_node"), Blow("kill_oldest", "Halt", delay=0.5)
    story = Story(FIXED, *blows, per_node=2, max_failures=1, supply_seconds=(5,))

    assert story.error is None
    assert len(story.noted("worker_lost")) == 3
    assert len(story.noted("halted")) == len(story.noted("resumed")) == 1


def test_a_round_gained_restores_the_budget():
    story = Story(FIXED, *[Blow("kill", "generation", delay=1)] * 20, max_failures=1, rounds=120)

    assert story.error is None
    assert len(story.noted("resumed")) == 20


def test_every_worker_dying_at_once_is_one_failure():
    story = Story(FIXED, Blow("kill_all"), max_failures=1)

    assert story.error is None
    assert story.placements[-1] == (4, 5, 6, 7)


def test_a_newcomer_that_dies_while_it_loads_does_not_interrupt_training():
    blows = Blow("arrive"), Blow("kill_newest", "Load")
    story = Story(Workers(2, maximum=3), *blows, max_failures=0, supply_seconds=NEVER)

    assert story.error is None
    assert story.placements == [(0, 0, 1, 1)]


def test_a_callback_that_never_returns_brings_a_warning_and_then_an_error_that_names_the_rank():
    story = Story(FIXED, Blow("hang_in_rank"))

    assert "counts as stuck at 20 s" in story.noted("warning")[0]["message"]
    assert isinstance(story.error, UserCodeError)
    assert "still running on rank" in str(story.error)
    assert str(story.error).endswith("in the callback")


def test_an_error_in_a_callback_is_not_retried():
    story = Story(FIXED, Blow("raise_in_rank"))

    assert isinstance(story.error, UserError)
    assert len(story.placements) == 1


def test_a_worker_that_is_quiet_for_a_while_is_not_given_up():
    story = Story(FIXED, Blow("hiccup"), max_failures=0)

    assert story.error is None
    assert len(story.placements) == 1


def test_a_frozen_worker_is_replaced_after_its_silence():
    story = Story(FIXED, Blow("freeze"))

    assert story.error is None
    assert "was silent for 6 s" in story.noted("resumed")[0]["cause"]
    assert story.told(protocol.Release)[0].silent


def test_ranks_that_never_connect_end_in_an_error_about_the_network():
    blows = Blow("block_start", "Load"), Blow("block_start", "Halt")
    story = Story(FIXED, *blows, max_failures=1)

    assert isinstance(story.error, ClusterError)
    assert "ranks 0, 1, 2, 3 did not connect" in str(story.error)
    assert "regrow.Network" in str(story.error)


def test_a_spent_budget_lists_what_died_and_why():
    story = Story(FIXED, Blow("kill"), Blow("kill_newest", "Load"), max_failures=1)

    assert isinstance(story.error, RecoveryError)
    assert str(story.error).count("was killed") == 2


def test_a_run_that_gets_no_replacement_says_what_it_waits_for_and_then_gives_up():
    story = Story(FIXED, Blow("kill"), supply_seconds=NEVER)

    assert story.noted("waiting")[-1]["reason"] == "1 more worker with 1 CPU"
    assert isinstance(story.error, ClusterError)
    assert "Waited 60 s for 1 more worker" in str(story.error)


def test_survivors_take_over_and_give_back_without_redoing_a_round():
    story = Story(ELASTIC, Blow("kill"), supply_seconds=(5,), rounds=60)

    before, shrunk, grown = story.placements
    assert [len(set(hosts)) for hosts in story.placements] == [4, 3, 4]
    assert max(shrunk.count(worker) for worker in shrunk) == 3
    assert sum(a != b for a, b in zip(before, shrunk, strict=True)) == 2
    assert sum(a != b for a, b in zip(shrunk, grown, strict=True)) == 2
    move = story.noted("resumed")[-1]
    assert (move["planned"], move["rounds_redone"]) == (True, 0)


def test_newcomers_that_are_ready_together_share_one_move():
    story = Story(Workers(2, maximum=4), Blow("arrive"), Blow("arrive", "Load"))

    assert [len(set(hosts)) for hosts in story.placements] == [2, 4]


def test_a_survivor_without_the_memory_takes_no_rank_and_the_run_says_why():
    job = {"worker_bytes": 2, "rank_bytes": 1, "supply_seconds": (5,)}
    story = Story(ELASTIC, Blow("kill"), **job)

    assert story.error is None
    assert "the workers have room for 6" in story.noted("waiting")[-1]["reason"]
    assert [len(set(hosts)) for hosts in story.placements] == [4, 4]


def test_data_that_cannot_fit_is_refused_at_once():
    story = Story(ELASTIC, worker_bytes=2**30, rank_bytes=2**30)

    assert "each of the 8 ranks needs about 1.0 GiB" in str(story.error)
    assert story.ended < 10


@pytest.mark.parametrize("workers", [FIXED, ELASTIC])
def test_a_draining_node_hands_over_in_time_for_nothing(workers):
    story = Story(workers, Blow("drain"), notice_seconds=(30,), max_failures=0, rounds=40)

    assert story.error is None
    assert story.noted("worker_lost") == []
    assert len(story.noted("worker_released")) == 1
    assert {(move["planned"], move["rounds_redone"]) for move in story.noted("resumed")} == {
        (True, 0)
    }


def test_a_preemption_that_comes_too_soon_still_costs_no_budget():
    story = Story(FIXED, Blow("drain"), notice_seconds=(0.5,), max_failures=0)

    assert story.error is None
    assert len(story.noted("worker_lost")) == 1


def test_a_spare_steps_in_without_waiting_for_the_cluster():
    story = Story(Workers(2, spares=1), Blow("kill_oldest"), supply_seconds=NEVER)

    assert story.error is None
    assert story.placements == [(0, 1), (2, 1)]


def test_with_standbys_recovery_reads_nothing_and_they_are_built_again():
    workers = Workers(4, minimum=2, standby=True)
    story = Story(workers, Blow("kill", "standby_ready"), rounds=60)

    assert story.urgent_loads_after_start() == []
    assert len(story.noted("standby_ready")) >= 2
    first_standby = next(load for load in story.told(protocol.Load) if load.background)
    assert story.trace.index(story.told(protocol.Keep)[0]) < story.trace.index(first_standby)


def test_each_rank_of_a_long_run_has_a_backup_unless_it_has_a_standby():
    backups = Story(FIXED, rounds=200).told(protocol.BackUp)
    assert sorted(rank for backup in backups[:4] for rank in backup.ranks) == [0, 1, 2, 3]
    with_standby = Story(Workers(4, minimum=2, standby=True), rounds=200)
    assert not any(backup.ranks for backup in with_standby.told(protocol.BackUp))
