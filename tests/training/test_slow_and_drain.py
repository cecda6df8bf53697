"""A slow worker and a preemption notice, rehearsed with real signals."""

import time

import psutil
import pytest

import regrow
from regrow import Recovery, Workers
from regrow.chaos import Drain, Slow
from tests import support
from tests.cluster.runs import eventually
from tests.support import BINARY, Script, assert_same, train, undisturbed
from tests.training.callbacks import After, busy_until, slow_until

DATA = support.binary()
ROUNDS = 200


@pytest.fixture(scope="module")
def expected():
    return undisturbed(BINARY, DATA, ROUNDS, ranks=2)


def test_a_spare_takes_a_slow_workers_rank_at_no_cost(expected, tmp_path):
    def moves(events):
        return [event["cause"] for event in events.of("resumed")]

    events = Script(done=(tmp_path / "done", lambda e: len(moves(e)) == 1))
    result = train(
        BINARY,
        DATA,
        ROUNDS,
        workers=Workers(2, spares=1, cpus=1),
        recovery=Recovery(max_failures=0),
        chaos=[Slow(1, round=2)],
        callbacks=[busy_until(tmp_path / "done")],
        on_event=events,
    )

    (struck,), told = events.of("chaos"), events.of("worker_slow")[0]
    assert (struck["action"], struck["worker"]) == ("slow", told["worker"])
    assert told["speed"] < 0.6
    assert moves(events)[0] == f"worker {told['worker']} is slow"
    assert told["worker"] not in events.of("generation")[-1]["hosts"]
    assert [event["rounds_redone"] for event in events.of("resumed")] == [0]
    assert not result.recoveries
    assert_same(result, expected)
    eventually(lambda: not any(map(is_throttle, psutil.Process().children(recursive=True))))


def is_throttle(process):
    try:
        return any(word.endswith("throttle.py") for word in process.cmdline())
    except psutil.NoSuchProcess:
        return False


def test_a_drained_worker_is_replaced_between_two_rounds_or_else_killed_free_of_charge(
    expected, tmp_path
):
    events = Script(done=(tmp_path / "done", lambda e: e.of("worker_released")))
    faults = [Drain(0, round=1, seconds=200), Drain(1, round=ROUNDS - 1, seconds=0.001)]

    def linger(model, epoch):
        if epoch == ROUNDS - 1 and regrow.context().generation == 1:
            time.sleep(60)  # Until the kill.

    result = train(
        BINARY,
        DATA,
        ROUNDS,
        workers=Workers(2, cpus=1),
        recovery=Recovery(max_failures=0),
        chaos=faults,
        callbacks=[slow_until(tmp_path / "done"), After(linger)],
        on_event=events,
    )

    first, second = (event["worker"] for event in events.of("chaos"))
    move = events.of("resumed")[0]
    assert (move["cause"], move["rounds_redone"]) == (f"worker {first}'s node is draining", 0)
    assert [event["worker"] for event in events.of("worker_released")] == [first]
    assert [event["worker"] for event in events.of("worker_lost")] == [second]
    assert_same(result, expected)


@pytest.mark.parametrize(
    "make",
    [
        lambda: Slow(0, round=1, speed=1),
        lambda: Slow(0, round=1, speed=0),
        lambda: Slow(0, round=1, seconds=-1),
        lambda: Slow(0),
        lambda: Drain(0, round=1, seconds=0),
        lambda: Recovery(avoid_stragglers="no"),
    ],
)
def test_a_wrong_setting_is_refused_by_name(make):
    with pytest.raises(regrow.ConfigError, match=r"Slow|Drain\.seconds|avoid_stragglers"):
        make()
