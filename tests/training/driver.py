"""A run for tests to interrupt and kill. As a script, it prints each event's kind and round."""

import os
import sys
import time

from xgboost.callback import LearningRateScheduler

import regrow
from tests import support
from tests.training.callbacks import After

KILLS = int(os.environ.get("REGROW_DRIVER_KILLS", 2))
ROUNDS = 20 * KILLS + 160


def call(pause=0.0, rounds=ROUNDS, **options):
    callbacks = [LearningRateScheduler(lambda epoch: 0.1 * 0.999**epoch)]
    if pause:
        callbacks.append(After(lambda model, epoch: time.sleep(pause)))
    evals = [(support.binary(300, seed=1), "valid")]
    options = {"workers": regrow.Workers(1, ranks=2), "callbacks": callbacks, **options}
    return support.train(support.BINARY, support.binary(), rounds, evals=evals, **options)


if __name__ == "__main__":
    call(
        pause=0.05,
        run_dir=sys.argv[1],
        recovery=regrow.Recovery(checkpoint_seconds=float(sys.argv[2])),
        on_event=lambda event: print(event["kind"], event.get("round", ""), flush=True),
    )
