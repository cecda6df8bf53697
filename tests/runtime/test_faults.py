"""Faults of regrow's own code, of Ray's calls and of the tracker: who is blamed, and when."""

import errno
import itertools
import os
import platform
import sys
import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import psutil
import pytest
import ray
import xgboost

import regrow
from regrow import Recovery, gang
from regrow.cluster import groups, nodes, objects
from regrow.runtime.driver import group, handle, pool
from regrow.runtime.failure import Failure, ends_worker, user_code, user_data
from regrow.xgb import tracker
from tests.cluster.machines import assert_nothing_left
from tests.cluster.runs import eventually

pytestmark = pytest.mark.usefixtures("ray_cluster")
STRICT = Recovery(max_failures=0)


def assert_own_fault(caught):
    error = caught.value
    assert type(error) is regrow.RegrowError
    assert str(error).startswith("regrow failed in its own code with ZeroDivisionError")
    versions = f"XGBoost {xgboost.__version__}, Ray {ray.__version__}"
    assert f"{versions}, Python {platform.python_version()}" in str(error)
    assert "in <lambda>" in "".join(traceback.format_exception(error))


@pytest.mark.parametrize(
    "method",
    [
        "regrow.runtime.worker.function.Function.load",
        "regrow.runtime.worker.function.FunctionShard.run",
        "regrow.runtime.worker.generation.GenerationRunner.halt",
        "regrow.runtime.worker.worker.Worker.receive",
        "regrow.runtime.worker.worker.Worker.report",
    ],
)
def test_a_bug_on_a_worker_is_reported_as_regrows_own(method, caplog):
    def plant():
        pytest.MonkeyPatch().setattr(method, lambda *_: 1 / 0)

    with gang.Gang(1) as workers, pytest.raises(regrow.RegrowError) as caught:
        list(map(workers.run, [plant, os.getpid]))
    assert_own_fault(caught)
    assert not [each for each in caplog.records if each.name == "regrow"]


def test_a_bug_in_a_task_is_reported_as_regrows_own():
    with gang.Gang(1) as workers, pytest.raises(regrow.RegrowError) as caught:
        workers._group.map(lambda _: 1 / 0, [0])
    assert_own_fault(caught)


@pytest.mark.parametrize(
    ("name", "bug"),
    [
        (
            "regrow.runtime.driver.group.WorkerConfig",
            lambda *_: SimpleNamespace(start=lambda number: 1 / 0),
        ),
        ("regrow.runtime.scheduler.ranks.RankJob.settle", lambda _: 1 / 0),
        ("regrow.runtime.driver.loop.DriverLoop._start_ranks", lambda *_: 1 / 0),
        ("regrow.runtime.driver.provisioner.Provisioner._fill", lambda _: 1 / 0),
    ],
)
def test_a_bug_in_a_workers_start_or_on_the_driver_is_reported_as_regrows_own(
    name, bug, monkeypatch
):
    monkeypatch.setattr(name, bug)
    with pytest.raises(regrow.RegrowError) as caught:
        gang.run(os.getpid, workers=1)
    assert_own_fault(caught)


def test_an_error_of_xgboost_is_the_datas_fault_only_where_xgboost_judges_data():
    misuse = xgboost.core.XGBoostError("[10:00:00] learner.cc:1: Model is not yet initialized")
    failure = Failure.of(misuse)
    assert failure.kind is regrow.RegrowError
    assert "own code with XGBoostError: Model is not yet initialized" in failure.message
    with pytest.raises(regrow.DataError, match="XGBoost refused: Model"), user_data():
        raise misuse
    with pytest.raises(KeyError), user_data():
        raise KeyError
    assert Failure.of(OSError(errno.ENOSPC, "No space left")).kind is regrow.ClusterError


def failing(monkeypatch, owner, name, calls):
    """Make these calls of a function raise. Returns the errors raised."""
    original, count, raised = getattr(owner, name), itertools.count(), []

    def flaky(*args, **kwargs):
        if next(count) in calls:
            raised.append(ray.exceptions.RpcError("unavailable"))
            raise raised[-1]
        return original(*args, **kwargs)

    monkeypatch.setattr(owner, name, flaky)
    return raised


def test_each_call_to_ray_may_fail_once(monkeypatch, caplog):
    def die_once():
        if regrow.context().generation == 0:
            sys.exit(1)
        return "done"

    raised = [
        failing(monkeypatch, groups, "placement_group_table", {0}),
        failing(monkeypatch, groups, "_pin", {0}),
        failing(monkeypatch, groups, "remove_placement_group", {0}),
        failing(monkeypatch, handle.WorkerHandle, "__init__", {0}),
        failing(monkeypatch, handle.WorkerHandle, "kill", {0}),
        failing(monkeypatch, nodes, "draining", {1}),
    ]
    assert gang.run(die_once, workers=1, recovery=Recovery(max_failures=1)) == ["done"]
    assert all(raised)
    assert sum("is retried" in each.message for each in caplog.records) == 1
    assert_nothing_left()


def test_calls_to_ray_that_keep_failing_end_the_run(monkeypatch):
    monkeypatch.setattr(pool, "RETRY_SECONDS", 1)
    failing(monkeypatch, nodes, "draining", range(10**6))
    with pytest.raises(regrow.ClusterError, match=r"kept failing for 1 s.*unavailable"):
        gang.run(os.getpid, workers=1)
    assert_nothing_left()


def test_a_wrong_request_is_not_retried(monkeypatch, caplog):
    monkeypatch.setattr(handle, "_options", lambda *_: {"num_cpus": -1})
    with pytest.raises(regrow.ClusterError, match=r"Ray refused to start workers.*num_cpus"):
        gang.run(os.getpid, workers=1)
    assert "is retried" not in caplog.text


def test_a_call_that_follows_a_cancelled_one_waits_for_it_to_end(monkeypatch):
    def interrupt(event):
        if (event["kind"], event.get("generation")) == ("generation", 0):
            raise KeyboardInterrupt

    with gang.Gang(1, recovery=STRICT) as workers, monkeypatch.context() as patch:
        patch.setattr(group, "CANCEL_SECONDS", 0)
        workers._journal.listeners.append(interrupt)
        with pytest.raises(KeyboardInterrupt):
            workers.run(time.sleep, 1000)
        assert workers.run(int, "7") == [7]


def test_the_driver_loop_goes_on_while_the_tracker_starts(monkeypatch, tmp_path):
    def trackers():
        children = [c for c in psutil.Process().children() if c.status() != psutil.STATUS_ZOMBIE]
        return [child for child in children if str(tracker.PROGRAM) in child.cmdline()]

    monkeypatch.setattr(tracker, "PROGRAM", tmp_path / "stalls.py")
    tracker.PROGRAM.write_text("import time; time.sleep(1000)")
    monkeypatch.setattr(tracker, "START_SECONDS", 1000)
    with gang.Gang(1, recovery=STRICT) as workers, ThreadPoolExecutor() as threads:
        events = []
        workers._journal.listeners.append(events.append)
        call = threads.submit(workers.run, os.getpid)
        eventually(trackers)
        os.kill(eventually(lambda: [e["pid"] for e in events if "pid" in e])[0], 9)
        with pytest.raises(regrow.RecoveryError, match="died"):
            call.result(60)
    assert not trackers()
    assert not [thread for thread in threading.enumerate() if thread.name == "regrow-tracker"]


def test_an_object_that_never_arrives_costs_the_worker_and_is_not_the_users_fault(monkeypatch):
    monkeypatch.setattr(objects, "FETCH_SECONDS", -2)
    shared = objects.Shared(None)
    shared._ref = ray.remote(resources={"absent": 1})(lambda: None).remote()
    with pytest.raises(objects.Unfetched) as caught, user_code("fn"):
        shared.get()
    ray.cancel(shared._ref)
    assert ends_worker(caught.value).startswith("could not fetch an object from the driver")
