"""The Ray actor: a mailbox in front of whatever does a worker's work.

This module travels to the workers by value, and must import nothing of regrow. So a node with
another regrow, or with none, can still say what it has.
"""

from __future__ import annotations

import hashlib
import importlib.metadata
import importlib.util
import os
import pickle
import platform
import sys
import threading
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import ray
from ray import cloudpickle

cloudpickle.register_pickle_by_value(sys.modules[__name__])

Installation = dict[str, str]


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


def installation() -> Installation:
    """Return this process's regrow, XGBoost and CPU architecture. It imports neither package.

    regrow is known by a digest of its source, since git installs share a version number.
    """
    found = {"regrow": "", "source": "", "xgboost": "", "machine": platform.machine()}
    with suppress(importlib.metadata.PackageNotFoundError):
        found["regrow"] = importlib.metadata.version("regrow")
    if folder := _folder_of("regrow"):
        texts = (path.read_text("utf-8") for path in sorted(folder.rglob("[!.]*.py")))
        found["source"] = hashlib.sha256("\0".join(texts).encode()).hexdigest()[:8]
    if folder := _folder_of("xgboost"):  # The same file in xgboost and xgboost-cpu.
        found["xgboost"] = (folder / "VERSION").read_text().strip()
    return found


def agree(one: Installation, other: Installation) -> bool:
    return all(one[name] == other[name] for name in ("source", "xgboost"))


def _folder_of(package: str) -> Path | None:
    spec = importlib.util.find_spec(package)
    return Path(spec.origin).parent if spec and spec.origin else None


class RegrowWorker:
    """The actor. It starts its resident only if it has the driver's regrow and XGBoost."""

    def __init__(self, drivers: Installation, make_resident: bytes, number: int) -> None:
        self._lock = threading.Lock()
        self._early: dict[int, Any] = {}
        self._next = 0
        self._error: Exception | None = None
        try:
            self._installation = installation()
            if agree(self._installation, drivers):
                self._resident: Resident = pickle.loads(make_resident)(number)
        except ImportError as error:
            self._installation["broken"] = str(error)
        except Exception as error:  # Raised from here, it would look like a death.
            self._error = error

    def hello(self) -> tuple[tuple[str, str, int], Installation]:
        if self._error:
            raise self._error
        node = ray.get_runtime_context().get_node_id()
        return (node, ray.util.get_node_ip_address(), os.getpid()), self._installation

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
