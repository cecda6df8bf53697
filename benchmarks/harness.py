"""Runs a trial, watches its memory, and reads its log."""

import itertools
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import psutil

from benchmarks import search, stores
from benchmarks.environments import python_for
from benchmarks.workloads import WORKLOADS

LIMIT_SECONDS = 1200
SETTLE_SECONDS = 2
"""For the processes that a new cluster starts in the background."""
WORKER_TITLES = ("ray::RegrowWorker", "ray::RayTrainWorker", "ray::_RemoteRay", "spawn_main")


@dataclass(frozen=True)
class Trial:
    trainer: str
    workload: str = "standard"
    rounds: int | None = None
    kill_after: int | None = None
    options: dict = field(default_factory=dict)
    storm: tuple[float, float] | None = None
    """Kill the oldest worker every so many seconds, for so long after the first round."""
    in_store: bool = False
    """Whether the files are read from a slow store on loopback."""

    @property
    def weighed(self):
        """Reading PSS takes CPU time, so trials that are about something else do without it."""
        return not self.storm


def run(trial):
    """The trial's measures, by name."""
    workload = WORKLOADS[trial.workload]
    workload.write()
    if not trial.in_store:
        return _run(trial, dict)
    with stores.slow_store(workload.folder.parent) as store:
        url = store.url(workload.folder.name)
        return _run(trial, partial(stores.traffic, store, workload), url)


def _run(trial, first_measures, url=None):
    """`first_measures` is called once the first round is done."""
    with tempfile.TemporaryDirectory(prefix="rb", dir="/tmp") as name:
        folder = Path(name)
        spec = {
            key: value for key, value in vars(trial).items() if key not in ("storm", "in_store")
        }
        command = [python_for(trial.trainer), "-m", "benchmarks.trial"]
        with open(folder / "output", "w") as output:
            process = psutil.Popen(
                [*command, json.dumps({"folder": name, "url": url, **spec})],
                env=on_loopback(folder),
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
            )
        try:
            memory = _watch(process, folder, trial, first_measures)
        except (RuntimeError, psutil.NoSuchProcess):
            print(trial, (folder / "output").read_text()[-3000:], sep="\n", file=sys.stderr)
            raise
        finally:
            _end(process)
        return memory | _measures(_read(folder), trial)


def on_loopback(folder):
    # Without this file, a starting Ray head asks the cloud metadata addresses who hosts it.
    (folder / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    return {key: value for key, value in os.environ.items() if key != "RAY_ADDRESS"} | {
        "HOME": str(folder),
        "RAY_TMPDIR": str(folder),
        "AWS_EC2_METADATA_DISABLED": "true",
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "PYTHONPATH": str(Path(__file__).resolve().parent.parent),
    }


def run_on_loopback(module):
    """Call the module's `main` in a new process, since Ray reads some settings on import."""
    with tempfile.TemporaryDirectory(prefix="rb", dir="/tmp") as home:
        command = [sys.executable, "-c", f"from benchmarks.{module} import main; main()"]
        return subprocess.run([*command, *sys.argv[1:]], env=on_loopback(Path(home))).returncode


def _watch(process, folder, trial, first_measures):
    """The peak PSS of all processes less the idle cluster's, and that of the largest one."""
    deadline, storm = time.time() + LIMIT_SECONDS, trial.storm
    idle, scales, kills, first = None, _Scales(), 0, {}
    while "end" not in (log := _read(folder)):
        if process.poll() is not None or time.time() > deadline:
            raise RuntimeError("The trial failed, or ran out of time.")
        if idle is None and "ready" in log:
            time.sleep(SETTLE_SECONDS)
            idle = sum(_sizes(_family(process)))
            process.stdin.write(b"\n")
            process.stdin.flush()
        if trial.weighed and idle is not None:
            scales.weigh(_family(process))
        if "round" in log:
            first = first or first_measures()
        if storm and "round" in log:
            elapsed = time.time() - log["round"][0][0]
            if elapsed > storm[1]:
                return {"kills": kills}
            if elapsed > (kills + 0.5) * storm[0]:
                kills += _kill_oldest_worker(process)
        time.sleep(0.25)
    sizes = {"memory MiB": scales.peak - idle, "largest process MiB": scales.largest}
    return sizes | first if trial.weighed else {}


class _Scales:
    """Reading PSS takes a tenth of a core from the trainer, so it is read only when the resident
    size, which is cheap to read, reaches a new high."""

    peak = largest = _resident = 0

    def weigh(self, family):
        resident = 0
        for member in family:
            with suppress(psutil.NoSuchProcess):
                resident += member.memory_info().rss
        if resident > self._resident + 2**21:
            self._resident, sizes = resident, _sizes(family)
            self.peak, self.largest = max(self.peak, sum(sizes)), max(self.largest, *sizes)


def _family(process):
    return [process, *process.children(recursive=True)]


def _sizes(family):
    sizes = []
    for member in family:
        with suppress(OSError, IndexError):
            rollup = Path(f"/proc/{member.pid}/smaps_rollup").read_text()
            sizes.append(int(rollup.split("Pss:")[1].split()[0]) / 1024)
    return sizes


def _kill_oldest_worker(process):
    """Whether there was one. It may still be starting."""
    with suppress(psutil.NoSuchProcess):
        for member in sorted(_family(process), key=psutil.Process.create_time):
            if any(title in " ".join(member.cmdline()) for title in WORKER_TITLES):
                member.kill()
                return True
    return False


def _end(process):
    with suppress(psutil.NoSuchProcess):
        family = _family(process)
        for member in family:
            with suppress(psutil.NoSuchProcess):
                member.kill()
        psutil.wait_procs(family, timeout=2)
    process.stdin.close()


def _read(folder):
    log, path = {}, folder / "log"
    for line in path.read_text().split("\n")[:-1] if path.exists() else ():
        when, kind, value = line.split()
        log.setdefault(kind, []).append((float(when), int(value)))
    return log


def _measures(log, trial):
    if "job" in trial.options:
        return search.measures(log)
    start, rounds = log["start"][0][0], log["round"]
    ended = {round_: when for when, round_ in rounds}  # The last time counts: done for good.
    if trial.storm:
        return {"rounds done": max(ended) + 1}
    gaps = [later - earlier for (earlier, _), (later, _) in itertools.pairwise(rounds)]
    measures = {
        "first round s": rounds[0][0] - start,
        # The mean takes in work that only some rounds do. After a fault it would mislead.
        "round s": (statistics.mean if trial.kill_after is None else statistics.median)(gaps),
        "total s": log["end"][0][0] - start,
    }
    if trial.kill_after is not None:
        if "kill" not in log or log["kill"][0][1] + 1 not in ended:
            raise RuntimeError(f"The run ended too soon for its kill: {trial}")
        [(when, round_)] = log["kill"]
        measures["stall s"] = ended[round_ + 1] - when
    if moves := [ended[r] - ended[r - 1] for _, r in log.get("move", ()) if 0 < r < len(ended)]:
        measures["round with a move s"] = max(moves)
    return measures
