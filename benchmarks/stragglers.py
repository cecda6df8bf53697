"""Slows one worker down in the middle of a run, and compares that run's paces.

python -m benchmarks.stragglers [spare] [mixed] [meter]
"""

import os
import statistics
import sys
import threading
import time

import psutil

import regrow
from benchmarks.harness import run_on_loopback
from benchmarks.workloads import PARAMS, WORKLOADS
from regrow.chaos import Slow
from regrow.runtime.threads import RankThread
from regrow.runtime.worker.pace import PaceMeter

SLOW_FROM, SETTLED_ROUNDS = 30, 30


class Enough(Exception):
    pass


class Watcher:
    """Gives each worker a core of its own, and ends the run some rounds after its last move."""

    def __init__(self):
        self.events, self._pids = [], {}

    def __call__(self, event):
        self.events.append(event)
        if event["kind"] == "worker_joined":
            self._pids[event["worker"]] = event["pid"]
        elif event["kind"] == "generation":
            cores = sorted(os.sched_getaffinity(0))
            for core, worker in zip(cores, dict.fromkeys(event["hosts"]), strict=False):
                for thread in psutil.Process(self._pids[worker]).threads():
                    os.sched_setaffinity(thread.id, {core})
        elif event["kind"] == "round":
            moves = [each["round"] for each in self.of("resumed")]
            if event["round"] >= max(moves or [3 * SLOW_FROM]) + SETTLED_ROUNDS:
                raise Enough

    def of(self, kind):
        return [event for event in self.events if event["kind"] == kind]

    def round_seconds(self, first, last):
        """Rounds reach the driver in batches, so single ones cannot be timed."""
        times = {event["round"]: event["time"] for event in self.of("round")}
        return (times[last] - times[first]) / (last - first)


def rehearse(workers, speed):
    (workload := WORKLOADS["standard"]).write()
    data, watcher = regrow.Data(workload.folder, "y"), Watcher()
    options = {"chaos": [Slow(1, round=SLOW_FROM, speed=speed)], "verbose_eval": False}
    try:
        regrow.train(PARAMS, data, 1000, workers=workers, on_event=watcher, **options)
    except regrow.UserCodeError as error:
        if not isinstance(error.__cause__, Enough):
            raise
    (struck,), told, moves = watcher.of("chaos"), watcher.of("worker_slow"), watcher.of("resumed")
    first, last = moves[0]["round"], moves[-1]["round"]
    before = watcher.round_seconds(5, SLOW_FROM - 1)
    slowed = watcher.round_seconds(SLOW_FROM, max(r["round"] for r in rounds_until(watcher, told)))
    after = watcher.round_seconds(last + 3, last + SETTLED_ROUNDS)
    loading = sum(each["seconds"] for each in watcher.of("loaded") if each["background"])
    print(
        f"A round: {before * 1000:.0f} ms, {slowed * 1000:.0f} ms slowed, {after * 1000:.0f} ms "
        f"at the end ({before / after:.2f} of the first pace, {slowed / after:.2f} of the slowed)."
        f"\nNamed after {told[0]['time'] - struck['time']:.1f} s, at speed {told[0]['speed']:.2f}. "
        f"Moved in rounds {first} to {last}, after {moves[-1]['time'] - struck['time']:.1f} s, of "
        f"which the load took {loading:.1f}. Hosts: {watcher.of('generation')[-1]['hosts']}.",
        flush=True,
    )


def rounds_until(watcher, told):
    return [event for event in watcher.of("round") if event["time"] <= told[0]["time"]]


def spare():
    rehearse(regrow.Workers(2, spares=1, cpus=1), 0.2)


def mixed():
    rehearse(regrow.Workers(2, minimum=1, ranks=6, cpus=1), 0.5)


def meter():
    """The CPU time of the thread that measures the pace, beside two waiting ranks."""
    done, shares = threading.Event(), []
    ranks = {rank: RankThread(rank, done.wait) for rank in range(2)}
    watching = RankThread(0, lambda: PaceMeter(0, lambda _: None).watch(lambda: ranks))
    for thread in (*ranks.values(), watching):
        thread.start()
    for _ in range(3):
        spent = watching.cpu_seconds()
        time.sleep(3)
        shares.append((watching.cpu_seconds() - spent) / 3)
    done.set()
    print(f"The meter takes {statistics.median(shares):.2%} of one core.")


def main():
    for name in sys.argv[1:] or ("spare", "mixed", "meter"):
        print(name, flush=True)
        globals()[name]()


if __name__ == "__main__":
    sys.exit(run_on_loopback("stragglers"))
