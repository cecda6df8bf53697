"""Times a round with each metric, on 2M training and 1M validation rows that are loaded once.

python -m benchmarks.metrics
"""

import statistics
import sys

import numpy as np
import ray

import regrow
from benchmarks.harness import run_on_loopback
from benchmarks.workloads import PARAMS, WORKLOADS

METRICS, ROUNDS, REPEATS = ("logloss", "auc", "aucpr"), 14, 3
RANKING_METRICS, QUERY_ROWS = ("logloss", "ndcg", "map"), 20
WORKERS = 2, 4


def fit(loaded, metric):
    """Return a round's seconds, and the CPU seconds that rank 0 takes for one."""
    events = []
    loaded.train(
        PARAMS | {"eval_metric": metric}, ROUNDS, on_event=events.append, verbose_eval=False
    )
    times = [event["time"] for event in events if event["kind"] == "round"]
    [busy] = [event["seconds"] for event in events if event["kind"] == "busy"]
    return (times[-1] - times[0]) / (ROUNDS - 1), busy[0] / ROUNDS


def compare(train, valid, count, metrics):
    workers = regrow.Workers(count, cpus=1)
    with regrow.load(train, evals=[(valid, "valid")], workers=workers) as loaded:
        trials = [[fit(loaded, metric) for metric in metrics] for _ in range(REPEATS)]
    for place, metric in enumerate(metrics):
        seconds = statistics.median(trial[place][0] for trial in trials)
        ratios = sorted(trial[place][0] / trial[0][0] for trial in trials)
        added = statistics.median(trial[place][1] - trial[0][1] for trial in trials)
        print(
            f"{count} workers, {metric}: {seconds * 1000:.0f} ms;",
            *(f"{ratio:.2f}" for ratio in ratios),
            f"of {metrics[0]}; {added * 1000:.0f} ms more of rank 0's CPU",
        )


def inputs(*, in_queries):
    """The standard rows, and half of them to score."""
    (workload := WORKLOADS["standard"]).write()
    for part in 1, 2:
        qid = np.arange(workload.rows // part) // QUERY_ROWS if in_queries else None
        yield regrow.Data(workload.paths()[: workload.files // part], "y", qid=qid)


def main():
    ray.init(num_cpus=max(WORKERS), include_dashboard=False, logging_level="ERROR")
    for count in WORKERS:
        compare(*inputs(in_queries=False), count, METRICS)
    compare(*inputs(in_queries=True), WORKERS[0], RANKING_METRICS)


if __name__ == "__main__":
    sys.exit(run_on_loopback("metrics"))
