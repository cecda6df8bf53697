"""One actor, from the request for it until its end."""

from __future__ import annotations

import itertools
import time
from collections.abc import Callable, Collection
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any

import ray
from ray import cloudpickle
from ray.util.placement_group import PlacementGroup
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from regrow.cluster import nodes, versions
from regrow.cluster.actor import Installation, RegrowWorker, Resident
from regrow.cluster.objects import Answer
from regrow.cluster.shape import Shape

_remote_worker: Any = ray.remote(RegrowWorker)


@dataclass(frozen=True)
class Place:
    """In a group, or else on a node, or else anywhere; but never on the nodes to avoid."""

    group: PlacementGroup | None = None
    node: str | None = None
    avoid: Collection[str] = ()


class Hire:
    def __init__(
        self, number: int, shape: Shape, place: Place, make_resident: Callable[[int], Resident]
    ) -> None:
        self.number = number
        self.asked = time.monotonic()
        self.suspect = False
        """Whether its end may have been its whole node's."""
        self._sequence = itertools.count()
        # As bytes, so that only a worker with the same regrow unpickles it.
        arguments = versions.ours(), cloudpickle.dumps(make_resident), number
        self._actor = _remote_worker.options(**_options(shape, place)).remote(*arguments)
        # A handle that has been used once goes on working while the control store is down.
        self.hello: Future[tuple[tuple[str, str, int], Installation]]
        self.hello = self._actor.hello.remote().future()

    def tell(self, order: Any) -> Future[None]:
        told: Future[None] = self._actor.tell.remote(next(self._sequence), order).future()
        return told

    def poll(self) -> Future[list[Any]]:
        news: Future[list[Any]] = self._actor.poll.remote().future()
        return news

    def borrow(self, rank: int) -> Answer:
        return Answer(self._actor.lend.remote(rank))

    def kill(self) -> None:
        ray.kill(self._actor)


def _options(shape: Shape, place: Place) -> dict[str, Any]:
    resources = dict(shape.bundle)
    options: dict[str, Any] = {
        "num_cpus": resources.pop("CPU"),
        "num_gpus": resources.pop("GPU", None),
        "memory": resources.pop("memory", None),
        "resources": resources,
        "max_concurrency": 3,  # A poll, an order and a loan.
        "enable_task_events": False,
        "scheduling_strategy": "SPREAD" if "spread" in shape.strategy else "DEFAULT",
    }
    if place.group is not None:
        options["scheduling_strategy"] = PlacementGroupSchedulingStrategy(place.group)
    elif place.node:
        options["label_selector"] = {nodes.LABEL: place.node}
    if place.avoid:
        options["label_selector"] = nodes.other_than(place.avoid)
    return options
