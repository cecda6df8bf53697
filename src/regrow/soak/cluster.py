"""Where the soak runs."""

from __future__ import annotations

import logging
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager

import ray
from ray.cluster_utils import Cluster

from regrow.cluster import connection


@contextmanager
def connected(cpus: float) -> Iterator[None]:
    """The cluster at RAY_ADDRESS, or else two nodes on this machine."""
    if ray.is_initialized() or os.environ.get("RAY_ADDRESS"):
        connection.connect()
        yield
        return
    cluster = Cluster()
    try:
        cluster.add_node(num_cpus=math.ceil(cpus / 2), include_dashboard=False)
        cluster.add_node(num_cpus=math.ceil(cpus / 2))
        ray.init(address=cluster.address, logging_level=logging.ERROR, log_to_driver=False)
        yield
    finally:
        ray.shutdown()
        cluster.shutdown()
