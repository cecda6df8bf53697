"""Clusters that are empty, mixed, slow in places or too small for two runs."""

import pytest

import regrow
from regrow.chaos import Slow
from regrow.cluster import deadlock
from tests.cluster.machines import Cluster, assert_nothing_left
from tests.cluster.runs import Run, assert_undisturbed, eventually, workers
from tests.support import BINARY, Script, binary, train
from tests.training.callbacks import busy_until


@pytest.fixture(scope="module")
def cluster(undisturbed):
    with Cluster() as cluster:
        yield cluster


def test_an_empty_cluster_is_waited_for_and_asked_for_every_worker_at_once(cluster, undisturbed):
    cluster.resize(0)
    with pytest.raises(regrow.ClusterError, match=r"Waited 0\.5 s for 2 workers with 1 CPU each"):
        train({}, binary(), 1, workers=2, recovery=regrow.Recovery(wait_seconds=0.5))
    assert_nothing_left()

    with Run(workers=workers(4, minimum=1, cpus=1)) as run:
        eventually(lambda: cluster.demand() == [{"CPU": 1}] * 4)
        cluster.add()
        run.trains(1)
        assert_undisturbed(run.finish(), undisturbed)
    assert_nothing_left()


@pytest.mark.promise
def test_a_larger_node_holds_more_ranks(cluster, undisturbed):
    (small,) = cluster.resize(1)
    large = cluster.add(num_cpus=3)
    with Run(workers=workers(2, minimum=1, placement="strict_spread")) as run:
        # If the large node's worker joins last, the run begins with two ranks on each.
        eventually(lambda: [host["node"] for host in run.trains(2)].count(large) == 3)
        cluster.kill(small)
        run.trains(1)
        assert_undisturbed(run.finish(), undisturbed)
    assert_nothing_left()


@pytest.mark.promise
def test_a_slow_worker_is_replaced_by_one_on_a_new_node(cluster, tmp_path):
    cluster.resize(3)
    events = Script(done=(tmp_path / "done", lambda e: e.of("worker_released")))
    options = {"chaos": [Slow(0, round=1)], "callbacks": [busy_until(tmp_path / "done")]}
    result = train(BINARY, binary(), 400, workers=2, on_event=events, **options)

    (struck,), (released,) = events.of("chaos"), events.of("worker_released")
    assert released["worker"] == struck["worker"]
    assert len({event["node"] for event in events.of("worker_joined")}) == 3
    assert not result.recoveries
    assert_nothing_left()


@pytest.mark.promise
def test_of_two_runs_that_each_hold_what_the_other_needs_the_younger_gives_way(
    cluster, undisturbed, monkeypatch
):
    monkeypatch.setattr(deadlock, "GRACE_SECONDS", 1)
    monkeypatch.setattr(deadlock, "POLL_SECONDS", 0.2)
    cluster.resize(4)
    patience = {"recovery": regrow.Recovery(wait_seconds=90, max_failures=1)}
    with Run(workers=workers(2, cpus=1), **patience) as older:
        lost = older.trains(2)[0]["node"]
        with Run(workers=workers(2, cpus=1), **patience) as younger:
            cluster.kill(lost, younger.trains(2)[0]["node"])
            assert younger.until("worker_lost", cause="gave way to another run")
            older.trains(2)
            assert_undisturbed(older.finish(), undisturbed)
            assert_undisturbed(younger.finish(), undisturbed)
    assert len(older.events.of("worker_lost")) == 1
    assert_nothing_left()
