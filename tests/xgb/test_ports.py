"""The ports of the tracker and of the ranks."""

import socket
import threading

import pytest

import regrow
from regrow.xgb import sockets
from regrow.xgb.tracker import Tracker

pytestmark = pytest.mark.core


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


def test_a_rank_passes_over_a_taken_port_and_says_when_none_is_left(taken, monkeypatch):
    monkeypatch.setattr("regrow.xgb.sockets.CLOSING_SECONDS", 0)
    with socket.create_server(("127.0.0.1", 0)) as server:
        free = server.getsockname()[1]
    assert sockets.free_port([taken, free], ipv6=False, halted=threading.Event()) == free
    with pytest.raises(regrow.ClusterError, match=rf"No port of Network.worker_ports .*{taken}"):
        sockets.free_port([taken], ipv6=False, halted=threading.Event())
