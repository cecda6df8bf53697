"""A run's placement groups, which are removed however its driver ends.

Ray removes a group when its job ends. A driver in a task or an actor can die long before that, and
its groups would keep the very room that the resumed run needs.
"""

from __future__ import annotations

import itertools
import random
import threading
import time
import uuid
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import ray
from ray.exceptions import ObjectLostError, RayError
from ray.util import (
    get_placement_group,
    placement_group,
    placement_group_table,
    remove_placement_group,
)
from ray.util.placement_group import PlacementGroup

from regrow.cluster import nodes, ray_compat
from regrow.cluster.resources import ResourceSpec

FIRST_CALL_SECONDS = 30
"""If the driver has not called its janitor by then, the janitor assumes that it has died."""
TIMEOUT_SECONDS = 2

Sleep = Callable[[float], bool]
"""Waits for up to so many seconds, and returns whether the run is over."""


class PlacementGroups:
    """Makes a run's placement groups, and removes those that it has not handed over."""

    def __init__(self) -> None:
        self._prefix = f"regrow-{uuid.uuid4().hex[:12]}-"
        self._numbers = itertools.count()
        self._janitor: Any = None
        self._owned: list[PlacementGroup] = []

    def make(
        self, bundles: Sequence[nodes.Resources], *, suffix: str = "", **options: Any
    ) -> PlacementGroup:
        if self._janitor is None and ray_compat.is_in_worker():
            self._janitor = _janitor.options(
                num_cpus=0,
                resources=nodes.on_head(),
                lifetime="detached",
                max_concurrency=2,
                scheduling_strategy="DEFAULT",
            ).remote(self._prefix)
            self._janitor.watch.remote([self._janitor.never_return.remote()])
        name = f"{self._prefix}{next(self._numbers)}{suffix}"
        group: PlacementGroup = placement_group([dict(b) for b in bundles], name=name, **options)
        self._owned.append(group)
        return group

    def make_on(self, node: str, bundle: nodes.Resources) -> PlacementGroup:
        return self.make([bundle], bundle_label_selector=[{nodes.LABEL: node}])

    def remove_placed(self, groups: list[PlacementGroup]) -> None:
        """Remove those of the groups that hold resources, also from the list."""
        for group in [group for group in groups if is_placed(group)]:
            remove_placement_group(group)
            groups.remove(group)
            self._owned.remove(group)

    def hand_over(self) -> None:
        """Leave it to the caller to remove the groups made so far."""
        self._owned = []

    def remove_owned(self) -> None:
        """Remove the groups that were not handed over. After an error, it can be called again."""
        while self._owned:
            remove_placement_group(self._owned[-1])
            self._owned.pop()

    def close(self) -> None:
        """Call it once the groups that were handed over have been removed."""
        self.remove_owned()
        if self._janitor is not None:
            ray.kill(self._janitor)


class RegrowJanitor:
    """An actor that removes a run's placement groups if its driver dies."""

    def __init__(self, prefix: str) -> None:
        self._prefix = prefix
        self._actor = ray.get_runtime_context().current_actor
        self._timer = threading.Timer(FIRST_CALL_SECONDS, self._sweep)
        self._timer.start()

    def never_return(self) -> None:
        threading.Event().wait()

    def watch(self, pending: list[Any]) -> None:
        """The driver owns the reference, so its death ends the wait."""
        self._timer.cancel()
        try:
            ray.get(pending)
        except ObjectLostError:
            self._sweep()
        except RayError:  # It came from the driver, which therefore lives.
            ray.kill(self._actor)

    def _sweep(self) -> None:
        try:
            for pause in (0, 1):  # The driver's last request may still be on its way.
                time.sleep(pause)
                for group in placement_group_table().values():
                    if group["name"].startswith(self._prefix):
                        with suppress(ValueError):  # It has been removed already.
                            remove_placement_group(get_placement_group(group["name"]))
        finally:
            ray.kill(self._actor)


_janitor: Any = ray.remote(RegrowJanitor)


def admit(
    spec: ResourceSpec, owner: PlacementGroups, sleep: Sleep, avoided: Collection[str]
) -> list[tuple[str, PlacementGroup]]:
    """Reserve a node and a group for each first worker, together or not at all.

    One group for all workers would do that, but its lost bundles return only together, it starves
    other groups while it waits for them, and removing it kills the survivors. So the large group
    (the gate) only proves that all fit. Once placed, it is swapped for a small group on each node.

    While the gate waits, further groups tell the autoscaler of the other workers that are wanted.
    """
    while not sleep(0):
        owner.remove_owned()
        size = _size(spec, avoided, spec.workers.count + spec.workers.spares)
        selectors = [nodes.other_than(avoided)] * size if avoided else None
        gate = owner.make(
            [spec.bundle] * size, strategy=spec.strategy.upper(), bundle_label_selector=selectors
        )
        demand = _ask_for_the_rest(spec, owner, size, avoided)
        while not (placed := _wait([gate], TIMEOUT_SECONDS, sleep)):
            owner.remove_placed(demand)  # The node has come, and the gate needs it more.
            if sleep(0) or _size(spec, avoided, size) < size:
                break
        places = placement_group_table(gate)["bundles_to_node_id"].values() if placed else []
        owner.remove_owned()
        groups = [(node, owner.make_on(node, spec.bundle)) for node in places if node]
        # Another run can slip in during the swap. Whoever gives up first lets the other through.
        timeout = (TIMEOUT_SECONDS + size / 20) * random.SystemRandom().uniform(1, 2)
        if len(groups) == size and _wait([group for _, group in groups], timeout, sleep):
            owner.hand_over()
            return groups
    return []


def _size(spec: ResourceSpec, avoided: Collection[str], wanted: int) -> int:
    """The first workers: those that the run needs, and as many of the wanted as have room now."""
    least = spec.workers.minimum or spec.workers.count
    room = partial(nodes.room, bundle=spec.bundle, strategy=spec.strategy)
    most = min(wanted, room(nodes.totals()))
    return max(least, nodes.idle_room(room, most, avoided)) if most > least else least


def _ask_for_the_rest(
    spec: ResourceSpec, owner: PlacementGroups, size: int, avoided: Collection[str]
) -> list[PlacementGroup]:
    """Show the autoscaler the other workers, a group each: it ignores a group that cannot fit."""
    rest = spec.workers.count + spec.workers.spares - size
    if not rest or spec.strategy == "strict_pack":
        return []
    if nodes.room(nodes.idle(avoided), spec.bundle, spec.strategy) >= size:
        return []  # The gate is about to be placed, and then the workers themselves ask.
    selector = [nodes.other_than(avoided)] if avoided else None
    return [owner.make([spec.bundle], bundle_label_selector=selector) for _ in range(rest)]


def is_placed(group: PlacementGroup) -> bool:
    return bool(placement_group_table(group).get("state") == "CREATED")


def _wait(groups: Sequence[PlacementGroup], seconds: float, sleep: Sleep) -> bool:
    deadline = time.monotonic() + seconds
    pause = 0.005
    for group in groups:
        while not is_placed(group):
            if time.monotonic() > deadline or sleep(pause):
                return False
            pause = min(pause * 1.5, 0.2)
    return True
