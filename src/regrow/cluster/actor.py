"""The Ray actor: a mailbox in front of whatever does a worker's work."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import ray


class Resident(Protocol):
    def obey(self, order: Any) -> None:
        """Called with each order, in the order sent. It must not block."""

    def report(self) -> list[Any]:
        """Wait for news, but no longer than a heartbeat."""

    def lend(self, rank: int) -> Any:
        """What helps another worker to take the rank over. It must not block."""


@dataclass(frozen=True)
class Whereabouts:
    node: str
    host: str
    pid: int


class RegrowWorker:
    def __init__(self, make_resident: Callable[[int], Resident], number: int) -> None:
        self._resident = make_resident(number)
        self._lock = threading.Lock()
        self._early: dict[int, Any] = {}
        self._next = 0

    def hello(self) -> Whereabouts:
        node = ray.get_runtime_context().get_node_id()
        return Whereabouts(node, ray.util.get_node_ip_address(), os.getpid())

    def tell(self, sequence: int, order: Any) -> None:
        # Ray runs a threaded actor's calls in any order.
        with self._lock:
            self._early[sequence] = order
            while self._next in self._early:
                self._resident.obey(self._early.pop(self._next))
                self._next += 1

    def poll(self) -> list[Any]:
        return self._resident.report()

    def lend(self, rank: int) -> Any:
        return self._resident.lend(rank)
