"""A prediction's folder holds one call's rows, all of them, or none."""

import re
import subprocess
import sys
from contextlib import nullcontext

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xgboost
from pyarrow import fs

import regrow
from regrow.cli import main
from regrow.prediction import folder
from regrow.prediction.calls import check_output
from regrow.prediction.folder import Folder
from regrow.rundir import claims
from regrow.storage import Location, retries
from tests.rundir.support import until
from tests.storage.gate import Gate
from tests.storage.servers import assert_no_secret

X = np.arange(50.0).reshape(-1, 1)
DOWN = 520  # Arrow itself would try a 503 again for six seconds first.
OLD, NEW = (xgboost.train({}, xgboost.DMatrix(X, labels), 2) for labels in (X, -X))


@pytest.fixture
def output(location):
    return location


def names(output):
    files, root = Location(output).connect()
    found = files.get_file_info(fs.FileSelector(root, recursive=True, allow_not_found=True))
    return sorted(info.path.removeprefix(f"{root}/") for info in found if info.is_file)


def assert_holds(output, model, rows=X):
    mark, *parts = names(output)
    untagged = [re.sub(r"-\w{16}", "", name) for name in parts]
    assert (mark, untagged) == ("_SUCCESS", [f"part-{n:06}.parquet" for n in range(len(parts))])
    files, root = Location(output).connect()
    found = pq.read_table(root, filesystem=files)["prediction"]
    np.testing.assert_array_equal(found, model.inplace_predict(rows))


def before(monkeypatch, method, action):
    """Do something when a call next comes to this step."""
    real = getattr(Folder, method)

    def step(*arguments):
        monkeypatch.setattr(Folder, method, real)
        action(*arguments)
        return real(*arguments)

    monkeypatch.setattr(Folder, method, step)


def interrupt(*_):
    raise KeyboardInterrupt


@pytest.mark.parametrize("key", ["/run", "/claims/", "/call-", "part-000000", "_SUCCESS"])
def test_an_outage_is_waited_out(relay, monkeypatch, key):
    relay.faults[key] = DOWN
    monkeypatch.setattr(retries, "pause", lambda _: relay.faults.pop(key))
    regrow.predict(OLD, X, output=relay.url)
    assert not relay.faults
    assert_holds(relay.url, OLD)


@pytest.mark.parametrize(
    ("status", "message"), [(DOWN, "Waited 0.1 s"), (403, "cannot be written")]
)
def test_a_long_outage_or_a_refusal_ends_the_call(relay, status, message):
    relay.faults["part-"] = status
    with pytest.raises(regrow.DataError, match=message) as caught:
        regrow.predict(OLD, X, output=relay.url, recovery=regrow.Recovery(wait_seconds=0.1))
    assert_no_secret(str(caught.value))
    relay.faults.clear()
    assert not [name for name in names(relay.url) if not name.startswith("_regrow/")]


def test_a_large_partition_is_cut_into_files_in_order(output, monkeypatch):
    monkeypatch.setattr(folder, "PART_BYTES", 1)
    rows = np.random.default_rng(0).uniform(0, 50, (1_000_000, 1))
    regrow.predict(OLD, rows, output=output)
    assert len(names(output)) > 2
    assert_holds(output, OLD, rows)


@pytest.mark.parametrize("overwrite", [False, True])
def test_of_two_overlapping_calls_the_second_is_refused_and_removes_nothing(
    output, monkeypatch, overwrite
):
    def second(*_):
        with pytest.raises(regrow.ConfigError, match="being written by another call"):
            regrow.predict(NEW, X, output=output, overwrite=overwrite)

    before(monkeypatch, "seal", second)
    regrow.predict(OLD, X, output=output)
    assert_holds(output, OLD)


def test_a_call_is_refused_if_another_finishes_while_it_opens_its_input(output, monkeypatch):
    before(monkeypatch, "filling", lambda _: regrow.predict(OLD, X, output=output))
    with pytest.raises(regrow.ConfigError, match="not an empty folder"):
        regrow.predict(NEW, X, output=output)
    assert_holds(output, OLD)


def test_a_partition_that_ends_after_its_call_leaves_nothing(output, monkeypatch):
    late = []
    before(monkeypatch, "write", lambda *arguments: interrupt(late.extend(arguments)))
    with pytest.raises(KeyboardInterrupt):
        regrow.predict(OLD, X, output=output)
    regrow.predict(NEW, X, output=output)
    with pytest.raises(regrow.DataError, match="The output"):
        Folder.write(*late)
    assert_holds(output, NEW)


def interrupted_on_a_worker(tmp_path):
    """Interrupt a call whose worker goes on afterwards, and give the folder to another call."""
    pq.write_table(pa.table({"x": X[:, 0]}), rows := tmp_path / "rows.parquet")
    gate, output = Gate(tmp_path), tmp_path / "out"
    data, workers = regrow.Data(rows, filesystem=fs.PyFileSystem(gate)), regrow.Workers(1, cpus=1)
    with regrow.keep_workers():
        with pytest.raises(KeyboardInterrupt):
            regrow.predict(OLD, data, output=output, workers=workers)
        assert names(output) == []
        regrow.predict(NEW, X, output=output)
        gate.open.touch()
        until(gate.passed.exists)
        regrow.predict(NEW, X, workers=workers)  # It follows the late partition on the worker.
    assert_holds(output, NEW)


def test_a_kept_worker_publishes_nothing_after_ctrl_c(ray_cluster, tmp_path):
    interrupted_on_a_worker(tmp_path)


def test_the_next_call_clears_what_a_killed_driver_left(tmp_path):
    OLD.save_model(tmp_path / "old.ubj")
    script = """if True:
        import os, numpy, regrow, regrow.prediction.folder as folder
        folder.Folder.seal = lambda *_: os.kill(os.getpid(), 9)
        regrow.predict("old.ubj", numpy.ones((3, 1)), output="out")"""
    assert subprocess.run([sys.executable, "-c", script], cwd=tmp_path).returncode == -9
    assert len(names(tmp_path / "out")) == 2
    regrow.predict(NEW, X, output=tmp_path / "out")
    assert_holds(tmp_path / "out", NEW)


@pytest.mark.parametrize("step", [0, 1, 2, 3, 4, None])
def test_overwrite_gives_the_new_rows_or_leaves_the_old_and_never_marks_a_mix(
    output, monkeypatch, step
):
    many = np.tile(X, (20_000, 1))
    monkeypatch.setattr(folder, "PART_BYTES", 1)
    regrow.predict(OLD, many, output=output)
    old, move, moves = set(names(output)), Folder._move, iter(range(1, 99))

    def watched_move(self, pairs):
        move(self, pairs)
        if "_SUCCESS" in (found := {name for name in names(output) if "/" not in name}):
            assert found == old or (len(found) == 2 and found & old == {"_SUCCESS"})
        if next(moves) == step:
            interrupt()

    monkeypatch.setattr(Folder, "_move", watched_move)
    if step == 0:
        before(monkeypatch, "write", interrupt)
    with nullcontext() if step is None else pytest.raises(KeyboardInterrupt):
        regrow.predict(NEW, X, output=output, overwrite=True)
    assert_holds(output, *((NEW, X) if step is None else (OLD, many)))


def test_a_reader_who_listed_the_old_files_gets_no_new_rows(tmp_path):
    regrow.predict(OLD, X, output=tmp_path)
    for _ in range(2):
        listed = pq.ParquetDataset(tmp_path)
        regrow.predict(NEW, X, output=tmp_path, overwrite=True)
        with pytest.raises(FileNotFoundError):
            listed.read()


def test_a_call_that_was_taken_for_dead_while_sealing_leaves_its_successors_rows(
    output, monkeypatch
):
    def take_over(*_):
        with monkeypatch.context() as patch:
            patch.setattr(claims, "_is_over", lambda _: True)
            regrow.predict(NEW, X, output=output, overwrite=True)

    monkeypatch.setattr(claims, "BEAT_SECONDS", 60)
    before(monkeypatch, "_move", take_over)
    with pytest.raises(regrow.DataError, match="The output"):
        regrow.predict(OLD, X, output=output, overwrite=True)
    assert_holds(output, NEW)


@pytest.mark.parametrize("name", ["notes.txt", "part-000000.parquet", "_SUCCESS"])
def test_overwrite_replaces_nothing_but_a_prediction(tmp_path, name):
    pq.write_table(pa.table({"x": [1], "prediction": [2]}), tmp_path / name)
    with pytest.raises(regrow.ConfigError, match=f"holds {name}, which is not marked"):
        regrow.predict(NEW, X, output=tmp_path, overwrite=True)
    assert names(tmp_path) == [name]


def test_overwrite_looks_at_every_file(tmp_path):
    regrow.predict(OLD, X, output=tmp_path)
    (tmp_path / "part-000001.parquet").write_text("the user's own")
    with pytest.raises(regrow.ConfigError, match=r"holds part-000001\.parquet"):
        regrow.predict(NEW, X, output=tmp_path, overwrite=True)


def test_a_retry_does_not_take_its_earlier_output_for_input(tmp_path):
    pq.write_table(pa.table({"x": X[:, 0]}), tmp_path / "rows.parquet")
    options = {"output": tmp_path / "scores", "keep": "x", "overwrite": True}
    model = xgboost.train({}, xgboost.DMatrix(X, X, feature_names=["x"]), 2)
    regrow.predict(model, tmp_path, **options)
    with pytest.raises(regrow.ConfigError, match="is part of the input"):
        regrow.predict(model, tmp_path, **options)
    with pytest.raises(regrow.ConfigError, match="is part of the input"):  # Before `cv` trains.
        check_output(regrow.Data(tmp_path), str(tmp_path / "scores"), keep=["x"], overwrite=True)
    regrow.predict(model, tmp_path / "*.parquet", **options)
    assert_holds(tmp_path / "scores", model)


def test_overwrite_keeps_a_file_that_the_input_links_to(tmp_path):
    regrow.predict(OLD, X, output=tmp_path / "out")
    (link := tmp_path / "link.parquet").symlink_to(tmp_path / "out/part-000000.parquet")
    with pytest.raises(regrow.ConfigError, match="is part of the input"):
        regrow.predict(NEW, link, output=tmp_path / "out", overwrite=True)
    assert_holds(tmp_path / "out", OLD)


def test_the_command_takes_a_models_url_and_overwrites(ray_cluster, tmp_path, server, capsys):
    url = server.new_url()
    pq.write_table(pa.table({"x": X[:, 0]}), rows := tmp_path / "rows.parquet")
    Location(model := url.replace("/run?", "/new.ubj?")).write_bytes(NEW.save_raw())
    regrow.predict(OLD, X, output=url)
    assert main(["predict", model, str(rows), "--output", url, "--overwrite"]) == 0
    assert_holds(url, NEW)
    assert_no_secret(capsys.readouterr().err)
