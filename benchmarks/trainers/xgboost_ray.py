"""xgboost_ray 0.1.19, which runs only in an environment of its own time."""

from contextlib import contextmanager

import ray

import xgboost_ray
from benchmarks.workloads import PARAMS


@contextmanager
def cluster(workload, retry=False):
    def train(rounds, probe):
        matrix = xgboost_ray.RayDMatrix(workload.paths(), label="y")
        actors = xgboost_ray.RayParams(num_actors=2, cpus_per_actor=1, max_actor_restarts=1000)
        actors.checkpoint_frequency = 5 if retry else rounds + 1
        xgboost_ray.train(PARAMS, matrix, rounds, ray_params=actors, callbacks=[probe])

    with ray.init(address="local", num_cpus=4, include_dashboard=False):
        yield train
