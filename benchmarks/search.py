"""What the `search` suite asks of each trainer, and what its logs come to. Peers import it too."""

import statistics

from xgboost import collective
from xgboost.callback import TrainingCallback

from benchmarks.probe import log
from benchmarks.workloads import PARAMS

TRIALS = [PARAMS | {"max_depth": 4 + n % 3, "eta": 0.05 + n / 50} for n in range(20)]
FOLDS = 5
WEIGHED_FITS = 10, 200


class FirstRound(TrainingCallback):
    """Logs when a fit's first round begins."""

    def __init__(self, folder):
        self.folder = folder

    def before_iteration(self, model, epoch, evals_log):
        if epoch == 0 and collective.get_rank() == 0:
            log(self.folder, "first-round", 0)
        return False


def run_trials(train, rounds, folder):
    """`train` takes the parameters and the rounds, and `callbacks`."""
    for number, params in enumerate(TRIALS):
        log(folder, "fit", number)
        train(params, rounds, callbacks=[FirstRound(folder)])


def measures(log):
    start = log["start"][0][0]
    found = {"total s": log["end"][0][0] - start}
    if "fit" in log:
        calls, begun = ([when for when, _ in log[kind]] for kind in ("fit", "first-round"))
        waits = [first - call for call, first in zip(calls, begun, strict=True)]
        found |= {"cold start s": begun[0] - start, "later start s": statistics.median(waits[1:])}
    for kind in sorted({"MiB", "most-MiB", "threads"} & log.keys()):
        for fits, (_, value) in zip(WEIGHED_FITS, log[kind], strict=True):
            found[f"{kind} after {fits}"] = value
    return found
