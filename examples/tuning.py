"""Tunes a model of late flights while workers are killed: `python examples/tuning.py`.

Optuna chooses the parameters, and each trial is a cross-validation on data that is loaded once.
"""

import os
import signal
import sys

import optuna
import ray
from flights import read_flights
from optuna_integration import XGBoostPruningCallback
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

import regrow
from regrow.chaos import Kill

TRIALS, ROUNDS = 6, 15
BINARY = {"objective": "binary:logistic"}


def kill(worker: dict) -> None:
    """Kill the process that a `worker_joined` event names, on its own node."""
    there = NodeAffinitySchedulingStrategy(worker["node"], soft=False)
    task = ray.remote(num_cpus=0, scheduling_strategy=there)(lambda *a: os.kill(*a))
    ray.get(task.remote(worker["pid"], signal.SIGKILL))


def search(loaded: regrow.LoadedData, *, stormy: bool) -> tuple[dict, bytearray]:
    """Return the best parameters, and the model that they give on all rows."""
    workers = []

    def note_workers(event: dict) -> None:
        if event["kind"] == "worker_joined":
            workers.append(event)

    def objective(trial: optuna.Trial) -> float:
        if stormy and trial.number == 3:
            kill(workers[-1])
        params = {
            "max_depth": trial.suggest_int("max_depth", 3, 8),
            "eta": trial.suggest_float("eta", 0.05, 0.8, log=True),
        }
        result = loaded.cv(
            BINARY | params,
            ROUNDS,
            folds=3,
            callbacks=[XGBoostPruningCallback(trial, "test-logloss")],
            chaos=[Kill(1, round=5)] if stormy and trial.number == 1 else [],
            on_event=note_workers,
            verbose_eval=False,
        )
        return result.history["test-logloss-mean"][-1]

    study = optuna.create_study(
        sampler=optuna.samplers.TPESampler(seed=0, n_startup_trials=3),
        pruner=optuna.pruners.MedianPruner(n_startup_trials=2, n_warmup_steps=3),
    )
    study.optimize(objective, n_trials=TRIALS)
    processes = len({worker["pid"] for worker in workers})
    print(f"Best: {study.best_params}, found with {processes} worker processes.", flush=True)
    best = loaded.train(BINARY | study.best_params, ROUNDS, verbose_eval=False)
    return study.best_params, best.booster.save_raw()


def main(flights: regrow.Data) -> None:
    with regrow.load(flights, workers=2) as loaded:
        print("An undisturbed search:", flush=True)
        calm = search(loaded, stormy=False)
        print("\nThe same, with a worker killed during a trial and one between two:", flush=True)
        stormy = search(loaded, stormy=True)
    if stormy != calm:
        sys.exit("The two searches differ.")
    print("\nThe best parameters are the same, and so are the models, byte for byte.")


if __name__ == "__main__":
    main(regrow.Data(read_flights(), label="late"))
