"""One training job, run in the background while a test does things to the cluster.

Its rounds are slow until the test lets it finish, so it outlasts any story on any machine.
"""

import os
import pickle
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import Future
from pathlib import Path

import numpy as np
import xgboost

import regrow
from tests import support

ROWS, RANKS, ROUNDS = 2000, 4, 400
PATIENCE_SECONDS = 90


class Pace(xgboost.callback.TrainingCallback):
    def __init__(self, until):
        self.until = until

    def after_iteration(self, model, epoch, evals_log):
        if not self.until.exists():
            time.sleep(0.2 if epoch < 80 else 2)


def counting_logistic(margins, matrix):
    regrow.context().send(matrix.num_row())
    chances = 1 / (1 + np.exp(-margins))
    return chances - matrix.get_label(), chances * (1 - chances)


def train(**options):
    """The job: it samples rows and columns, and stops early."""
    return support.train(
        {**support.BINARY, "eta": 1, "eval_metric": "logloss"},
        support.binary(ROWS),
        ROUNDS,
        evals=[(support.binary(500, seed=1), "valid")],
        obj=counting_logistic,
        early_stopping_rounds=120,
        **options,
    )


def workers(count, **options):
    return regrow.Workers(count, **{"ranks": RANKS, **options})


def assert_undisturbed(result, undisturbed):
    support.assert_same(result, undisturbed)
    rounds = result.booster.num_boosted_rounds()
    assert np.sum(result.messages, axis=0).tolist() == [ROWS] * rounds


def eventually(look):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (found := look()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return found


class Run:
    """The job, with its driver on a thread."""

    def __init__(self, **options):
        self.events = support.Events()
        self._read = 0
        self._outcome = Future()
        self._abandoned = False
        self._hurry = Path(tempfile.mkdtemp(dir=Path.home())) / "hurry"
        options["callbacks"] = [Pace(self._hurry), *options.get("callbacks", ())]
        options.setdefault("recovery", regrow.Recovery(wait_seconds=PATIENCE_SECONDS))
        self._thread = threading.Thread(target=self._drive, args=(options,), daemon=True)
        self._thread.start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._abandoned = True
        self._thread.join(10)
        for event in self.events:  # pytest shows this if the test failed.
            if event["kind"] not in ("round", "message"):
                fields = {name: event[name] for name in event.keys() - {"time", "kind"}}
                print(f"{event['time'] - self.events[0]['time']:6.2f} {event['kind']} {fields}")

    def until(self, kind, **fields):
        """The next such event after the one last returned."""

        def look():
            ended = self._outcome.done()
            for index, event in list(enumerate(self.events))[self._read :]:
                if event["kind"] == kind and fields.items() <= event.items():
                    self._read = index + 1
                    return event
            assert not ended, f"the run ended before {kind} {fields}: {self._outcome.result()}"
            return None

        return eventually(look)

    def trains(self, workers=None):
        """Wait for new rounds, on so many workers. Returns each rank's `worker_joined` event."""
        self._read = len(self.events)
        while True:
            done = self.until("round")["round"]
            generation = support.Events(self.events[: self._read]).of("generation")[-1]
            if done > generation["round"] and workers in (None, len(set(generation["hosts"]))):
                return [self.worker(number) for number in generation["hosts"]]

    def worker(self, number):
        return next(e for e in self.events.of("worker_joined") if e["worker"] == number)

    def finish(self):
        self._hurry.touch()
        return self.outcome()

    def outcome(self):
        return self._outcome.result(PATIENCE_SECONDS)

    def _drive(self, options):
        try:
            self._outcome.set_result(self._train(options))
        except BaseException as error:
            self._outcome.set_exception(error)

    def _train(self, options):
        return train(on_event=self._hear, **options)

    def _hear(self, event):
        self.events(event)
        assert not self._abandoned


class RunApart(Run):
    """The job, with its driver in a process that `popen` starts."""

    def __init__(self, popen=subprocess.Popen, **options):
        command = [sys.executable, "-c", f"import {__name__} as runs; runs.serve()"]
        self.driver = popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        super().__init__(**options)

    def __exit__(self, *_):
        self._hurry.touch()
        with self.driver:
            self.driver.kill()
        super().__exit__()

    def _train(self, options):
        with self.driver.stdin:
            pickle.dump(options, self.driver.stdin)
        while isinstance(message := pickle.load(self.driver.stdout), dict):
            self.events(message)
        if isinstance(message, Exception):
            raise message
        return message


def serve():
    """`RunApart`'s driver. It sends each event, and then the outcome."""
    with os.fdopen(os.dup(1), "wb") as pipe:
        os.dup2(2, 1)

        def send(message):
            pickle.dump(message, pipe)
            pipe.flush()

        try:
            send(train(on_event=send, **pickle.load(sys.stdin.buffer)))
        except regrow.RegrowError as error:
            send(error)
