"""Interleavings that are forced by hand, one event at a time."""

import itertools

import pytest

from regrow.errors import RecoveryError
from regrow.runtime import protocol
from regrow.runtime.protocol import Finish, Halt, Keep, Load, Log, Release, RunTask, Start
from regrow.runtime.scheduler.machine import Scheduler
from regrow.runtime.scheduler.roster import Policy

ERROR = ValueError("the user's")


class Hand:
    """Drives a machine with a fixed number of workers. Orders are answered only on request."""

    def __init__(self, count=2, **policy):
        self.scheduler = Scheduler(Policy(count, count, count, **policy))
        self.now = 0.0
        self._numbers = itertools.count()
        self.send(protocol.Admitted(count), *(self.newcomer() for _ in range(count)))

    def newcomer(self):
        return protocol.Joined(worker := next(self._numbers), f"node {worker}", 2**40)

    def send(self, *batch):
        return [c for c in self.scheduler.step(batch, self.now) if not isinstance(c, Log)]

    def load(self, orders):
        loads = [order for order in orders if isinstance(order, Load)]
        return self.send(*(protocol.Loaded(load.worker, load.rank, load.ticket) for load in loads))

    def train(self):
        assert self.load(self.send(protocol.RanksSubmitted(0, 2))) == [Start(0, (0, 1))]
        self.send(
            protocol.Formed(0, 0), protocol.Formed(1, 0), protocol.Trusted(0, 0, 1, "round 1")
        )
        return self

    def wait(self, seconds):
        self.now += seconds
        return self.send(*map(protocol.Heartbeat, self.scheduler.run.roster), protocol.Tick())


def restarted():
    hand = Hand().train()
    hand.send(protocol.LinkBroke(0, 0, "broke"))
    assert hand.send(protocol.Halted(0, 0), protocol.Halted(1, 0)) == [Start(1, (0, 1))]
    return hand


@pytest.mark.parametrize(
    "late",
    [
        protocol.RankFinished(0, 0, 0, "an old model"),
        protocol.RankRaised(0, 0, ERROR),
        protocol.LinkBroke(0, 0, "broke"),
        protocol.Trusted(0, 0, 9, "old rounds"),
        protocol.Failed(0, 99, ERROR),
    ],
)
def test_late_news_from_an_old_generation_is_ignored(late):
    assert restarted().send(late) == []


def test_a_late_notice_of_a_death_still_counts():
    assert restarted().send(protocol.Lost(1, "was killed")) == [Release(1), Halt((0,), 1, 1)]


def test_the_newest_round_that_any_survivor_trusts_is_kept():
    hand = Hand().train()
    hand.send(protocol.LinkBroke(0, 0, "broke"))

    assert hand.send(protocol.Trusted(1, 0, 5, "to 5"), protocol.Halted(1, 0)) == [Keep(5, "to 5")]
    assert hand.send(protocol.Trusted(0, 0, 4, "to 4"), protocol.Halted(0, 0)) == [Start(1, (0, 1))]


def test_a_death_after_the_final_model_exists_brings_no_more_training():
    hand = Hand().train()
    hand.send(protocol.Lost(1, "was killed"), hand.newcomer())

    decided = hand.send(protocol.RankFinished(0, 0, 0, "model"), protocol.Halted(0, 0))

    assert decided[-1] == Finish({0: "model"})


def test_an_error_that_arrives_after_the_link_it_broke_is_not_retried():
    hand = Hand().train()
    hand.send(protocol.LinkBroke(0, 0, "broke"), protocol.Halted(0, 0))

    assert hand.send(protocol.RankRaised(1, 0, ERROR), protocol.Halted(1, 0))[-1].error is ERROR


def test_an_error_on_one_rank_is_not_hidden_by_the_result_of_another():
    hand = Hand().train()
    hand.send(protocol.RankRaised(1, 0, ERROR), protocol.RankFinished(0, 0, 0, "model"))

    assert hand.send(protocol.Halted(0, 0), protocol.Halted(1, 0))[-1].error is ERROR


def test_a_death_explains_an_error_that_came_before_its_notice():
    hand = Hand().train()
    hand.send(protocol.RankRaised(0, 0, ERROR), protocol.Halted(0, 0))

    decided = hand.send(protocol.Lost(1, "was killed"), hand.newcomer())

    assert hand.load(decided) == [Start(1, (0, 2))]


def test_a_replacement_that_dies_while_it_loads_leaves_the_others_alone():
    hand = Hand().train()
    hand.send(protocol.Lost(1, "was killed"), protocol.Halted(0, 0), hand.newcomer())

    decided = hand.send(protocol.Lost(2, "was killed"), hand.newcomer())

    assert [order.worker for order in decided] == [2, 3]
    assert hand.load(decided) == [Start(1, (0, 3))]


def test_running_out_of_memory_at_every_load_ends_with_the_estimate_and_the_remedy():
    hand = Hand(1)
    decided = hand.send(protocol.RanksSubmitted(0, 1, rank_bytes=3 * 2**30))
    for worker in range(6):
        assert (type(decided[-1]), decided[-1].worker) == (Load, worker)
        decided = hand.send(protocol.Lost(worker, "ran out of memory"), hand.newcomer())

    error = decided[-1].error
    assert isinstance(error, RecoveryError)
    assert "each rank needs about 3.0 GiB" in str(error)
    assert "external_memory" in str(error)


def test_a_slow_round_is_no_fault_at_default_settings():
    hand = Hand().train()

    assert [hand.wait(25) for _ in range(70)] == [[]] * 70
    assert hand.send(protocol.Trusted(0, 0, 2, "round 2")) == [Keep(2, "round 2")]


def test_a_worker_that_answers_heartbeats_but_not_a_halt_is_replaced():
    hand = Hand().train()
    hand.send(protocol.LinkBroke(0, 0, "broke"), protocol.Halted(0, 0))

    assert hand.wait(59) == []
    assert hand.wait(1) == [Release(1, silent=True)]


def test_a_cancel_waits_only_briefly_for_the_last_rounds():
    hand = Hand().train()

    assert hand.send(protocol.Cancelled(0, ERROR)) == [Halt((0, 1), 0, 1)]
    assert hand.send(protocol.Trusted(0, 0, 3, "to 3"), protocol.Halted(0, 0)) == [Keep(3, "to 3")]
    assert hand.wait(2)[-1].error is ERROR


def test_a_cancel_that_overtakes_its_job_stops_it():
    hand = Hand()
    hand.send(protocol.Cancelled(0, ERROR))

    assert hand.send(protocol.RanksSubmitted(0, 2)) == [Finish({}, ERROR)]


def test_a_cancel_that_arrives_after_the_next_job_began_is_ignored():
    hand = Hand()
    hand.send(protocol.TasksSubmitted(0, 1))
    assert hand.send(protocol.TaskDone(0, 0, 0, "done")) == [Finish({0: "done"})]
    loads = hand.send(protocol.RanksSubmitted(1, 2))

    assert hand.send(protocol.Cancelled(0, ERROR)) == []
    assert hand.load(loads) == [Start(0, (0, 1))]


def test_a_wait_in_vain_names_the_node_that_was_refused():
    hand = Hand().train()
    hand.send(protocol.Lost(1, "died"), protocol.Halted(0, 0), protocol.Refused("Node 7 is odd."))

    assert str(hand.wait(1800)[-1].error).endswith("Node 7 is odd.")


def test_only_the_unfinished_tasks_of_a_lost_worker_run_again():
    hand = Hand(threads=2)
    hand.send(protocol.TasksSubmitted(0, 4))
    hand.send(protocol.TaskDone(0, 0, 0), protocol.TaskDone(1, 0, 2))

    assert hand.send(protocol.Lost(1, "was killed")) == [Release(1), RunTask(0, 3)]


def test_a_late_worker_keeps_its_share_and_ranks_load_where_their_rows_were_read():
    hand = Hand(0)
    hand.scheduler = Scheduler(Policy(2, 2, 2, threads=2))
    late, early = hand.newcomer(), hand.newcomer()
    job = protocol.TasksSubmitted(0, 4, shares=True)
    assert hand.send(protocol.Admitted(2), early, job) == [RunTask(1, 0), RunTask(1, 1)]
    assert hand.send(protocol.TaskDone(1, 0, 0), protocol.TaskDone(1, 0, 1)) == []
    assert hand.send(late) == [RunTask(0, 2), RunTask(0, 3)]
    hand.send(protocol.TaskDone(0, 0, 2), protocol.TaskDone(0, 0, 3))

    loads = hand.send(protocol.RanksSubmitted(1, 4))

    assert {load.rank: load.worker for load in loads} == {0: 1, 1: 1, 2: 0, 3: 0}


def test_a_standby_whose_load_failed_is_tried_again_after_a_rest():
    hand = Hand(standby=True).train()
    assert hand.send(protocol.LoadFailed(1, 0, 2, ERROR)) == [protocol.Drop(1, 0)]
    assert hand.wait(9) == []
    assert hand.wait(1) == [Load(1, 0, 4, background=True)]


@pytest.mark.parametrize(("base", "fits"), [(2**29, True), (2**29 + 1, False)])
def test_a_workers_own_memory_is_no_room_for_ranks(base, fits):
    hand = Hand(1, worker_bytes=2**30)
    decided = hand.send(protocol.RanksSubmitted(0, 2, rank_bytes=2**28, base_bytes=base))

    assert isinstance(decided[-1], Load if fits else Finish)
    assert fits or "beside 512 MiB for each worker itself" in str(decided[-1].error)
