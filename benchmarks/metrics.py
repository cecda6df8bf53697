"""Times a round with each metric, on 2M training and 1M validation rows that are loaded once.

python -m benchmarks.metrics
"""

import statistics
import sys

import regrow
from benchmarks.harness import run_on_loopback
from benchmarks.workloads import PARAMS, WORKLOADS

METRICS, ROUNDS, REPEATS = ("logloss", "auc", "aucpr"), 14, 3


def round_seconds(loaded, metric):
    events = []
    loaded.train(
        PARAMS | {"eval_metric": metric}, ROUNDS, on_event=events.append, verbose_eval=False
    )
    times = [event["time"] for event in events if event["kind"] == "round"]
    return (times[-1] - times[0]) / (ROUNDS - 1)


def main():
    (workload := WORKLOADS["standard"]).write()
    train, valid = regrow.Data(workload.folder, "y"), regrow.Data(workload.paths()[:8], "y")
    with regrow.load(train, evals=[(valid, "valid")], workers=regrow.Workers(2, cpus=1)) as loaded:
        trials = [[round_seconds(loaded, metric) for metric in METRICS] for _ in range(REPEATS)]
    for place, metric in enumerate(METRICS):
        seconds = statistics.median(trial[place] for trial in trials)
        ratios = sorted(trial[place] / trial[0] for trial in trials)
        print(f"{metric}: {seconds * 1000:.0f} ms;", *(f"{r:.2f}" for r in ratios), "of logloss")


if __name__ == "__main__":
    sys.exit(run_on_loopback("metrics"))
