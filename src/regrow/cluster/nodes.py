"""Questions about the cluster's nodes. Each blocks while Ray's control store is down."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Collection, Mapping

import ray

from regrow.cluster import ray_compat

Resources = Mapping[str, float]

LABEL = "ray.io/node-id"
_REPORT_PAUSES = (0.05,) * 6
"""A node reports its free resources every 0.1 s. These seconds outlast three reports."""


def other_than(avoided: Collection[str]) -> dict[str, str]:
    """A label selector for any node but these."""
    return {LABEL: f"!in({','.join(sorted(avoided))})"} if avoided else {}


def totals() -> dict[str, Resources]:
    """The resources of each living node."""
    return {node["NodeID"]: node["Resources"] for node in ray.nodes() if node["Alive"]}


def idle(avoided: Collection[str] = ()) -> dict[str, Resources]:
    """The unreserved resources of each node that takes new work. They lag by a moment."""
    if (free := ray_compat.idle_resources()) is None:  # Take all nodes to be equally busy.
        spare, whole = ray.available_resources(), ray.cluster_resources()
        free = {
            node: {name: n * spare.get(name, 0) / (whole.get(name) or 1) for name, n in has.items()}
            for node, has in totals().items()
        }
    closed = {*avoided, *draining()}
    return {node: resources for node, resources in free.items() if node not in closed}


def idle_room(
    count: Callable[[Mapping[str, Resources]], int], enough: int, avoided: Collection[str]
) -> int:
    """Count what fits in the idle resources, up to `enough`, with those that were just freed."""
    for pause in _REPORT_PAUSES:
        if count(idle(avoided)) >= enough:
            return enough
        time.sleep(pause)
    return min(count(idle(avoided)), enough)


def draining() -> set[str]:
    """The nodes with a preemption notice."""
    return ray_compat.draining_nodes() or set()


def on_head() -> dict[str, float]:
    """The resources that put an actor on the head node, where Ray marks it."""
    return {ray_compat.HEAD: 0.001} if ray_compat.HEAD in ray.cluster_resources() else {}


def memory(resources: Resources) -> float:
    """A node's memory. The object store's share counts, since it takes only what it uses."""
    return resources.get("memory", 0) + resources.get("object_store_memory", 0)


def room(nodes: Mapping[str, Resources], bundle: Resources, strategy: str) -> int:
    """How many workers of this size the nodes can take under the strategy."""
    if not any(bundle.values()):
        return sys.maxsize
    counts = [
        int(min(resources.get(name, 0) / amount + 1e-6 for name, amount in bundle.items()))
        for resources in nodes.values()
    ]
    if strategy == "strict_spread":
        return sum(count > 0 for count in counts)
    return max(counts, default=0) if strategy == "strict_pack" else sum(counts)
