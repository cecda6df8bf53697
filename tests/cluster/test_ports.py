"""Limits on ports that need no second host."""

import socket
import threading

import pytest

import regrow
from regrow.xgb import sockets
from regrow.xgb.tracker import Tracker
from tests.cluster import runs
from tests.support import OLD_XGBOOST


@pytest.fixture
def taken():
    with socket.create_server(("127.0.0.1", 0)) as server:
        yield server.getsockname()[1]


def test_a_tracker_passes_over_a_taken_port_and_its_own_can_be_reused_at_once(taken):
    first = Tracker("127.0.0.1", [taken, 0], ranks=1)
    port = first.address.result().port
    with socket.create_connection(("127.0.0.1", port)):
        first.close()
    second = Tracker("127.0.0.1", [port], ranks=1, after=first)
    assert second.address.result().port == port != taken
    second.close()


def test_a_tracker_port_that_is_taken_is_named(ray_cluster, taken):
    network = regrow.Network(tracker_ports=range(taken, taken + 1))
    with pytest.raises(regrow.ClusterError, match=f"cannot listen on 127.0.0.1, ports? {taken}"):
        runs.train(workers=1, network=network)


def test_a_rank_passes_over_a_taken_port_and_says_when_none_is_left(taken, monkeypatch):
    monkeypatch.setattr("regrow.xgb.sockets.CLOSING_SECONDS", 0)
    with socket.create_server(("127.0.0.1", 0)) as server:
        free = server.getsockname()[1]
    assert sockets.free_port([taken, free], ipv6=False, halted=threading.Event()) == free
    with pytest.raises(regrow.ClusterError, match=rf"No port of Network.worker_ports .*{taken}"):
        sockets.free_port([taken], ipv6=False, halted=threading.Event())


@pytest.mark.skipif(OLD_XGBOOST, reason="XGBoost 3.2 cannot choose its ports")
def test_fewer_worker_ports_than_ranks_end_the_run(ray_cluster, taken):
    network = regrow.Network(worker_ports=range(taken, taken + 1))
    with pytest.raises(regrow.ClusterError, match="at least two ports for each rank on a host"):
        runs.train(workers=runs.workers(1), network=network)


def test_worker_ports_are_refused_where_xgboost_is_too_old(monkeypatch):
    monkeypatch.setattr("regrow.xgb.version.TAKES_WORKER_PORT", False)
    with pytest.raises(regrow.ConfigError, match=r"worker_ports needs XGBoost 3\.3"):
        runs.train(network=regrow.Network(worker_ports=range(9100, 9104)))
