"""Settles which of several runs gives way, when each holds workers that the others need.

Runs know nothing of each other. One that has stood still for a while leaves a mark: a tiny
placement group, which every Ray job can see, and which Ray removes if the run dies.
"""

from __future__ import annotations

import re
import time

from ray.util import placement_group_table, remove_placement_group
from ray.util.placement_group import PlacementGroup

from regrow.cluster import nodes
from regrow.cluster.groups import PlacementGroups
from regrow.cluster.resources import ResourceSpec

GRACE_SECONDS = 10
LOOK_SECONDS = 2

_MARK = re.compile(r"regrow-\w+-\d+-waiting-began-(\d+)")


class Standoff:
    """One run's side. The oldest run that the cluster could hold keeps its workers."""

    def __init__(self, spec: ResourceSpec, groups: PlacementGroups) -> None:
        self._spec = spec
        self._groups = groups
        self._began = time.time_ns()
        self._next_look: float | None = None
        self._mark: PlacementGroup | None = None

    def is_lost(self) -> bool:
        """Whether this run should give way. Call it often, while the run lacks workers."""
        now = time.monotonic()
        if self._next_look is None:
            self._next_look = now + GRACE_SECONDS
        if now < self._next_look:
            return False
        self._next_look = now + LOOK_SECONDS
        spec, workers = self._spec, self._spec.workers
        room = nodes.room(nodes.totals(), spec.bundle, spec.strategy)
        if room < (workers.minimum or workers.count):
            self._unmark()  # Nobody should give way to it.
            return bool(_marks())
        if self._mark is None:
            bundle = nodes.on_head() or {"memory": 1}
            self._mark = self._groups.make([bundle], suffix=f"-waiting-began-{self._began}")
            self._groups.hand_over()
        return any(began < self._began for began in _marks())

    def end(self) -> None:
        self._next_look = None
        self._unmark()

    def _unmark(self) -> None:
        if self._mark is not None:
            remove_placement_group(self._mark)
            self._mark = None


def _marks() -> list[int]:
    groups = [group for group in placement_group_table().values() if group["state"] != "REMOVED"]
    return [int(mark[1]) for group in groups if (mark := _MARK.fullmatch(group["name"]))]
