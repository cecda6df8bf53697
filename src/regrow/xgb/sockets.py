"""XGBoost's sockets in this process: choosing their ports, and closing them to free a rank."""

from __future__ import annotations

import os
import socket
import stat
import struct
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np

from regrow.errors import ClusterError
from regrow.xgb.communicator import on_any_rank
from regrow.xgb.tracker import Address

COOLING_SECONDS = 65
"""How long the kernel may hold a closed port. XGBoost cannot bind it meanwhile."""
CLOSING_SECONDS = 5
"""How long a port in use gets to close, in case an ending generation still has it."""


def free_port(ports: Sequence[int], *, ipv6: bool, halted: threading.Event) -> int:
    start = time.monotonic()
    while True:
        for port in ports:
            if _can_bind(port, ipv6, reuse=False):
                return port
        cooling = any(_can_bind(port, ipv6, reuse=True) for port in ports)
        timeout = COOLING_SECONDS if cooling else CLOSING_SECONDS
        if not ports or time.monotonic() > start + timeout or halted.wait(0.2):
            raise ClusterError(
                f"No port of Network.worker_ports is free for a rank on {socket.gethostname()} "
                f"(its share is {list(ports)}). Give at least two ports for each rank on a host."
            )


def _can_bind(port: int, ipv6: bool, *, reuse: bool) -> bool:
    with socket.socket(socket.AF_INET6 if ipv6 else socket.AF_INET) as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, reuse)
        try:
            probe.bind(("", port))
        except OSError:
            return False
        return True


# Linux's numbers: a socket option that Python does not name, and a TCP state.
_SO_PEERNAME = 28
_SYN_SENT = 2


class CollectiveSockets:
    """The sockets that one generation's ranks open in this process. Make it before they do.

    XGBoost cannot be told to abort a call, and does not list its sockets. So they are found among
    the process's descriptors, and confirmed by the ranks at their other ends.
    """

    def __init__(self, silence_seconds: float) -> None:
        self._silence_seconds = silence_seconds
        self._lock = threading.Lock()
        self._seen = {inode for _, inode in _descriptors()}
        self._links: dict[socket.socket, tuple[int, int]] = {}
        """The local and the remote port of each."""
        self._joining = True

    def claim(self) -> None:
        """Hold on to the links between ranks. Each rank calls it as soon as it has joined."""
        with self._lock:
            if not self._joining:  # Severed.
                return
            for link in self._new_sockets():
                if _has_link_options(link) and (peer := _peer(link)):
                    self._seen.add(os.fstat(link.fileno()).st_ino)
                    self._links[link] = link.getsockname()[1], peer.port
            in_use = np.zeros((2, 1 << 16), bool)
            for local, remote in self._links.values():
                in_use[0, local] = in_use[1, remote] = True
        local_ports, remote_ports = on_any_rank(in_use)
        with self._lock:
            for link, (local, remote) in list(self._links.items()):
                # One port in common is enough, since a proxy would change the caller's.
                if remote_ports[local] or local_ports[remote]:
                    self._probe_when_idle(link)
                else:
                    del self._links[link]
                    link.close()
            self._end_joining(abort=False)

    def sever(self) -> None:
        """Make every collective call fail, now and later."""
        with self._lock:
            self._end_joining(abort=True)
            while self._links:
                with self._links.popitem()[0] as link, suppress(OSError):
                    link.shutdown(socket.SHUT_RDWR)

    def unanswered(self) -> Address | None:
        """A peer whose machine has acknowledged nothing for too long. A busy one still does."""
        with self._lock:
            for link in self._links:
                _, retries, quiet_seconds = _tcp_info(link)
                if retries >= 2 and quiet_seconds >= self._silence_seconds:
                    return _peer(link)
        return None

    def unreached(self) -> Address | None:
        """An address that a rank is still trying to connect to."""
        with self._lock:
            for link in self._new_sockets():
                if _tcp_info(link)[0] == _SYN_SENT:
                    return _peer(link)
        return None

    def _end_joining(self, *, abort: bool) -> None:
        # Whoever connects to XGBoost's error port makes this process exit, and the tracker does
        # so when a straggler joins late. Nothing here needs that port. And a rank that is still
        # connecting must not become that straggler.
        for link in self._new_sockets() if self._joining else ():
            with suppress(OSError):
                if _listens_like_xgboost(link) or (abort and _tcp_info(link)[0] == _SYN_SENT):
                    link.shutdown(socket.SHUT_RDWR)
        self._joining = False

    def _probe_when_idle(self, link: socket.socket) -> None:
        # Marks the port as ours while it cools down: see `free_port`.
        link.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        if sys.platform == "linux":
            interval = min(max(1, int(self._silence_seconds / 5)), 600)
            link.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, interval)
            link.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, interval)

    def _new_sockets(self) -> Iterator[socket.socket]:
        """Duplicates of the new TCP sockets that lack close-on-exec, which Python and Ray set."""
        for descriptor, inode in _descriptors():
            if inode in self._seen:
                continue
            with suppress(OSError):
                if not os.get_inheritable(descriptor):
                    continue
                blocking = os.get_blocking(descriptor)
                duplicate = os.dup(descriptor)
                if os.fstat(duplicate).st_ino != inode:
                    os.close(duplicate)
                    continue
                link = socket.socket(fileno=duplicate)
                try:
                    # A duplicate shares its mode, which `setdefaulttimeout` would have changed.
                    if link.gettimeout() is not None:
                        link.setblocking(blocking)
                    if link.family != socket.AF_UNIX and link.type == socket.SOCK_STREAM:
                        yield link
                finally:
                    if link not in self._links:
                        link.close()


def _has_link_options(link: socket.socket) -> bool:
    keeps_alive = link.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE)
    return bool(keeps_alive and link.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY))


def _listens_like_xgboost(link: socket.socket) -> bool:
    """On every address, and without SO_REUSEADDR, which nearly all other servers set."""
    listens = link.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN)
    reuses = link.getsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR)
    return bool(listens and not reuses) and link.getsockname()[0] in ("0.0.0.0", "::")


def _descriptors() -> Iterator[tuple[int, int]]:
    for name in os.listdir("/dev/fd"):
        with suppress(OSError):
            status = os.fstat(int(name))
            if stat.S_ISSOCK(status.st_mode):
                yield int(name), status.st_ino


def _tcp_info(link: socket.socket) -> tuple[int, int, float]:
    """The state, the unanswered retries or probes, and the seconds since an acknowledgement."""
    if sys.platform != "linux":
        return 0, 0, 0
    info = link.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 60)
    state, retransmits, probes, quiet = struct.unpack("BxBB52xI", info)
    return state, max(retransmits, probes), quiet / 1000


def _peer(link: socket.socket) -> Address | None:
    """Unlike `getpeername`, this also answers for a connection that is not yet made."""
    with suppress(OSError):
        return Address(*link.getpeername()[:2])
    size, host = (16, slice(4, 8)) if link.family == socket.AF_INET else (28, slice(8, 24))
    try:
        raw = link.getsockopt(socket.SOL_SOCKET, _SO_PEERNAME, size)
    except OSError:
        return None
    return Address(socket.inet_ntop(link.family, raw[host]), int.from_bytes(raw[2:4]))
