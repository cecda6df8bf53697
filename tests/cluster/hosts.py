"""A Ray cluster whose nodes are network namespaces on a private bridge, with no way out.

Their host names do not resolve, and Ray's ports are fixed, so that a firewall can name them.
"""

import json
import os
import shlex
import signal
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

from tests.cluster.machines import LEAN, require, require_programs, signal_tree

RAY_PORTS = "6379, 8076, 8077, 10002-10999"
_NODE = {
    "object_manager_port": 8076,
    "node_manager_port": 8077,
    "min_worker_port": 10002,
    "max_worker_port": 10999,
    "object_store_memory": 150 * 2**20,
    "num_gpus": 0,
}
# Unlike `ray start`, this never looks for a route to the internet to learn its own address.
_START_NODE = """
import json, sys, threading
from ray._private.node import Node
from ray._private.parameter import RayParams

Node.start_api_server = lambda *_, **__: None
options = json.loads(sys.argv[1])
node = Node(RayParams(**options), head="gcs_address" not in options)
print("started", flush=True)
threading.Event().wait()
"""


class Host:
    def __init__(self, number, environment):
        self.address, self.ipv6 = f"192.0.2.{number}", f"fd00::{number}"
        self._environment = environment
        self._started = []
        script = f"hostname host{number}.invalid; mount --bind /dev/null /etc/resolv.conf"
        self._holder = subprocess.Popen(
            ["unshare", "--net", "--uts", "--mount", "sh", "-c", f"{script}; echo ready; exec cat"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        require(self._holder.stdout.readline(), "needs the right to make network namespaces")
        self.pid = self._holder.pid
        self.run("ip link set lo up")

    def popen(self, command, **options):
        enter = ["nsenter", f"--target={self.pid}", "--net", "--uts", "--mount", "--wd=."]
        process = subprocess.Popen([*enter, *command], env=self._environment, **options)
        self._started.append(process)
        return process

    def run(self, script):
        with self.popen(["sh", "-ec", script], stdout=subprocess.PIPE, text=True) as process:
            output = process.stdout.read()
        assert process.returncode == 0, script
        return output

    def bring_up(self, device):
        self.run(
            f"ip address add {self.address}/24 dev {device};"
            f"ip address add {self.ipv6}/64 dev {device} nodad; ip link set {device} up"
        )

    def start_ray(self, **options):
        options = json.dumps({**_NODE, "node_ip_address": self.address, **options})
        ray = self.popen([sys.executable, "-c", _START_NODE, options], stdout=subprocess.PIPE)
        assert b"started\n" in ray.stdout

    @contextmanager
    def dropping(self, condition):
        """Drop what other hosts send that meets an nftables condition. Yields a packet count."""
        self.run(
            "nft add table inet wall;"
            "nft 'add chain inet wall entry { type filter hook input priority 0; }';"
            f"nft 'add rule inet wall entry iifname != lo {condition} counter drop'"
        )
        try:
            yield lambda: int(self.run("nft list ruleset").split("packets")[1].split()[0])
        finally:
            self.run("nft delete table inet wall")

    def close(self):
        for process in (*self._started, self._holder):
            if process.poll() is None:
                with process:
                    signal_tree(process.pid, signal.SIGSTOP)
                    signal_tree(process.pid, signal.SIGKILL)


class Hosts:
    """A head with no CPUs, and nodes that have some."""

    def __init__(self, stack, count, cpus=1):
        require(sys.platform == "linux" and os.geteuid() == 0, "needs root on Linux")
        require_programs("ip", "nft", "nsenter", "unshare")
        environment = os.environ | {
            "RAY_ADDRESS": "192.0.2.1:6379",
            "RAY_AUTH_MODE": "disabled",
            "RAY_TMPDIR": tempfile.mkdtemp(prefix="", dir=Path.home()),
        }
        hosts = []
        for number in range(1, count + 2):
            hosts.append(Host(number, environment))
            stack.callback(hosts[-1].close)
        self.head, *self.nodes = hosts
        self.head.run("ip link add switch type bridge")
        self.head.bring_up("switch")
        for node in self.nodes:
            self.lay_cable(f"to{node.pid}", node)
            self.head.run(f"ip link set to{node.pid} master switch up")
            node.bring_up("eth0")
        self.head.start_ray(num_cpus=0, gcs_server_port=6379, no_monitor=True, _system_config=LEAN)
        for node in self.nodes:
            node.start_ray(
                num_cpus=cpus, gcs_address=environment["RAY_ADDRESS"], include_log_monitor=False
            )

    def lay_cable(self, device, node):
        """Join a new device of the head's to the node's eth0."""
        self.head.run(f"ip link add {device} type veth peer name eth0 netns {node.pid}")

    def idle_cpus(self):
        ask = "import ray; ray.init(); print(ray.available_resources().get('CPU', 0))"
        return float(self.head.run(shlex.join([sys.executable, "-c", ask])).split()[-1])

    def of(self, worker):
        """The host in a `worker_joined` event."""
        return next(node for node in self.nodes if node.address == worker["host"])
