"""Callbacks that cause faults, or bear witness to them."""

import os
import signal
import time

from xgboost.callback import TrainingCallback

import regrow


def first_time(marker):
    """True once, on whichever worker asks first."""
    try:
        marker.touch(exist_ok=False)
    except FileExistsError:
        return False
    return True


class After(TrainingCallback):
    """Calls `action(model, epoch)` after each round. What it returns asks to stop."""

    def __init__(self, action):
        self.action = action

    def after_iteration(self, model, epoch, evals_log):
        return self.action(model, epoch)


def sigkill(folder, moments):
    """Kills the worker of each (rank, round) once, before the round is trusted."""

    def strike(model, epoch):
        rank = regrow.context().rank
        if (rank, epoch) in moments and first_time(folder / f"killed-{rank}-{epoch}"):
            os.kill(os.getpid(), signal.SIGKILL)

    return After(strike)


def sigkill_together(folder, ranks, round_):
    """The first so many ranks wait for each other, and then all kill their workers."""

    def strike(model, epoch):
        rank = regrow.context().rank
        if rank < ranks and epoch == round_ and first_time(folder / str(rank)):
            while len(list(folder.iterdir())) < ranks:
                time.sleep(0.001)
            os.kill(os.getpid(), signal.SIGKILL)

    return After(strike)


def sigkill_when(marker):
    """Kills the worker of rank 0 once, after the file has appeared."""

    def strike(model, epoch):
        due = regrow.context().rank == 0 and marker.exists()
        if due and first_time(marker.with_suffix(".killed")):
            os.kill(os.getpid(), signal.SIGKILL)

    return After(strike)


def witness():
    """Sends the round, the world size and the process from every rank."""

    def send(model, epoch):
        context = regrow.context()
        context.send((epoch, context.world_size, os.getpid()))

    return After(send)


def slow_until(marker):
    """Keeps the run going, slowly, until the file exists."""
    return After(lambda model, epoch: None if marker.exists() else time.sleep(0.3))


def held_at(round_, until=None):
    """Holds the run in this round until the file exists, since `on_event` does not hold it."""

    def hold(model, epoch):
        while epoch == round_ and not (until and until.exists()):
            time.sleep(0.05)

    return After(hold)


def busy_until(marker):
    """Keeps the run going until the file exists, with rounds that need a CPU."""

    def work(model, epoch):
        done = time.thread_time() + 0.03
        while time.thread_time() < done and not marker.exists():
            sum(range(10_000))

    return After(work)
