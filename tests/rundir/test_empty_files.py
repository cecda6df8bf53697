"""Azure creates a file empty and then fills it, so a kill can leave any file empty."""

import json
from contextlib import closing

import pytest

from regrow import RunDirError
from regrow.rundir import RunReader, claims
from tests.rundir.support import IDENTITY, checkpoint, claim, forbid, save


def test_an_empty_manifest_counts_as_unwritten(location, store):
    store.write("run.json", b"")
    with pytest.raises(RunDirError, match="holds no run"):
        RunReader(location)
    with pytest.raises(RunDirError, match="holds no run"):
        claim(location, resume="require")
    claim(location, resume="never").close()
    assert json.loads(store.read("run.json"))["identity"] == IDENTITY


def test_checkpoints_beside_an_empty_manifest_are_neither_adopted_nor_lost(location, store):
    with closing(claim(location)) as run:
        save(run, 1)
    store.write("run.json", b"")
    with pytest.raises(RunDirError, match=r"holds checkpoints, but its run\.json is empty"):
        claim(location, identity={"params": {}})
    assert store.read("run.json") == b""
    assert RunReader(location).latest(forbid) == checkpoint(1)


def test_a_run_goes_on_past_an_empty_claim_segment_and_model(location, store, monkeypatch):
    monkeypatch.setattr(claims, "SILENCE_SECONDS", 0.1)
    event = {"time": 1.5, "kind": "standby_ready"}
    with closing(claim(location)) as run:
        save(run, 1)
    [name] = store.names("claims")
    for empty in f"claims/{name}", "journal/000001-000001.jsonl", "checkpoints/000001-000002.ubj":
        store.write(empty, b"")
    with closing(claim(location)) as run:
        assert run.latest() == checkpoint(1)
        run.record(event)
    assert RunReader(location).new_events() == [event]
