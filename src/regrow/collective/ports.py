"""Chooses the port that a rank listens on, when the user has limited them."""

from __future__ import annotations

import socket
import threading
import time
from collections.abc import Sequence

from regrow.errors import ClusterError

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
        patience = COOLING_SECONDS if cooling else CLOSING_SECONDS
        if not ports or time.monotonic() > start + patience or halted.wait(0.2):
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
