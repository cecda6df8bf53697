"""A worker in this process. The test plays the driver."""

import os
import threading
import time
import weakref

import pytest

from regrow.runtime import protocol
from regrow.runtime.worker.config import WorkerConfig
from regrow.runtime.worker.function import Commits, Function, FunctionShard
from regrow.runtime.worker.generation import GenerationRunner
from regrow.runtime.worker.worker import Worker
from regrow.xgb import communicator
from tests.cluster.runs import eventually
from tests.runtime.support import TIMEOUT_SECONDS, Local, assert_own_fault, bug

PROGRAM = Local(Function(Local(os.getpid), "getpid"))
LOAD = protocol.Load(7, 0, 1, False, job=0, program=PROGRAM, state=Local(Commits()))
HALT = protocol.Halt((7,), 5, 0)


@pytest.fixture
def worker():
    worker = Worker(WorkerConfig(1, 30, False, True), 7)
    yield worker
    worker.receive(HALT)


def answer(worker, command, kind):
    worker.receive(command)
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not (found := [event for event in worker.report() if isinstance(event, kind)]):
        assert time.monotonic() < deadline
    return found[0]


def test_a_halt_of_a_generation_that_never_started_is_answered(worker):
    assert answer(worker, HALT, protocol.Halted) == protocol.Halted(7, 5)


def test_a_bug_in_a_task_is_regrows_own(worker):
    task = protocol.RunTask(7, 0, job=0, work=Local((bug, [0])))
    assert_own_fault(answer(worker, task, protocol.Failed).error.error())


def test_a_bug_in_a_load_is_regrows_own(worker, monkeypatch):
    monkeypatch.setattr(Function, "load", bug)
    assert_own_fault(answer(worker, LOAD, protocol.LoadFailed).error.error())


def test_a_bug_on_a_rank_is_regrows_own(worker, start_command, monkeypatch):
    monkeypatch.setattr(FunctionShard, "run", bug)
    answer(worker, LOAD, protocol.Loaded)
    assert_own_fault(answer(worker, start_command(1), protocol.RankRaised).error.error())


def test_a_bug_in_a_halt_is_regrows_own(worker, start_command, monkeypatch):
    halt = GenerationRunner.halt
    monkeypatch.setattr(GenerationRunner, "halt", lambda *arguments: bug(halt(*arguments)))
    answer(worker, LOAD, protocol.Loaded)
    answer(worker, start_command(1), protocol.RankFinished)
    assert_own_fault(answer(worker, HALT, protocol.Crashed).error.error())


def test_a_dropped_shard_is_freed_while_its_thread_is_stuck(worker, start_command, monkeypatch):
    def run(shard, *_):
        shards.append(weakref.ref(shard))

    def leave(plain=communicator.leave):
        released.wait()
        plain()

    shards, released = [], threading.Event()
    monkeypatch.setattr(FunctionShard, "run", run)
    monkeypatch.setattr(communicator, "leave", leave)
    answer(worker, LOAD, protocol.Loaded)
    answer(worker, start_command(1), protocol.RankFinished)
    answer(worker, HALT, protocol.Halted)
    worker.receive(protocol.Drop(7, 0))
    try:
        eventually(lambda: shards[0]() is None)
    finally:
        released.set()


def test_a_backup_outlives_its_host_and_serves_no_other_job(worker):
    def back_up(exports):
        worker.receive(protocol.BackUp(7, (*exports,), job=3, exports=exports))

    back_up({0: Local("round 8"), 1: Local("round 8")})
    back_up({0: Local(None), 1: Local("round 16")})
    eventually(lambda: worker.export(3, 1) == "round 16")
    assert (worker.export(3, 0), worker.export(4, 0)) == ("round 8", None)
    back_up({})
    eventually(lambda: worker.export(3, 0) is None)
