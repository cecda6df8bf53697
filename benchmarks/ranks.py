"""The wall time in which many real ranks connect and recover. It needs root.

    python -m benchmarks.ranks [RANKS ...]

Sixteen workers run on four Ray nodes, each a network namespace. The rows are few and the trees
are stumps, so that nearly all the time is the ranks' talk.
"""

import json
import logging
import subprocess
import sys
from contextlib import ExitStack

import ray

import regrow
from benchmarks.harness import run_on_loopback
from benchmarks.workloads import CACHE, PARAMS, WORKLOADS
from regrow.chaos import Kill
from tests.cluster.hosts import Hosts

RANKS, WORKERS, NODES = (16, 64, 256), 16, 4
LINK_SECONDS = 0.001
"""From one node to another, in each direction."""
RESULTS = CACHE / "ranks.json"
KILL_AT = 2


class DistantHosts(Hosts):
    def lay_cable(self, device, node):
        command = [sys.executable, "-m", "benchmarks.cable", device, "eth0", str(LINK_SECONDS / 2)]
        assert self.head.popen(command, stdout=subprocess.PIPE).stdout.readline()
        self.head.run(f"ip link set eth0 netns {node.pid}")


def drive(ranks):
    """Print the measures of one run. It is called on the head."""
    ray.init(logging_level=logging.ERROR, log_to_driver=False)
    logging.getLogger("regrow").setLevel(logging.ERROR)
    events = []
    regrow.train(
        PARAMS | {"max_depth": 1, "base_score": 0.5},
        regrow.Data(WORKLOADS["short"].folder, label="y"),
        KILL_AT + 1,
        workers=regrow.Workers(WORKERS, cpus=1, ranks=ranks, placement="spread"),
        chaos=[Kill(1, round=KILL_AT)],
        on_event=events.append,
        verbose_eval=False,
    )

    def times(kind):
        return [event["time"] for event in events if event["kind"] == kind]

    formed, rounds, [struck] = times("generation"), times("round"), times("chaos")
    first, again = (at - max(t for t in times("loaded") if t < at) for at in formed)
    nodes = {e["worker"]: e["node"] for e in events if e["kind"] == "worker_joined"}
    ring = [nodes[host] for host in [e for e in events if e["kind"] == "generation"][-1]["hosts"]]
    measures = {
        "form s": first,
        "form again s": again,
        "stall s": rounds[-1] - struck,
        "round s": struck - rounds[-3],
        "links in the ring": sum(node != ring[n - 1] for n, node in enumerate(ring)),
    }
    print(json.dumps(measures))


def main():
    WORKLOADS["short"].write()
    results = {}
    for link, kind in ("direct", Hosts), ("1 ms", DistantHosts):
        with ExitStack() as stack:
            head = kind(stack, NODES, cpus=WORKERS // NODES).head
            for ranks in map(int, sys.argv[1:] or RANKS):
                script = f"from benchmarks.ranks import drive; drive({ranks})"
                found = json.loads(head.run(f"{sys.executable} -c '{script}'").splitlines()[-1])
                results[name := f"{ranks} ranks, {link}"] = [found]
                print(name, {key: round(value, 3) for key, value in found.items()}, flush=True)
    RESULTS.write_text(json.dumps(results))


if __name__ == "__main__":
    sys.exit(run_on_loopback("ranks"))
