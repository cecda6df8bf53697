"""The callback through which every trainer is timed, and killed."""

import os
import signal
import time
from pathlib import Path

from xgboost import collective
from xgboost.callback import TrainingCallback


def log(folder, *words):
    with open(Path(folder, "log"), "a") as file:
        file.write(" ".join(map(str, (time.time(), *words))) + "\n")


class Probe(TrainingCallback):
    """Logs each round. Rank 1 kills its process once, after `kill_after` and once `gate` exists."""

    def __init__(self, folder, kill_after=None, gate="log"):
        self.folder = Path(folder)
        self.kill_after = kill_after
        self.gate = gate

    def after_iteration(self, model, epoch, evals_log):
        rank, round_ = collective.get_rank(), model.num_boosted_rounds() - 1
        if rank == 0:
            log(self.folder, "round", round_)
        if rank == 1 and self.kill_after is not None and round_ >= self.kill_after:
            marker = self.folder / "killed"
            if (self.folder / self.gate).exists() and not marker.exists():
                marker.touch()
                log(self.folder, "kill", round_)
                os.kill(os.getpid(), signal.SIGKILL)
        return False
