"""xgboost_ray 0.1.19, which runs only in an environment of its own time."""

from contextlib import contextmanager

import ray

import xgboost_ray
from benchmarks import search
from benchmarks.workloads import PARAMS


@contextmanager
def cluster(workload, retry=False, job=None):
    def fit(params, rounds, callbacks):
        paths, store = workload.files_to_read()
        reading = {"filesystem": store} if store else {}
        matrix = xgboost_ray.RayDMatrix(paths, label="y", **reading)
        actors = xgboost_ray.RayParams(num_actors=2, cpus_per_actor=1, max_actor_restarts=1000)
        actors.checkpoint_frequency = 5 if retry else rounds + 1
        xgboost_ray.train(params, matrix, rounds, ray_params=actors, callbacks=callbacks)

    def train(rounds, probe):
        if job:
            search.run_trials(fit, rounds, probe.folder)
        else:
            fit(PARAMS, rounds, [probe])

    with ray.init(address="local", num_cpus=4, include_dashboard=False):
        yield train
