import hashlib
import os
import time

import psutil
import pytest
import ray
from ray import tune
from ray.tune.schedulers import ASHAScheduler

import regrow
import regrow.tune
from regrow.chaos import Kill
from tests.cluster.runs import eventually
from tests.support import Events, binary, rows, train
from tests.training.callbacks import After
from tests.training.test_lifecycle import holdings
from xgboost_ray import RayDMatrix, RayParams
from xgboost_ray import train as old_train
from xgboost_ray.tune import TuneReportCheckpointCallback, load_model

PARAMS = {"objective": "binary:logistic", "max_depth": 2}


def fit(function, resources, folder, space=None, **settings):
    tuner = tune.Tuner(
        tune.with_resources(function, resources),
        param_space=space,
        tune_config=tune.TuneConfig(**settings),
        run_config=tune.RunConfig(storage_path=str(folder), verbose=0),
    )
    results = tuner.fit()
    assert not results.errors
    return list(results)


def all_cpus():
    return int(ray.cluster_resources()["CPU"])


def test_trials_take_turns_survive_a_death_and_obey_the_scheduler(ray_cluster, tmp_path):
    def trial(config):
        data, good = binary(), config["eta"] > 0.1
        chaos = [Kill(0, round=3)] if good else []
        rounds = 12 if good else 1_000_000
        result = train(PARAMS | config, data, rounds, evals=[(data, "train")], chaos=chaos)
        tune.report({"train-logloss": 0, "recoveries": len(result.recoveries)})

    good, bad = fit(
        trial,
        regrow.tune.resources(regrow.Workers(1, cpus=all_cpus())),
        tmp_path,
        {"eta": tune.grid_search([0.3, 1e-6])},
        scheduler=ASHAScheduler(metric="train-logloss", mode="min", grace_period=4, max_t=100),
    )
    losses = list(good.metrics_dataframe["train-logloss"])
    assert len(losses) == 13
    assert losses == sorted(set(losses), reverse=True)
    assert good.metrics["recoveries"] == 1
    assert bad.metrics["training_iteration"] == 4


def test_successive_trials_share_loaded_data_even_after_a_stop(ray_cluster, tmp_path):
    """The stopped trial is in a slow round, and Tune wants its actor back for the next."""
    data, loaded = binary(), None

    def trial(config):
        nonlocal loaded
        loaded = loaded or regrow.load(data, evals=[(data, "train")])
        events, good = Events(), config["eta"] > 0.1
        slow = [] if good else [After(lambda _, epoch: time.sleep(4 * (epoch == 6)))]
        result = loaded.train(
            PARAMS | config, 6 if good else 10**6, callbacks=slow, on_event=events
        )
        [worker] = events.of("worker_joined")
        digest = hashlib.sha256(result.booster.save_raw()).hexdigest()
        seen = {"worker": worker["pid"], "loads": len(events.of("loading")), "digest": digest}
        tune.report({"train-logloss": 0, **seen})

    before = holdings()
    first, stopped, last = fit(
        trial,
        regrow.tune.resources(regrow.Workers(1, cpus=1)),
        tmp_path,
        {"eta": tune.grid_search([0.3, 1e-6, 0.3])},
        scheduler=ASHAScheduler(metric="train-logloss", mode="min", grace_period=4, max_t=100),
        reuse_actors=True,
        max_concurrent_trials=1,
    )
    assert [each.metrics["training_iteration"] for each in (first, stopped, last)] == [7, 4, 7]
    for name in "worker", "digest":
        assert last.metrics[name] == first.metrics[name]
    assert last.metrics["loads"] == 0
    eventually(lambda: not psutil.pid_exists(last.metrics["worker"]))
    eventually(lambda: holdings()["groups"] <= before["groups"])


def test_a_trial_that_holds_all_cpus_lends_them_to_its_workers(ray_cluster, tmp_path):
    def trial(config):
        data = binary()
        with regrow.tune.unreported():
            result = train(PARAMS, data, 3, evals=[(data, "train")], workers=2)
        tune.report({"ranks": result.ranks})

    [result] = fit(trial, {"cpu": all_cpus()}, tmp_path, metric="ranks", mode="max")
    assert (result.metrics["ranks"], result.metrics["training_iteration"]) == (2, 1)


def test_a_trial_that_resumes_a_run_reports_every_round(ray_cluster, tmp_path):
    def trial(config):
        data = binary()
        options = {"evals": [(data, "train")], "run_dir": tmp_path / "run", "workers": 1}
        with regrow.keep_workers():
            with regrow.tune.unreported():
                train(PARAMS, data, 3, **options)
            train(PARAMS, data, 5, **options)

    [result] = fit(trial, {"cpu": 1}, tmp_path, metric="train-logloss", mode="min")
    losses = regrow.read_run(tmp_path / "run").history["train"]["logloss"]
    assert list(result.metrics_dataframe["train-logloss"]) == pytest.approx(losses)
    assert result.metrics["training_iteration"] == 5


def test_the_drop_in_reports_chosen_metrics_and_checkpoints(ray_cluster, tmp_path):
    ray_params = RayParams(num_actors=1, cpus_per_actor=1)

    def trial(config):
        features, signal = rows()
        matrix = RayDMatrix(features, signal > 0)
        report = TuneReportCheckpointCallback({"loss": "train-logloss"}, "model.xgb", frequency=2)
        options = {"evals": [(matrix, "train")], "callbacks": [report], "ray_params": ray_params}
        old_train(PARAMS, matrix, 5, **options)

    [result] = fit(trial, ray_params.get_tune_resources(), tmp_path, metric="loss", mode="min")
    assert result.metrics["training_iteration"] == 5
    assert load_model(os.path.join(result.checkpoint.path, "model.xgb")).num_boosted_rounds() == 4


def test_resources_hold_a_bundle_for_each_worker_and_spare():
    workers = regrow.Workers(2, spares=1, cpus=3, gpus=1, resources={"disk": 1}, placement="pack")
    resources = regrow.tune.resources(workers)
    assert resources.bundles == [{"CPU": 3, "GPU": 1, "disk": 1}] * 3
    assert resources.head_bundle_is_empty
    assert resources.strategy == "PACK"
    with pytest.raises(regrow.ConfigError, match="workers"):
        regrow.tune.resources(0)
