"""Each way of placing workers, while their nodes die or stall."""

import os
import signal

import pytest
from ray.util import placement_group, remove_placement_group

import regrow
from regrow.cluster.ray_compat import idle_resources
from tests.cluster.machines import QUICK_HEALTH_CHECKS, Cluster, assert_nothing_left, group_states
from tests.cluster.runs import PATIENCE_SECONDS, Run, assert_undisturbed, eventually, workers
from tests.support import train


@pytest.fixture(scope="module")
def cluster(undisturbed):
    with Cluster(**QUICK_HEALTH_CHECKS) as cluster:
        yield cluster


def assert_others_get_room(bundle):
    group = placement_group([bundle])
    assert group.wait(PATIENCE_SECONDS)
    remove_placement_group(group)


@pytest.mark.promise
def test_strict_spread_takes_replacements_one_at_a_time(cluster, undisturbed):
    cluster.resize(3)
    with Run(workers=workers(3, placement="strict_spread")) as run:
        nodes = list(dict.fromkeys(host["node"] for host in run.trains(3)))
        assert len(nodes) == 3
        cluster.kill(*nodes[:2])  # Rank 0's is the first.
        run.until("waiting", reason="2 more workers with 1 CPU each")
        eventually(lambda: cluster.demand() == [{"CPU": 1}] * 2)

        roomy = cluster.add(num_cpus=2)
        first = run.until("worker_joined", node=roomy)
        run.until("loaded", worker=first["worker"])
        eventually(lambda: run.events.of("waiting")[-1]["reason"] == "1 more worker with 1 CPU")
        assert_others_get_room({"CPU": 1})

        last = cluster.add()
        assert {host["node"] for host in run.trains(3)} == {nodes[2], roomy, last}
        result = run.finish()
    assert_undisturbed(result, undisturbed)
    assert len(result.recoveries) == 1
    assert len(run.events.of("worker_joined")) == 5
    assert_nothing_left()


@pytest.mark.promise
def test_two_runs_that_do_not_fit_together_take_turns(cluster, undisturbed):
    cluster.resize(3)
    with Run(workers=workers(2)) as one, Run(workers=workers(2)) as other:
        first = eventually(lambda: next((r for r in (one, other) if r.events.of("round")), None))
        second = other if first is one else one
        second.until("waiting", reason="2 workers with 1 CPU each")
        assert_others_get_room({"CPU": 1})

        # The room of a worker that dies does not go to the waiting run.
        os.kill(first.trains(2)[0]["pid"], signal.SIGKILL)
        first.until("resumed")
        assert not second.events.of("worker_joined")
        assert_undisturbed(first.finish(), undisturbed)
        assert_undisturbed(second.finish(), undisturbed)
    assert_nothing_left()


@pytest.mark.promise
def test_nodes_stall_while_preparing_and_committing_bundles(cluster, undisturbed):
    cluster.resize(1)
    stalled = cluster.add(stalling="Prepare")
    with Run(workers=workers(2)) as run:
        run.until("waiting", reason="2 workers with 1 CPU each")
        # The event comes after a fixed time, which the provisioner's thread may need in full.
        eventually(lambda: group_states() == ["PENDING"])
        cluster.kill(stalled)
        cluster.add()
        lost = run.trains(2)[0]["node"]

        # One stuck bundle holds up every new group in the cluster, but no replacement.
        stalled = cluster.add(stalling="Commit", resources={"disk": 1})
        stuck = placement_group([{"disk": 1}])
        eventually(lambda: "PREPARED" in group_states())
        cluster.kill(lost)
        assert run.until("worker_joined")["node"] == stalled
        result = run.finish()
    assert_undisturbed(result, undisturbed)
    assert "PREPARED" in group_states()
    cluster.kill(stalled)
    remove_placement_group(stuck)
    assert_nothing_left()


@pytest.mark.promise
def test_strict_pack_moves_as_one_to_a_node_with_what_it_reserves(cluster, undisturbed):
    cluster.resize(1)
    fitting = {"num_cpus": 2, "memory": 2**31, "resources": {"disk": 2}}
    first = cluster.add(**fitting)
    asked = workers(2, memory=2**30, resources={"disk": 1}, placement="strict_pack")
    with Run(workers=asked) as run:
        assert {host["node"] for host in run.trains(2)} == {first}
        eventually(lambda: not idle_resources()[first].keys() & {"CPU", "memory", "disk"})

        # With nowhere to go, it trains until the node is taken away.
        cluster.drain(first)
        run.until("worker_draining")
        run.trains(2)
        cluster.kill(first)
        run.until("waiting", reason="2 workers with 1 CPU and 1 GiB of memory and 1 disk each")
        second = cluster.add(**fitting)
        assert {host["node"] for host in run.trains(2)} == {second}
        result = run.finish()
    assert_undisturbed(result, undisturbed)
    assert_nothing_left()


def test_a_run_too_large_for_the_cluster_says_so_and_gives_up(cluster):
    cluster.resize(1)
    with Run(workers=workers(2, cpus=8), recovery=regrow.Recovery(wait_seconds=5)) as run:
        run.until("waiting", reason="2 workers with 8 CPUs each")
        with pytest.raises(regrow.ClusterError, match="Waited 5 s for 2 workers with 8 CPUs each"):
            run.outcome()
    assert_nothing_left()


THREAD_SPY = """
import json, pathlib, threading

def spy(frame, event, _):
    name = frame.f_code.co_qualname
    if event == "call" and name == "QuantileDMatrix.__init__":
        threads = frame.f_locals["nthread"]
    elif event == "call" and name == "Booster.update":
        config = json.loads(frame.f_locals["self"].save_config())
        threads = config["learner"]["generic_param"]["nthread"]
    else:
        return
    pathlib.Path(__file__).with_name(f"{name} with {threads} threads").touch()

threading.setprofile(spy)
"""


@pytest.mark.promise
def test_one_worker_uses_all_cpus_once_a_lazy_dataset_has_had_them(cluster, tmp_path, monkeypatch):
    import ray.data

    (tmp_path / "sitecustomize.py").write_text(THREAD_SPY)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    cluster.resize(0)
    cluster.add(num_cpus=3)
    lazy = ray.data.range(300, override_num_blocks=1).map(lambda row: {**row, "y": row["id"] % 2})
    params = {"base_score": 0.5}  # A small input's intercept is fitted apart, on one thread.
    assert train(params, regrow.Data(lazy, "y"), 2, workers=1).rows == 300
    assert {path.name for path in tmp_path.glob("* threads")} == {
        "QuantileDMatrix.__init__ with 3 threads",
        "Booster.update with 3 threads",
    }
