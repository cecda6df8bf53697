"""One trainer, once, in a process of its own. The harness starts it."""

import importlib
import json
import sys
from dataclasses import replace

from benchmarks.probe import Probe, log
from benchmarks.workloads import WORKLOADS


def main(folder, url, trainer, workload, rounds, kill_after, options):
    module = importlib.import_module(f"benchmarks.trainers.{trainer}")
    workload = replace(WORKLOADS[workload], url=url)
    with module.cluster(workload, **options) as train:
        log(folder, "ready", 0)
        sys.stdin.readline()
        log(folder, "start", 0)
        train(rounds or workload.rounds, Probe(folder, kill_after))
        log(folder, "end", 0)


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
