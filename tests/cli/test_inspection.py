"""The commands that only read a run directory."""

import json
import subprocess
import sys
import threading
from dataclasses import replace

import pytest
import xgboost

import regrow
from regrow.cli import main, status
from regrow.rundir import RunReader, claims
from regrow.rundir.store import Store
from regrow.sklearn.fits import fit_folder
from tests.report import models
from tests.report.story import Story, eventful
from tests.rundir.support import checkpoint, hurry, until


@pytest.fixture
def booster():
    return models.train(names=["a", "b", "c"])


@pytest.fixture
def run(tmp_path, booster, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return eventful().write("run", models.as_checkpoint(booster))


def test_status_prints_a_table(run, capsys):
    assert main(["status", run]) == 0
    assert capsys.readouterr().out.splitlines()[:-1] == [
        "Run         run",
        "State       finished",
        "Rounds      30 of 30",
        "Metrics     valid-logloss:0.03333",
        "Time        44 s: 1.0 s waiting, 3.0 s loading, 30 s training, 10 s recovering",
        "Data        12,345 rows, 3 features, 2 ranks",
        "Recoveries  2 (10 s stalled)",
        "Last fault  worker 0 (rank 0) was silent for 2 s",
        "Checkpoint  round 30",
    ]


def test_watching_prints_each_change_until_the_run_ends(tmp_path, capsys, monkeypatch):
    hurry(monkeypatch.setattr)
    monkeypatch.setattr(status, "WATCH_SECONDS", 0.01)
    story, lines = Story().start().train(3), []

    def last_state():
        lines.extend(capsys.readouterr().out.splitlines())
        return lines and json.loads(lines[-1])["state"]

    with story.drive(tmp_path) as run:
        until(RunReader(tmp_path).new_events)
        watcher = threading.Thread(
            target=main, args=[["status", "--json", "--watch", str(tmp_path)]]
        )
        watcher.start()
        until(lambda: last_state() == "running")
        run.record(story.kill(1).stored[-2])
        run.record(story.stored[-1])
        until(lambda: last_state() == "waiting")
        run.record(story.finish().stored[-1])
    watcher.join()
    assert last_state() == "finished"
    assert len(set(lines)) == len(lines)


@pytest.mark.parametrize(
    ("ending", "stored", "words"),
    [
        ({"kind": "finished", "rounds": 7}, 7, None),
        ({"kind": "finished", "rounds": 7}, 1, "finished after 7 rounds, but"),
        ({"kind": "finished", "rounds": 7}, 0, "holds the model after 0"),
        ({"kind": "failed", "error": "E", "message": "m"}, 7, "failed after 7 of 200 rounds"),
        ({"kind": "interrupted"}, 7, "was interrupted after 7 of 200 rounds"),
        ({"kind": "stopped", "rounds": 7}, 7, "was stopped after 7 of 200 rounds"),
        ({"kind": "standby_ready"}, 7, "was abandoned after 7 of 200 rounds"),
    ],
)
def test_watching_succeeds_only_if_the_final_model_is_stored(
    tmp_path, capsys, ending, stored, words
):
    story = Story().start(200).train(7).note(**ending)
    run = story.write(tmp_path, checkpoint(stored) if stored else None)
    assert main(["status", run]) == 0
    assert main(["status", "--watch", run]) == (1 if words else 0)
    error = capsys.readouterr().err
    assert words in error if words else not error


@pytest.mark.parametrize(
    ("asked", "state", "words"),
    [
        (5, {"rounds": 5}, ["after 5 of 5 rounds"]),
        (200, {"rounds": 200}, ["after 5 of 200 rounds", "not the final model"]),
        (200, {"rounds": 5}, ["after 5 of 200 rounds", "not the final model"]),
        (None, {"rounds": 200}, ["after 5 of 200 rounds", "not the final model"]),
        (200, {"rounds": 200, "stopped": True}, ["after 5 of 200 rounds", "stopped early"]),
    ],
)
def test_export_says_how_far_the_model_got(tmp_path, capsys, asked, state, words):
    story = Story().start(asked) if asked else Story()
    run = story.write(tmp_path / "run", replace(checkpoint(5), state=checkpoint(5).state | state))
    assert main(["export", run, "--output", str(tmp_path / "m.ubj")]) == 0
    for line, part in zip(capsys.readouterr().err.splitlines(), words, strict=True):
        assert part in line


@pytest.mark.parametrize("emptied", ["run.json", "journal/*", "claims/*"])
def test_a_run_with_an_empty_file_can_be_read(run, tmp_path, booster, monkeypatch, emptied):
    monkeypatch.setattr(claims, "SILENCE_SECONDS", 0.01)
    [file] = (tmp_path / run).glob(emptied)
    file.write_bytes(b"")
    assert [main([command, run]) for command in ("status", "report", "export")] == [0, 0, 0]
    assert (tmp_path / "model.ubj").read_bytes() == booster.save_raw()


def test_export_writes_the_model_of_a_failed_run(tmp_path, booster):
    story = Story().start().train(7).note("failed", error="ClusterError", message="No machines.")
    run, model = story.write(tmp_path / "run", models.as_checkpoint(booster)), tmp_path / "m.ubj"
    assert main(["export", run, "--output", model.as_uri()]) == 0
    assert xgboost.Booster(model_file=model).save_raw() == booster.save_raw()


@pytest.mark.parametrize(("asked", "kept"), [(5, 3), (200, 5)])
def test_export_cuts_only_a_final_model(tmp_path, booster, capsys, asked, kept):
    unknown = dict.fromkeys(("best_round", "best_metric", "best_score"))
    story = Story().start(asked).train(5).note("model", rounds=3, gains={}, **unknown)
    run, model = story.write(tmp_path / "run", models.as_checkpoint(booster)), tmp_path / "m.ubj"
    assert main(["export", run, "--output", str(model)]) == 0
    assert xgboost.Booster(model_file=model).get_dump() == booster.get_dump()[:kept]
    assert ("cut to 3 rounds" in capsys.readouterr().err) == (kept == 3)


def test_an_estimators_folder_points_to_its_fit(run, tmp_path, capsys):
    (tmp_path / "fits").mkdir()
    fit = (tmp_path / run).rename(fit_folder("fits", {"params": {}}))
    assert main(["export", "fits"]) == 1
    assert f"1 fit of estimators, each in a folder such as {fit.name}." in capsys.readouterr().err


def test_export_says_so_when_no_checkpoint_is_good(run, tmp_path, capsys):
    next(tmp_path.glob("run/checkpoints/*.ubj")).write_bytes(b"torn")
    assert main(["export", run]) == 1
    warning, error = capsys.readouterr().err.splitlines()
    assert "torn or corrupt" in warning
    assert "holds no good checkpoint" in error
    assert not (tmp_path / "model.ubj").exists()


@pytest.mark.parametrize(
    "arguments", ["--help", "status run", "report run", "export run", "stop run"]
)
def test_neither_ray_nor_xgboost_is_imported(run, arguments):
    command = [sys.executable, "-X", "importtime", "-m", "regrow.cli", *arguments.split()]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    imported = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    assert "cyclopts" in imported
    assert not imported & {"ray", "xgboost"}


@pytest.mark.parametrize(
    ("arguments", "exit_status", "words"),
    [
        ("statu run", 2, 'Did you mean "status"?'),
        ("stop nowhere", 1, "nowhere holds no run"),
        ("status", 2, "RUN_DIR"),
        ("status nowhere", 1, "nowhere holds no run"),
        ("status nosuch://key:secret@bucket/run", 1, "run directory nosuch://bucket/run"),
        ("status run nosuch://key:secret@bucket/run", 2, "nosuch://bucket/run"),
        ("report run --output nowhere/report.html", 1, "there is no folder"),
        ("report run --output run", 1, "it is a folder"),
        ("export run --output nosuch://key:secret@bucket/m", 1, "Cannot write nosuch://bucket/m"),
        ("export run --output model.json", 1, "End --output in .ubj"),
        ("train data", 2, "--label"),
        ("train data --label y --rounds many", 2, "--rounds"),
        ("train data --label y --workers 0", 1, "at least 1"),
        ("train data --label y --min-workers 2", 1, "need --workers"),
        ("train data --label y --param max_depth", 1, "NAME=VALUE"),
        ("train data --label y --param eta=1 --param eta=2", 1, "given twice"),
        ("train data --label y --output nowhere/model.ubj", 1, "there is no folder"),
        ("predict model.ubj data", 2, "--output"),
    ],
)
def test_an_error_is_one_line_and_a_status(run, capsys, arguments, exit_status, words):
    assert main(arguments.split()) == exit_status
    out, err = capsys.readouterr()
    [line] = err.splitlines()
    assert line.startswith("regrow: ")
    assert words in line
    assert "secret" not in line
    assert out == ""


@pytest.mark.parametrize(
    ("error", "exit_status"),
    [(regrow.DataError, 1), (regrow.ClusterError, 3), (regrow.RecoveryError, 3)],
)
def test_the_exit_status_tells_bad_input_from_a_failed_cluster(
    run, monkeypatch, error, exit_status
):
    def fail(**_):
        raise error("It failed.")

    monkeypatch.setattr(regrow, "train", fail)
    assert main(["train", "data", "--label", "y"]) == exit_status


@pytest.mark.parametrize(("patience", "exit_status"), [(30, 0), (0.01, 1)])
def test_watching_waits_out_an_outage_for_a_while(
    tmp_path, capsys, monkeypatch, patience, exit_status
):
    run = eventful().write(tmp_path, checkpoint(30))
    hurry(monkeypatch.setattr)
    names, failures = Store.names, [OSError("the store is down")] * 3

    def fail_at_first(store, folder=""):
        if folder == "journal" and failures:
            raise failures.pop()
        return names(store, folder)

    monkeypatch.setattr(Store, "names", fail_at_first)
    monkeypatch.setattr("regrow.cli.app.WATCH_SECONDS", patience)
    assert main(["status", "--watch", run]) == exit_status
    assert ("the store is down" in capsys.readouterr().err) == bool(exit_status)


def test_python_reads_a_finished_run_without_ray(tmp_path, booster):
    history = {"valid": {"rmse": [5.0, 4.0, 3.0, 2.0, 1.0]}}
    run = Story().start(5).train(5).finish().write(tmp_path, models.as_checkpoint(booster, history))
    assert regrow.read_run(run).booster.save_raw() == booster.save_raw()
    script = f"import sys, regrow; print(regrow.read_run({run!r}).history, 'ray' in sys.modules)"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout == f"{history} False\n", done.stderr


def test_python_does_not_pass_off_an_unfinished_model_as_final(tmp_path, booster):
    run = Story().start(200).train(5).write(tmp_path, models.as_checkpoint(booster))
    with pytest.raises(regrow.RunDirError, match="holds 5 of the run's 200 rounds") as refused:
        regrow.read_run(run)
    assert refused.value.booster.save_raw() == booster.save_raw()
