"""Limits on ports that need no second host."""

import socket

import pytest

import regrow
from tests.cluster import runs
from tests.support import OLD_XGBOOST


@pytest.fixture
def taken():
    with socket.create_server(("127.0.0.1", 0)) as server:
        yield server.getsockname()[1]


def test_a_tracker_port_that_is_taken_is_named(ray_cluster, taken):
    network = regrow.Network(tracker_ports=range(taken, taken + 1))
    with pytest.raises(regrow.ClusterError, match=f"cannot listen on 127.0.0.1, ports? {taken}"):
        runs.train(workers=1, network=network)


@pytest.mark.skipif(OLD_XGBOOST, reason="XGBoost 3.2 cannot choose its ports")
def test_fewer_worker_ports_than_ranks_end_the_run(ray_cluster, taken):
    network = regrow.Network(worker_ports=range(taken, taken + 1))
    with pytest.raises(regrow.ClusterError, match="at least two ports for each rank on a host"):
        runs.train(workers=runs.workers(1), network=network)


def test_worker_ports_are_refused_where_xgboost_is_too_old(monkeypatch):
    monkeypatch.setattr("regrow.xgb.version.TAKES_WORKER_PORT", False)
    with pytest.raises(regrow.ConfigError, match=r"worker_ports needs XGBoost 3\.3"):
        runs.train(network=regrow.Network(worker_ports=range(9100, 9104)))
