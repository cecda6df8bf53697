"""What can be shown without a GPU. Ray's logical GPUs stand in for real ones."""

import os
import signal
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import ray

import regrow
from regrow import gang
from regrow.boosting import devices
from tests.support import binary, train

GPU_WORKER = regrow.Workers(1, gpus=1)


@pytest.fixture(scope="module")
def logical_gpus():
    ray.shutdown()
    with pytest.MonkeyPatch.context() as patch:
        # Numbers that no machine has, so that a real GPU is never touched.
        patch.setenv("CUDA_VISIBLE_DEVICES", "98,99")
        ray.init(address="local", num_cpus=2, num_gpus=2, include_dashboard=False)
        yield
        ray.shutdown()


def test_after_a_death_each_rank_has_a_new_process_and_its_own_gpu(
    logical_gpus, quick_gangs, tmp_path
):
    def look():
        if not regrow.context().generation:
            (tmp_path / str(os.getpid())).touch()
        regrow.context().commit(None)
        if regrow.context().rank == 1 and not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return os.environ["CUDA_VISIBLE_DEVICES"], os.getpid()

    gpus, pids = zip(*gang.run(look, workers=regrow.Workers(2, gpus=1)), strict=True)
    assert sorted(gpus) == ["98", "99"]
    before = {int(file.name) for file in tmp_path.glob("[0-9]*")}
    assert len(before) == 2
    assert not before & set(pids), "a survivor may be stuck in NCCL"
    assert (tmp_path / "died").exists()


def test_a_gpu_that_xgboost_cannot_use_is_an_error_and_not_a_slow_run(logical_gpus):
    with pytest.raises(regrow.ClusterError, match="XGBoost cannot use it"):
        train({}, binary(), 2, workers=GPU_WORKER)


@pytest.mark.parametrize(
    "settings", [{"minimum": 1}, {"maximum": 3}, {"ranks": 4}, {"standby": True}, {"gpus": 2}]
)
def test_workers_that_would_share_or_waste_a_gpu_are_refused(settings):
    with pytest.raises(regrow.ConfigError, match=r"Workers\.gpus"):
        regrow.Workers(2, **{"gpus": 1} | settings)


@pytest.mark.parametrize(
    ("device", "options", "message"),
    [
        ("cuda", {}, "needs GPUs"),
        ("cpu", {"workers": GPU_WORKER}, "idle"),
        ("cuda:1", {"workers": GPU_WORKER}, "Ray assigns"),
        ("cuda", {"workers": GPU_WORKER, "external_memory": True}, "external_memory"),
    ],
)
def test_a_device_that_disagrees_with_the_workers_is_refused(device, options, message):
    with pytest.raises(regrow.ConfigError, match=message):
        train({"device": device}, binary(), 2, **options)


def test_rows_go_to_the_device_only_with_cupy(monkeypatch):
    rows = np.zeros((2, 2))
    monkeypatch.setitem(sys.modules, "cupy", None)
    assert devices.to_device(rows, devices.GPU) is rows
    monkeypatch.setitem(sys.modules, "cupy", SimpleNamespace(asarray=lambda _: "moved"))
    assert devices.to_device(rows, devices.GPU) == "moved"
    assert devices.to_device(rows, devices.CPU) is rows
