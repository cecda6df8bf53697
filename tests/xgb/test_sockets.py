"""Which of a worker's sockets a halt ends. Like XGBoost's, those here lack close-on-exec."""

import select
import socket
import sys
from contextlib import ExitStack

import pytest

from regrow.xgb.sockets import CollectiveSockets
from regrow.xgb.tracker import Address

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads Linux's TCP states")


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


def dial(stack, server):
    link = stack.enter_context(socket.socket())
    link.set_inheritable(True)
    link.setblocking(False)
    link.connect_ex(server.getsockname())
    return link


def connect(stack, server):
    link = dial(stack, server)
    stack.enter_context(server.accept()[0])
    link.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return link


def has_ended(link):
    return bool(select.select([link], [], [], 0)[0])


def test_a_halt_spares_connections_from_before_and_after_the_ranks_joined(stack):
    server = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
    before = connect(stack, server)
    links = CollectiveSockets(silence_seconds=30)
    ours = connect(stack, server)
    links.adopt()
    after = connect(stack, server)
    links.sever()
    assert [has_ended(link) for link in (before, ours, after)] == [False, True, False]


def test_a_halt_ends_an_attempt_to_connect(stack):
    server = stack.enter_context(socket.create_server(("127.0.0.1", 0), backlog=0))
    stack.enter_context(socket.create_connection(server.getsockname()))  # Now it answers no more.
    links = CollectiveSockets(silence_seconds=30)
    attempt = dial(stack, server)
    assert links.unreached() == Address(*server.getsockname())
    links.sever()
    assert has_ended(attempt)
    assert links.unreached() is None
