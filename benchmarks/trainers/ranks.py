"""The driver's CPU time with many real ranks, four to a worker.

Rounds are paced by the clock. Otherwise more ranks on the same cores would mean slower rounds, and
so more heartbeats in each.
"""

import logging
import time
from contextlib import contextmanager

import ray
from xgboost.callback import TrainingCallback

import regrow
from benchmarks.probe import log
from benchmarks.workloads import PARAMS
from regrow.chaos import Kill

PACE_SECONDS = 1
FIRST, LAST = 2, 10


class Pace(TrainingCallback):
    def after_iteration(self, model, epoch, evals_log):
        time.sleep(PACE_SECONDS - time.time() % PACE_SECONDS)


@contextmanager
def cluster(workload, ranks):
    def train(rounds, probe):
        cpu, clock = {}, {}

        def on_event(event):
            moment = event["round"] if event["kind"] == "round" else event["kind"]
            cpu[moment], clock[moment] = time.process_time(), time.monotonic()

        regrow.train(
            PARAMS | {"max_depth": 1},
            regrow.Data(workload.folder, label="y"),
            LAST + 3,
            workers=regrow.Workers(ranks // 4, cpus=1, ranks=ranks),
            callbacks=[Pace(), probe],
            chaos=[Kill(1, round=LAST + 2)],
            on_event=on_event,
            verbose_eval=False,
        )
        # Rounds reach the driver in batches, so their count would not fit the span.
        share = (cpu[LAST] - cpu[FIRST]) / (clock[LAST] - clock[FIRST])
        log(probe.folder, "cpu-second", int(share * 1e6))
        log(probe.folder, "cpu-recovery", int((cpu["resumed"] - cpu["chaos"]) * 1e6))

    settings = {"include_dashboard": False, "logging_level": logging.ERROR}
    with ray.init(address="local", num_cpus=ranks // 4, **settings):
        yield train
