"""What regrow assumes of Ray's undocumented parts, and what it does without them."""

import os
import pickle
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import ray

import regrow
from regrow.cluster import connection, nodes, ray_compat
from regrow.cluster.resources import resolve_resources
from tests.cluster.runs import eventually

pytestmark = [pytest.mark.core, pytest.mark.usefixtures("ray_cluster", "quick_gangs")]


def run(script):
    return subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)


def test_ray_lists_draining_nodes():
    assert ray_compat.draining_nodes() == set(), "GlobalState.get_draining_nodes has changed"


def test_ray_lists_the_idle_resources_of_each_node():
    idle = ray_compat.idle_resources()
    assert idle is not None, "state.available_resources_per_node has changed"
    assert idle.keys() == nodes.totals().keys(), "idle resources are no longer keyed by node id"
    assert all(free["memory"] > 0 for free in idle.values()), "they no longer map names to amounts"


def test_ray_tells_the_size_of_an_object_to_its_owner():
    size = ray_compat.object_bytes(ray.put(bytes(2**20)))
    assert size == pytest.approx(2**20, rel=0.01), "get_local_object_locations has changed"


def test_ray_lists_this_jobs_living_actors():
    class Witness:
        def greet(self):
            pass

    def is_listed():
        return any(name.endswith("Witness") for name in ray_compat.living_actors() or ())

    actor = ray.remote(num_cpus=0)(Witness).remote()
    ray.get(actor.greet.remote())
    assert is_listed(), "state.actors has changed"
    ray.kill(actor)
    eventually(lambda: not is_listed())


def test_ray_marks_the_head_node():
    assert nodes.on_head(), f"the head no longer has the resource {ray_compat.HEAD}"


def test_a_local_ray_starts_no_dashboard_process():
    started = ray._private.worker._global_node.all_processes
    assert ray._private.ray_constants.PROCESS_TYPE_RAYLET in started
    assert ray._private.ray_constants.PROCESS_TYPE_DASHBOARD not in started, "Node has changed"


def test_ray_tells_a_task_from_a_driver_on_any_thread():
    def ask():
        with ThreadPoolExecutor() as pool:
            inside = pool.submit(ray_compat.is_in_worker).result()
        return inside, ray_compat.is_drivers_handler(signal.getsignal(signal.SIGTERM))

    answers = ray_compat.is_in_worker(), ray.get(ray.remote(num_cpus=0)(ask).remote())
    assert answers == (False, (True, False)), "RuntimeContext.worker.mode has changed"


def test_ray_client_says_whether_it_is_connected():
    assert ray_compat.is_client() is False, "ray.util.client.ray.is_connected has changed"


def test_tune_keeps_its_session_where_regrow_looks():
    done = run("""
from types import SimpleNamespace
from ray import tune
from ray.train._internal import session
from regrow.cluster.ray_compat import trial_holds_a_bundle
answers = [trial_holds_a_bundle()]
for bundles in ([{"CPU": 1}], [{}, {"CPU": 1}]):
    session._session = trial = object.__new__(session._TrainSession)
    trial.world_rank = None
    trial.trial_info = SimpleNamespace(resources=tune.PlacementGroupFactory(bundles))
    answers.append(trial_holds_a_bundle())
print(answers)
""")
    assert done.stdout == "[None, True, False]\n", f"Tune's session has changed: {done.stderr}"


def test_tunes_callback_keeps_its_arguments_where_regrow_looks():
    from ray.tune.integration.xgboost import TuneReportCheckpointCallback

    options = {"metrics": ["a"], "filename": "b", "frequency": 3, "checkpoint_at_end": False}
    options["results_postprocessing_fn"] = dict
    found = ray_compat.tune_callback_options(TuneReportCheckpointCallback(**options))
    assert found == options, "TuneReportCheckpointCallback has renamed its fields"
    assert ray_compat.tune_callback_options(object()) is None


def test_ray_prints_a_workers_death_through_the_function_that_regrow_filters(monkeypatch):
    monkeypatch.setattr(
        worker := ray._private.worker, "print_to_stdstream", worker.print_to_stdstream
    )
    seen = threading.Event()
    ray_compat.hide_raylet_lines(lambda line: line.startswith("A worker died") and not seen.set())
    with pytest.raises(ray.exceptions.WorkerCrashedError):
        ray.get(ray.remote(num_cpus=0, max_retries=0)(lambda: signal.raise_signal(9)).remote())
    assert seen.wait(60), "'A worker died' no longer passes worker.print_to_stdstream"


def test_ray_can_be_kept_from_installing_its_native_signal_handler():
    done = run("from ray._private.ray_constants import RAY_DISABLE_FAILURE_SIGNAL_HANDLER")
    assert done.returncode == 0, "RAY_DISABLE_FAILURE_SIGNAL_HANDLER is gone"


def test_a_run_survives_a_death_without_the_private_calls_and_says_each_loss_once(
    monkeypatch, caplog
):
    def die_once():
        if regrow.context().generation == 0:
            sys.exit(1)
        return "done"

    eventually(lambda: ray.available_resources().get("CPU") == ray.cluster_resources()["CPU"])
    monkeypatch.setattr(ray_compat, "_lost", set())
    monkeypatch.delattr("ray._private.state.GlobalState.get_draining_nodes")
    monkeypatch.setattr("ray._private.state.available_resources_per_node", lambda changed: {})
    monkeypatch.setattr("ray.experimental.get_local_object_locations", lambda references: {})
    monkeypatch.delattr("ray.WORKER_MODE")
    monkeypatch.setattr("ray.util.client.RayAPIStub.is_connected", None)
    workers = regrow.Workers(1, spares=1)  # A spare makes the run ask for the idle room.
    assert regrow.gang.run(die_once, workers=workers) == ["done"]
    said = [each.message for each in caplog.records if "has changed a call" in each.message]
    assert len(said) == len(set(said)) == 5


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({}, 64),
        ({"cpu.max": "max 100000\n"}, 64),
        ({"cpu.max": "450000 100000\n"}, 4),
        ({"cpu.max": "50000 100000\n"}, 1),
        ({"cpu.max": "9900000 100000\n"}, 64),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, 64),
        ({"cpu/cpu.cfs_quota_us": "300000\n", "cpu/cpu.cfs_period_us": "50000\n"}, 6),
    ],
)
def test_a_local_ray_and_its_workers_keep_to_the_containers_quota(
    files, cores, tmp_path, monkeypatch
):
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    asked = {}
    monkeypatch.setattr(connection, "CGROUP", tmp_path)
    monkeypatch.setattr(connection, "_own_node", None)
    monkeypatch.setattr("os.sched_getaffinity", lambda pid: range(64), raising=False)
    monkeypatch.setattr(ray, "init", asked.update)
    connection._init(1)
    assert asked["num_cpus"] == resolve_resources(regrow.Workers(1)).threads == cores


def test_ray_does_not_unpickle_a_tensor_columns_footer(tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "unpickled"),)

    tensor = {"name": "ray.data.arrow_tensor_v2", "metadata": pickle.dumps(Trap(), protocol=0)}
    marks = {f"ARROW:extension:{key}": value for key, value in tensor.items()}
    schema = pa.schema([pa.field("x", pa.large_list(pa.float32()), metadata=marks)])
    pq.write_table(pa.table({"x": [[1.0]]}, schema), path := tmp_path / "rows.parquet")
    done = run(f"import ray.data, pyarrow.parquet as pq; pq.read_schema({str(path)!r})")
    assert not (tmp_path / "unpickled").exists(), "this Ray runs code from a Parquet footer"
    assert "RAY_DATA_AUTOLOAD_CLOUDPICKLE" in done.stderr, "Ray no longer reads that footer"
