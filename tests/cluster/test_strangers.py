"""What a neighbour on the network can get from a local run. Both are network namespaces."""

import json
import os
import pickle
import secrets
import socket
import struct
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, suppress
from ipaddress import ip_address

import psutil
import pytest

from tests.cluster.hosts import Host
from tests.cluster.machines import require, require_programs
from tests.cluster.runs import PATIENCE_SECONDS, eventually

pytestmark = pytest.mark.core

TRACKER_PORT, RANK_PORTS = 9000, range(9100, 9103)
HELLO = json.dumps({"world_size": -1, "rank": 0, "task_id": "000000"}).encode()
MESSAGES = (
    b"",
    b"GET /healthz HTTP/1.1\r\nHost: laptop\r\n\r\n",
    struct.pack("ii", 0xFF99, len(HELLO)) + HELLO,  # XGBoost's own handshake
    bytes(4) + pickle.dumps("a stranger's value" * 4),
)


def laptop_main(address):
    """Start a local run. Report its listeners, and then form rings until told to stop."""
    import ray
    from xgboost import collective

    import regrow
    from regrow.xgb.communicator import vote

    def listeners():
        vote()  # Until every rank has joined, XGBoost has two ports of its own on every address.
        found = [each for each in psutil.net_connections() if each.status == "LISTEN"]
        return [(psutil.Process(each.pid).cmdline()[:3], each.laddr.ip) for each in found]

    def broadcast():
        rank = regrow.context().rank
        return regrow.context().generation, [collective.broadcast(rank, root) for root in range(3)]

    found = regrow.gang.run(listeners, workers=regrow.Workers(1, ranks=3))[0]
    report(found, ray.get_runtime_context().gcs_address)
    ports = range(TRACKER_PORT, TRACKER_PORT + 1)
    network = regrow.Network(tracker_host=address, tracker_ports=ports, worker_ports=RANK_PORTS)
    options = {"network": network, "recovery": regrow.Recovery(max_failures=0)}
    with regrow.gang.Gang(regrow.Workers(1, ranks=3), **options) as gang:
        for _ in sys.stdin:
            report(gang.run(broadcast))


def neighbour_main(address):
    """Call each of the run's ports again and again, and report what has come of it when asked."""
    reached, heard = set(), []

    def pester(port, message):
        while True:
            with suppress(OSError), socket.create_connection((address, port)) as link:
                reached.add(port)
                link.sendall(message)
                heard.extend(link.recv(100))
            time.sleep(0.01)

    for port in (TRACKER_PORT, *RANK_PORTS):
        for message in MESSAGES:
            threading.Thread(target=pester, args=(port, message), daemon=True).start()
    for _ in sys.stdin:
        report(sorted(reached), heard)


def report(*values):
    print("report", json.dumps(values), flush=True)


def start(host, main, address):
    script = f"from tests.cluster.test_strangers import {main} as main; main({address!r})"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    return host.popen([sys.executable, "-c", script], **pipes, text=True)


def next_report(process):
    line = next(line for line in process.stdout if line.startswith("report "))
    return json.loads(line.removeprefix("report "))


def ask(process):
    print(file=process.stdin, flush=True)
    return next_report(process)


class LocalRun:
    def __init__(self, stack):
        # A user has set none of these. The rest keep Ray from asking who hosts it.
        unset = "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "RAY_AUTH_MODE", "RAY_AUTH_TOKEN"
        environment = {name: value for name, value in os.environ.items() if name not in unset}
        self.laptop = Host(1, environment)
        stack.callback(self.laptop.close)
        self.neighbour = Host(2, environment)
        stack.callback(self.neighbour.close)
        self.laptop.run(f"ip link add eth0 type veth peer name eth0 netns {self.neighbour.pid}")
        self.laptop.bring_up("eth0")
        self.neighbour.bring_up("eth0")
        self.laptop.run(f"ip route add default via {self.neighbour.address}")
        self.driver = start(self.laptop, "laptop_main", self.laptop.address)
        self.listeners, self.ray_address = next_report(self.driver)


@pytest.fixture(scope="module")
def run():
    require(sys.platform == "linux" and os.geteuid() == 0, "needs root on Linux")
    require_programs("ip", "nsenter", "unshare")
    with ExitStack() as stack:
        yield LocalRun(stack)


def test_a_local_run_listens_only_on_loopback(run):
    def is_loopback(host):
        return ip_address(host.removeprefix("::ffff:")).is_loopback

    assert run.listeners
    assert [each for each in run.listeners if not is_loopback(each[1])] == []


@pytest.mark.parametrize("token", [secrets.token_hex(), None], ids=["wrong", "missing"])
def test_a_local_ray_wants_its_token_and_the_command_line_says_so(run, token, tmp_path):
    (rows := tmp_path / "rows.csv").write_text("x,y\n1,0\n2,1\n")
    settings = [f"RAY_ADDRESS={run.ray_address}", f"HOME={tmp_path}"]
    settings += ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=0"]  # Or Ray swaps loopback for eth0's address.
    settings += [f"RAY_AUTH_TOKEN={token}"] if token else []
    main = "import sys; from regrow.cli import main; sys.exit(main())"
    train = [sys.executable, "-c", main, "train", rows, "--label", "y"]
    command = ["env", *settings, *train, "--output", tmp_path / "model.ubj"]
    process = run.laptop.popen(command, stderr=subprocess.PIPE, text=True)
    said = " ".join(process.communicate(timeout=PATIENCE_SECONDS)[1].split())
    assert f"RAY_ADDRESS={run.ray_address} is missing or wrong" in said
    assert process.returncode == 1


def test_strangers_who_keep_calling_hear_nothing_and_every_ring_forms_at_the_first_try(run):
    neighbour, rings = start(run.neighbour, "neighbour_main", run.laptop.address), []

    def have_reached_every_port():
        rings.append(ask(run.driver)[0])
        return ask(neighbour)[0] == [TRACKER_PORT, *RANK_PORTS]

    eventually(have_reached_every_port)
    assert rings == [[[generation, [0, 1, 2]]] * 3 for generation in range(len(rings))]
    assert ask(neighbour)[1] == []
