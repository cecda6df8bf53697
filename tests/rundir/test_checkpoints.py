import queue
import threading
from contextlib import closing

import pytest

from regrow import RunDirError
from regrow.rundir import RunReader, writer
from regrow.rundir.store import Store
from tests.rundir.support import PATIENCE, checkpoint, claim, forbid, save


def newest(store, suffix):
    return "checkpoints/" + max(n for n in store.names("checkpoints") if n.endswith(suffix))


def test_the_next_driver_gets_the_newest_checkpoint(location):
    with closing(claim(location)) as run:
        assert run.latest() is None
        save(run, 1, 2)
    with closing(claim(location)) as run:
        assert run.latest() == checkpoint(2)


def test_only_the_last_three_are_kept(location, store):
    with closing(claim(location)) as run:
        save(run, 1, 2, 3, 4, 5)
    names = store.names("checkpoints")
    models = [store.read(f"checkpoints/{name}") for name in names if name.endswith(".ubj")]
    assert models == [checkpoint(round_).model for round_ in (3, 4, 5)]
    assert len(names) == 6


def test_closing_writes_what_is_pending(location):
    with closing(claim(location)) as run:
        run.save(lambda: checkpoint(7))
    assert RunReader(location).latest(forbid) == checkpoint(7)


def test_a_slow_checkpoint_holds_up_nobody_and_only_the_newest_follows_it(tmp_path):
    begun, go, saved = threading.Event(), threading.Event(), []

    def slow():
        begun.set()
        go.wait(PATIENCE)
        return checkpoint(1)

    with closing(claim(tmp_path)) as run:
        run.on_saved = saved.append
        run.save(slow)
        assert begun.wait(PATIENCE)
        run.save(lambda: checkpoint(2))
        run.save(lambda: checkpoint(3))
        go.set()
    assert saved == [1, 3]


@pytest.mark.parametrize("suffix", [".ubj", ".json"])
@pytest.mark.parametrize(
    "damage",
    [lambda raw: b"", lambda raw: raw[: len(raw) // 2], lambda raw: raw.replace(b"2", b"3", 1)],
    ids=["empty", "torn", "one byte"],
)
def test_a_damaged_checkpoint_falls_back_to_the_one_before(location, store, suffix, damage):
    with closing(claim(location)) as run:
        save(run, 1, 2)
    name = newest(store, suffix)
    store.write(name, damage(store.read(name)))
    warnings = []
    with closing(claim(location, warn=warnings.append)) as run:
        assert run.latest() == checkpoint(1)
    [warning] = warnings
    assert "000001-000002: it is torn or corrupt" in warning


def test_a_model_with_no_record_was_never_committed(location, store):
    with closing(claim(location)) as run:
        save(run, 1, 2)
    store.delete(newest(store, ".json"))
    assert RunReader(location).latest(forbid) == checkpoint(1)


def test_a_resumed_run_outranks_the_later_rounds_that_it_could_not_read(tmp_path):
    with closing(claim(tmp_path)) as run:
        save(run, 1, 9)
    store = Store(tmp_path)
    store.delete(newest(store, ".ubj"))
    with closing(claim(tmp_path)) as run:
        save(run, 2)
    assert RunReader(tmp_path).latest(forbid) == checkpoint(2)


def test_a_store_that_cannot_be_read_is_an_error_and_no_reason_to_start_again(tmp_path):
    with closing(claim(tmp_path)) as run:
        save(run, 1)
        model = tmp_path / newest(Store(tmp_path), ".ubj")
        model.unlink()
        model.mkdir()
        with pytest.raises(RunDirError, match="Cannot read the run directory"):
            run.latest()


def test_a_full_store_warns_once_keeps_the_last_good_checkpoint_and_catches_up(
    location, store, full
):
    warnings, saved = queue.Queue(), queue.Queue()
    with closing(claim(location, warn=warnings.put)) as run:
        save(run, 1)
        run.on_saved = saved.put
        full.set()
        run.save(lambda: checkpoint(2))
        warning = warnings.get(timeout=PATIENCE)
        assert "round 2" in warning
        assert "No space left on device" in warning
        assert RunReader(location).latest(forbid) == checkpoint(1)
        full.clear()
        assert saved.get(timeout=PATIENCE) == 2
    assert warnings.empty()
    assert RunReader(location).latest(forbid) == checkpoint(2)


def test_a_store_that_stays_full_is_left_with_no_stump(location, store, full, monkeypatch):
    monkeypatch.setattr(writer, "CHECKPOINT_SECONDS", 0.2)
    warnings = []
    with closing(claim(location, warn=warnings.append)) as run:
        save(run, 1)
        before = store.names("checkpoints")
        full.set()
        run.save(lambda: checkpoint(2))
    run._checkpoints._thread.join(PATIENCE)
    assert any(warning.startswith("Gave up writing the last checkpoint") for warning in warnings)
    assert store.names("checkpoints") == before


def test_a_checkpoint_that_cannot_be_made_does_not_end_the_saving(tmp_path):
    warnings = queue.Queue()
    with closing(claim(tmp_path, warn=warnings.put)) as run:
        run.save(lambda: 1 / 0)
        assert "division by zero" in warnings.get(timeout=PATIENCE)
        save(run, 1)


def test_closing_gives_up_on_a_store_that_hangs(tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "CHECKPOINT_SECONDS", 0.01)
    go, warnings = threading.Event(), []
    run = claim(tmp_path, warn=warnings.append)
    run.save(lambda: go.wait(PATIENCE) and checkpoint(1))
    run.close()
    go.set()
    assert "Gave up writing the last checkpoint" in warnings[0]


def test_a_reader_always_finds_a_checkpoint_while_the_driver_prunes(location):
    with closing(claim(location)) as run:
        save(run, 1)
        saving = threading.Thread(target=save, args=(run, *range(2, 9)))
        saving.start()
        reader, rounds = RunReader(location), [1]
        while saving.is_alive():
            found = reader.latest(forbid)
            assert found == checkpoint(found.round)
            rounds.append(found.round)
    assert rounds == sorted(rounds)
