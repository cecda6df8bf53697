"""Which of a worker's sockets a halt ends. Like XGBoost's, those made here lack close-on-exec."""

import select
import socket
import sys
from contextlib import ExitStack

import psutil
import pytest

from regrow.xgb import communicator, version
from regrow.xgb.sockets import CollectiveSockets
from regrow.xgb.tracker import Address

pytestmark = [
    pytest.mark.core,
    pytest.mark.skipif(sys.platform != "linux", reason="reads Linux's TCP states"),
]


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


def look_alike(stack, server):
    link = dial(stack, server)
    stack.enter_context(server.accept()[0])
    link.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return link


def has_ended(link):
    return bool(select.select([link], [], [], 0)[0])


def local_ports(status):
    return {each.laddr.port for each in psutil.Process().net_connections() if each.status == status}


def test_severing_frees_a_rank_that_waits_for_its_peers(ranks):
    before = local_ports("ESTABLISHED")
    waiting = ranks.join().threads[0].submit(communicator.vote)
    ranks.tracker.close()
    ranks.sockets.sever()
    assert local_ports("ESTABLISHED") <= before, (
        "XGBoost's links no longer all have SO_KEEPALIVE and TCP_NODELAY and lack close-on-exec"
    )
    assert communicator.link_failure(waiting.exception(30)), (
        "a broken link's error no longer names a source file under collective/"
    )


def test_a_halt_spares_look_alikes_from_before_during_and_after_the_join(stack, request):
    server = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
    links = [look_alike(stack, server)]
    ranks = request.getfixturevalue("ranks")
    links.append(look_alike(stack, server))
    ranks.join()
    links.append(look_alike(stack, server))
    ranks.sockets.sever()
    assert [has_ended(link) for link in links] == [False] * 3
    assert len({link.getsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE) for link in links}) == 1


def test_joining_closes_xgboosts_error_port_and_not_the_users_server(ranks, stack):
    server = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
    server.set_inheritable(True)
    before = local_ports("LISTEN")
    ranks.join()
    assert server.getsockname()[1] in local_ports("LISTEN")
    assert local_ports("LISTEN") == before, (
        "XGBoost's error port no longer listens on every address without SO_REUSEADDR"
    )


def test_a_halt_during_the_join_spares_a_look_alike_and_ends_an_attempt_to_connect(stack):
    server = stack.enter_context(socket.create_server(("127.0.0.1", 0), backlog=0))
    links = CollectiveSockets(silence_seconds=30)
    users = look_alike(stack, server)
    stack.enter_context(socket.create_connection(server.getsockname()))  # Now it answers no more.
    attempt = dial(stack, server)
    assert links.unreached() == Address(*server.getsockname())
    links.sever()
    assert (has_ended(attempt), has_ended(users)) == (True, False)
    assert links.unreached() is None


def test_a_rank_listens_on_the_port_that_it_is_given(ranks):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    ranks.join(first_port=port)
    assert (port in local_ports("ESTABLISHED")) == version.TAKES_WORKER_PORT, (
        "TAKES_WORKER_PORT no longer says whether XGBoost follows dmlc_worker_port"
    )
