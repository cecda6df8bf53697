"""Ranks move between workers, and the model does not notice."""

import gc
import time
import weakref
from collections import Counter

import pytest
from xgboost.callback import TrainingCallback

from regrow import Workers, context
from regrow.boosting.rank.margins import MarginCache
from regrow.chaos import Kill
from regrow.cluster import nodes
from tests import support
from tests.cluster.runs import eventually
from tests.support import BINARY, Events, Script, assert_same, train, undisturbed
from tests.training.callbacks import After, sigkill_when, slow_until, witness

DATA = support.binary()
ROUNDS = 150


@pytest.fixture(scope="module")
def expected():
    return undisturbed(BINARY, DATA, ROUNDS, ranks=4)


def shares(events):
    """For each generation, how many ranks each worker had."""
    return [sorted(Counter(event["hosts"]).values()) for event in events.of("generation")]


class CountMatrices(TrainingCallback):
    """Sends how many of the matrices that a generation began with are left at the end."""

    alive = None

    def state_dict(self):
        return {}

    def load_state_dict(self, state):
        self.alive = None

    def after_iteration(self, model, epoch, evals_log):
        # Only before the giver is told, since a list of all objects keeps them from being freed.
        if self.alive is None:
            self.alive = weakref.WeakSet(o for o in gc.get_objects() if type(o) is MarginCache)
        if epoch == ROUNDS - 1:
            deadline = time.monotonic() + 20  # It frees them on another thread.
            while len(self.alive) > 2 and time.monotonic() < deadline:
                time.sleep(0.1)
            context().send(len(self.alive))


@pytest.mark.core
def test_a_survivor_takes_the_lost_ranks_and_hands_them_to_a_newcomer(expected, tmp_path):
    # If a worker is late, the run begins with what has been loaded, and evens that out.
    story = [[2, 2], [4], [2, 2]]
    events = Script(
        both=(tmp_path / "both", lambda e: [2, 2] in shares(e)),
        done=(tmp_path / "done", lambda e: shares(e)[-3:] == story),
    )
    callbacks = [witness(), sigkill_when(tmp_path / "both"), slow_until(tmp_path / "done")]
    callbacks.append(CountMatrices())
    workers = Workers(2, minimum=1)
    result = train(BINARY, DATA, ROUNDS, workers=workers, callbacks=callbacks, on_event=events)

    assert shares(events)[-3:] == story
    [recovery] = result.recoveries
    assert len(recovery.ranks) == 2
    move = events.of("resumed")[-1]
    assert (move["planned"], move["rounds_redone"]) == (True, 0)
    for *messages, matrices in result.messages:
        assert matrices == 2, "the giver has freed what it gave"
        assert [message[:2] for message in messages] == [(epoch, 4) for epoch in range(ROUNDS)]
    assert_same(result, expected)


@pytest.mark.core
def test_a_run_right_after_another_begins_on_all_its_workers(expected, monkeypatch):
    """Ray's first answer is from before the other run ended."""
    [(node, has)] = nodes.totals().items()
    eventually(lambda: nodes.idle()[node].get("CPU") == has["CPU"])
    stale, idle = [{node: {"CPU": 0}}], nodes.idle
    monkeypatch.setattr(nodes, "idle", lambda *avoided: stale.pop() if stale else idle(*avoided))
    events = Events()
    result = train(BINARY, DATA, ROUNDS, workers=Workers(2, minimum=1), on_event=events)

    assert not stale
    assert shares(events) == [[2, 2]]
    assert sorted(event["rank"] for event in events.of("loading")) == [0, 1, 2, 3]
    assert_same(result, expected)


def test_with_standby_a_recovery_reads_no_data_and_the_standbys_are_rebuilt(expected, tmp_path):
    events = Script(
        ready=(tmp_path / "ready", lambda e: e.of("standby_ready")),
        done=(tmp_path / "done", lambda e: len(e.of("standby_ready")) > 1 and e.of("worker_lost")),
    )

    def watch_margins(model, epoch):
        def adopt(self, snapshot, state, plain=MarginCache.adopt):
            plain(self, snapshot, state)
            (tmp_path / "adopted").touch()

        if MarginCache.adopt.__module__ == MarginCache.__module__:
            MarginCache.adopt = adopt

    callbacks = [sigkill_when(tmp_path / "ready"), slow_until(tmp_path / "done")]
    callbacks += [After(watch_margins), slow_until(tmp_path / "adopted")]
    workers = Workers(2, minimum=1, standby=True)
    result = train(BINARY, DATA, ROUNDS, workers=workers, callbacks=callbacks, on_event=events)

    kinds = [event["kind"] for event in events]
    lost = kinds.index("worker_lost")
    assert kinds.index("round") < kinds.index("standby_ready") < lost
    assert "loading" not in kinds[lost : kinds.index("resumed", lost)]
    assert "standby_ready" in kinds[lost:]
    assert (tmp_path / "adopted").exists()
    assert_same(result, expected)


def test_a_spare_takes_over_without_a_new_worker(expected, tmp_path):
    events = Script(
        warm=(tmp_path / "warm", lambda e: len(e.of("worker_joined")) == 3),
        done=(tmp_path / "done", lambda e: e.of("worker_lost")),
    )
    callbacks = [sigkill_when(tmp_path / "warm"), slow_until(tmp_path / "done")]
    workers = Workers(2, spares=1, ranks=4)
    result = train(BINARY, DATA, ROUNDS, workers=workers, callbacks=callbacks, on_event=events)

    first_three = {event["worker"] for event in events.of("worker_joined")[:3]}
    assert set(events.of("generation")[-1]["hosts"]) < first_three
    assert len(result.recoveries) == 1
    assert_same(result, expected)


def test_external_memory_survives_a_kill_and_leaves_no_files(expected, tmp_path):
    def count_files(model, epoch):
        if epoch == 0:
            context().send(sum(path.is_file() for path in tmp_path.rglob("*")))

    result = train(
        BINARY,
        DATA,
        ROUNDS,
        workers=Workers(2, ranks=4),
        external_memory=tmp_path,
        callbacks=[After(count_files)],
        chaos=[Kill(1, round=20)],
    )
    assert result.messages[0][0] >= 4
    assert len(result.recoveries) == 1
    assert not list(tmp_path.iterdir())
    assert_same(result, expected)
