"""Reserves room for a run's first workers, together or not at all.

One group for all workers would do that, but its lost bundles return only together, it starves
other groups while it waits for them, and removing it kills the survivors. So the large group is
only a gate: once it is placed, it is traded for one small group on each of its nodes.
"""

from __future__ import annotations

import random
import time
from collections.abc import Callable, Collection, Sequence

from ray.util import placement_group_table
from ray.util.placement_group import PlacementGroup

from regrow.cluster import nodes
from regrow.cluster.groups import Groups
from regrow.cluster.shape import Shape

PATIENCE_SECONDS = 2

Rest = Callable[[float], bool]
"""Passes up to so many seconds, and says whether the run is over."""


def admit(
    shape: Shape, maker: Groups, rest: Rest, avoided: Collection[str]
) -> list[tuple[str, PlacementGroup]]:
    """A node and a group for each worker that fits. Holds nothing while it waits."""
    while not rest(0):
        maker.remove_loose()
        size = _size(shape, avoided)
        selectors = [nodes.other_than(avoided)] * size if avoided else None
        gate = maker.make(
            [shape.bundle] * size, strategy=shape.strategy.upper(), bundle_label_selector=selectors
        )
        while not (placed := _wait([gate], PATIENCE_SECONDS, rest)):
            if rest(0) or _size(shape, avoided) < size:
                break
        places = placement_group_table(gate)["bundles_to_node_id"].values() if placed else []
        maker.remove_loose()
        groups = [(node, _pin(shape, maker, node)) for node in places if node]
        # Another run can slip in during the trade. Whoever gives up first lets the other through.
        patience = (PATIENCE_SECONDS + size / 20) * random.SystemRandom().uniform(1, 2)
        if len(groups) == size and _wait([group for _, group in groups], patience, rest):
            maker.hand_over()
            return groups
    return []


def _size(shape: Shape, avoided: Collection[str]) -> int:
    workers = shape.workers
    if workers.minimum is None and not workers.spares:
        return workers.count
    room = nodes.room(nodes.idle(avoided), shape.bundle, shape.strategy)
    return max(workers.minimum or workers.count, min(room, workers.count + workers.spares))


def _pin(shape: Shape, maker: Groups, node: str) -> PlacementGroup:
    return maker.make([shape.bundle], bundle_label_selector=[{nodes.LABEL: node}])


def _wait(groups: Sequence[PlacementGroup], seconds: float, rest: Rest) -> bool:
    deadline = time.monotonic() + seconds
    pause = 0.005
    for group in groups:
        while placement_group_table(group).get("state") != "CREATED":
            if time.monotonic() > deadline or rest(pause):
                return False
            pause = min(pause * 1.5, 0.2)
    return True
