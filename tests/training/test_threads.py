"""A rank has the same threads wherever it runs, and as many as were asked for."""

import ctypes
import json
import os
import re
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
import ray
import xgboost
from pyarrow import parquet

import regrow
from regrow.chaos import Kill
from regrow.cluster import connection
from tests import support
from tests.support import Events, assert_same, train

pytestmark = pytest.mark.skipif(connection.cores() < 2, reason="needs two cores")


class CountThreads(xgboost.callback.TrainingCallback):
    """Sends the number of threads that OpenMP grants XGBoost on this rank."""

    def after_iteration(self, model, epoch, evals_log):
        [path] = set(
            re.findall(r"\S*/xgboost[^/]*/libgomp\S*", Path("/proc/self/maps").read_text())
        )
        openmp = ctypes.CDLL(path)
        regrow.context().send(min(openmp.omp_get_max_threads(), openmp.omp_get_thread_limit()))


def test_a_move_does_not_change_a_model_that_depends_on_the_threads(tmp_path):
    rng, rows = np.random.default_rng(3), 200_000
    x = rng.standard_normal((rows, 8), dtype="f4")
    label = np.exp(2 * x[:, 0] + rng.standard_normal(rows)).astype("f4") * (rng.random(rows) < 0.3)
    weight = np.exp(3 * rng.standard_normal(rows)).astype("f4")
    columns = {f"x{n}": column for n, column in enumerate(x.T)}
    parquet.write_table(pa.table(columns | {"y": label, "w": weight}), tmp_path / "rows.parquet")
    data = regrow.Data(tmp_path / "rows.parquet", "y", weight="w")
    params = {"objective": "reg:tweedie", "max_depth": 8}
    workers = regrow.Workers(2, minimum=1, ranks=2, cpus=2)
    calm = train(params, data, 90, workers=workers)
    events = Events()
    moved = train(params, data, 90, workers=workers, chaos=[Kill(1, round=86)], on_event=events)
    [recovery] = [event for event in events.of("resumed") if not event["planned"]]
    [hosts] = [
        e["hosts"] for e in events.of("generation") if e["generation"] == recovery["generation"]
    ]
    assert len(set(hosts)) == 1, "The survivor took both ranks."
    assert_same(moved, calm)


def test_cpus_are_threads_whatever_a_launcher_left_in_the_environment():
    @ray.remote(
        num_cpus=0, runtime_env={"env_vars": {"OMP_NUM_THREADS": "1", "OMP_THREAD_LIMIT": "1"}}
    )
    def launched():
        workers = regrow.Workers(1, cpus=2)
        return train({}, support.binary(), 1, workers=workers, callbacks=[CountThreads()]).messages

    assert ray.get(launched.remote()) == [[2]]


def test_a_resumed_run_keeps_its_threads_on_other_workers(tmp_path):
    options = {"run_dir": tmp_path, "callbacks": [CountThreads()]}
    train({}, support.binary(), 1, workers=regrow.Workers(1, cpus=1), **options)
    events = Events()
    result = train(
        {}, support.binary(), 2, workers=regrow.Workers(1, cpus=2), on_event=events, **options
    )
    assert json.loads((tmp_path / "run.json").read_text())["settings"]["threads"] == 1
    assert result.messages == [[1]]
    assert events.warnings() == ["Each rank keeps the 1 thread that it began with."]


class OneCoreAfterAFault(xgboost.callback.TrainingCallback):
    def before_training(self, model):
        if regrow.context().generation:
            os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        return model


def test_a_machine_with_too_few_cores_is_warned_about():
    events = Events()
    options = {"callbacks": [OneCoreAfterAFault()], "chaos": [Kill(0, round=3)], "on_event": events}
    train({}, support.binary(), 6, workers=regrow.Workers(1, cpus=2), **options)
    [warning] = events.warnings()
    assert "Rank 0 went from 2 threads to 1" in warning
