"""`xgboost.train` in one process, on two threads."""

from contextlib import contextmanager

import xgboost

from benchmarks.workloads import PARAMS, read


@contextmanager
def cluster(workload):
    def train(rounds, probe):
        matrix = xgboost.QuantileDMatrix(*read(workload.paths()), nthread=2)
        xgboost.train(PARAMS | {"nthread": 2}, matrix, rounds, callbacks=[probe])

    yield train
