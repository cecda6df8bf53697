"""Finds a Ray cluster, or starts a local one."""

from __future__ import annotations

import logging
import math
import os
import signal
import threading
from concurrent.futures import Future

import ray
from ray.util import client

from regrow.errors import ClusterError

_lock = threading.Lock()
_own_node: str | None = None


def connect(cpus: float = 1) -> None:
    """Make sure of a connection. A Ray started here has at least `cpus` logical CPUs."""
    with _lock:
        if ray.is_initialized():
            return
        if threading.current_thread() is threading.main_thread():
            handler = signal.getsignal(signal.SIGTERM)
            _init(cpus)
            if callable(handler):  # Ray has put its own in the place of the caller's.
                signal.signal(signal.SIGTERM, handler)
            return
        # Ray's processes die with the thread that started them, so that thread must stay.
        started: Future[None] = Future()
        threading.Thread(target=_keep, args=(cpus, started), name="regrow-ray", daemon=True).start()
        started.result()


def is_own() -> bool:
    """Whether the current Ray is the local one that `connect` started."""
    return _own_node is not None and _own_node == ray.get_runtime_context().get_node_id()


def is_client() -> bool:
    """Whether the connection is through Ray Client."""
    return bool(client.ray.is_connected())


def is_in_worker() -> bool:
    """Whether the caller is a Ray task or actor."""
    return bool(ray.get_runtime_context().worker.mode == ray.WORKER_MODE)


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def driver_address() -> str:
    return str(ray.util.get_node_ip_address())


def _init(cpus: float) -> None:
    global _own_node
    if address := os.environ.get("RAY_ADDRESS"):
        try:
            ray.init(logging_level=logging.ERROR)
        except ConnectionError as error:
            raise ClusterError(f"No Ray cluster answers at RAY_ADDRESS={address}.") from error
        return
    ray.init(
        address="local",
        num_cpus=max(cores(), math.ceil(cpus)),
        include_dashboard=False,
        logging_level=logging.ERROR,
    )
    _own_node = ray.get_runtime_context().get_node_id()


def _keep(cpus: float, started: Future[None]) -> None:
    try:
        _init(cpus)
    except BaseException as error:
        started.set_exception(error)
    else:
        started.set_result(None)
        threading.Event().wait()
