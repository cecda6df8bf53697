import queue
from contextlib import closing

from regrow.rundir import RunReader, journal
from tests.rundir.support import PATIENCE, claim, until


def events(*rounds):
    return [{"time": 1.5, "kind": "round", "round": round_} for round_ in rounds]


def record(run, *rounds):
    for event in events(*rounds):
        run.record(event)


def test_a_follower_sees_each_event_once_across_segments_and_drivers(location, store, monkeypatch):
    monkeypatch.setattr(journal, "SEGMENT_BYTES", 100)
    seen = []
    for rounds in (range(5), range(5, 9)):
        with closing(claim(location)) as run:
            if not seen:
                reader = RunReader(location)
            for round_ in rounds:
                record(run, round_)
                seen += until(reader.new_events)
    assert seen == RunReader(location).new_events() == events(*range(9))
    assert reader.new_events() == []
    assert len(store.names("journal")) == 4


def test_lines_that_are_damaged_or_unfinished_are_skipped(tmp_path):
    with closing(claim(tmp_path)) as run:
        record(run, 0)
    [segment] = (tmp_path / "journal").iterdir()
    segment.write_bytes(b'\xff{"ki\n[1]\n{}\n' + segment.read_bytes() + b'{"time":2,"kind":"x"}')
    assert RunReader(tmp_path).new_events() == events(0)


def test_events_outlast_a_store_that_fails_for_a_while(location, full):
    warnings = queue.Queue()
    with closing(claim(location, warn=warnings.put)) as run:
        full.set()
        record(run, 0, 1)
        assert "Could not write the journal" in warnings.get(timeout=PATIENCE)
        record(run, 2)
        full.clear()
    assert warnings.empty()
    assert RunReader(location).new_events() == events(0, 1, 2)
