"""Questions about the cluster's nodes. Each blocks while Ray's control store is down."""

from __future__ import annotations

import sys
from collections.abc import Mapping

import ray
from ray._private import state

Resources = Mapping[str, float]

_HEAD = "node:__internal_head__"


def totals() -> dict[str, Resources]:
    """The resources of each living node."""
    nodes = ray.nodes()
    return {node["NodeID"]: node["Resources"] for node in nodes if node["Alive"]}


def idle() -> dict[str, Resources]:
    """The unreserved resources of each node that takes new work. They lag by a moment."""
    free = state.available_resources_per_node()
    leaving = draining()
    return {node: resources for node, resources in free.items() if node not in leaving}


def draining() -> set[str]:
    """The nodes with a preemption notice. Ray has no public call for this, so it may vanish."""
    ask = getattr(state.state, "get_draining_nodes", None)
    return set(ask()) if ask else set()


def on_head() -> dict[str, float]:
    """The resources that put an actor on the head node, where Ray marks it."""
    return {_HEAD: 0.001} if _HEAD in ray.cluster_resources() else {}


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
