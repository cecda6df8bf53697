"""regrow's jobs in the `search` suite. Each one's time includes its load."""

import os
import time
from contextlib import suppress
from functools import partial

import psutil

import regrow
from benchmarks import search
from benchmarks.probe import log
from benchmarks.workloads import PARAMS

WEIGHINGS = 10
"""After some fits and not others, glibc keeps the freed top of a thread's heap."""


def trials(data, workers, rounds, probe):
    with regrow.load(data, workers=workers) as loaded:
        search.run_trials(partial(loaded.train, verbose_eval=False), rounds, probe.folder)


def cv(data, workers, rounds, probe):
    regrow.cv(PARAMS, data, rounds, folds=search.FOLDS, workers=workers, verbose_eval=False)


def fits(data, workers, rounds, probe):
    """Many short fits. One in five is pruned after its first round."""
    import optuna  # It would add to the memory of every other suite.

    pids, weights = set(), []

    def on_event(event):
        if event["kind"] == "worker_joined":
            pids.add(event["pid"])
        elif event["kind"] == "round" and pruned:
            raise optuna.TrialPruned

    options = {"on_event": on_event, "verbose_eval": False}
    with regrow.load(data, workers=workers) as loaded:
        for number in range(1, max(search.WEIGHED_FITS) + 1):
            pruned = number % 5 == 2
            with suppress(optuna.TrialPruned):
                loaded.train(PARAMS | {"max_depth": 2}, 1000 if pruned else rounds, **options)
            if any(0 <= last - number < WEIGHINGS for last in search.WEIGHED_FITS):
                weights.append(_weigh(os.getpid(), *pids))
            if number in search.WEIGHED_FITS:
                by_process = list(zip(*weights[-WEIGHINGS:], strict=True))
                log(probe.folder, "MiB", sum(map(min, by_process)) >> 20)
                log(probe.folder, "most-MiB", sum(map(max, by_process)) >> 20)
                log(probe.folder, "threads", sum(psutil.Process(p).num_threads() for p in pids))


def _weigh(*pids):
    time.sleep(1)  # A worker frees the last fit's memory just after it has answered.
    return [psutil.Process(pid).memory_full_info().pss for pid in pids]
