"""Whether workers and their nodes have room for a run, by the scheduler's own rule."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field

from regrow.boosting.driver.footprint import Footprint
from regrow.cluster import nodes
from regrow.cluster.nodes import Resources
from regrow.cluster.resources import ResourceSpec
from regrow.phrases import count, in_units
from regrow.runtime.scheduler.roster import room_in

NO_CLUSTER = "No Ray cluster is connected, or named by RAY_ADDRESS."


@dataclass(frozen=True)
class Verdict:
    """Whether a run can start, and what it could not do if so."""

    fits: bool | None
    reason: str | None = None
    notes: list[str] = field(default_factory=list)


class Capacity:
    """A run's workers, laid out on the nodes as Ray would do it."""

    def __init__(
        self, spec: ResourceSpec, places: Mapping[str, Resources] | None, need: Footprint
    ) -> None:
        """`places` are the nodes, or the bundles of the caller's group. None is no cluster."""
        self._spec, self._places, self._need = spec, places, need
        workers = self._workers = spec.workers
        self._minimum = workers.minimum or workers.count
        self._most = workers.maximum or workers.count
        wanted = self._most + workers.spares
        self._homes = ["unknown"] * wanted if places is None else _lay_out(spec, places, wanted)

    def judge(self, ranks: int) -> Verdict:
        if reason := self._lacks_workers(self._minimum):
            return Verdict(False, f"{reason} The run would wait for more nodes.")
        if reason := self._lacks_memory(ranks, self._most):
            other = "or give each more memory" if self._need.disk else _WAYS
            return Verdict(False, f"{reason} Add workers, {other}.")
        workers, notes = self._workers, []
        if reason := self._lacks_workers(asked := workers.count + workers.spares):
            notes.append(f"{reason} The run would go on with fewer.")
        if workers.standby and (reason := self._lacks_memory(2 * ranks, max(asked, self._most))):
            notes.append(f"Some ranks would have no standby. {reason}")
        if self._minimum < self._most and (reason := self._lacks_memory(ranks, self._minimum)):
            notes.append(f"At the minimum, the run would wait for more workers. {reason}")
        return (
            Verdict(None, NO_CLUSTER, notes) if self._places is None else Verdict(True, None, notes)
        )

    def _lacks_workers(self, wanted: int) -> str | None:
        if len(self._homes) >= wanted:
            return None
        return (
            f"The cluster has room for {len(self._homes)} of {count(wanted, 'worker')} with "
            f"{self._spec} each."
        )

    def _lacks_memory(self, copies: int, workers: int) -> str | None:
        """Why so many workers cannot hold so many copies of ranks, if they cannot."""
        homes, need, declared = Counter(self._homes[:workers]), self._need, self._workers.memory
        own = int(min(copies, room_in(declared or math.inf, need.rank, need.base)))
        each = math.ceil(copies / homes.total())
        start = f"A worker with {count(each, 'rank')} needs about {in_units(need.memory(each))}"
        if declared and own < each:
            return f"{start}, and Workers.memory is {in_units(declared)}."
        if self._places is None or self._spec.group is not None:  # Bundles say nothing of nodes.
            return None
        memory = {node: nodes.memory(self._places[node]) or math.inf for node in homes}
        room = sum(
            int(min(sharing * own, room_in(memory[node], need.rank, need.base, sharing)))
            for node, sharing in homes.items()
        )
        if room >= copies:
            return None
        node = min(homes, key=lambda node: memory[node] / homes[node])
        return (
            f"{start}, and a node with {in_units(memory[node])} would hold "
            f"{count(homes[node], 'worker')}. The nodes have room for {room} of {copies}."
        )


_WAYS = "give each more memory, or pass external_memory"


def _lay_out(spec: ResourceSpec, places: Mapping[str, Resources], wanted: int) -> list[str]:
    """The place of each worker that finds one, in the order in which they would."""
    rooms = {
        name: min(wanted, nodes.room({name: has}, spec.bundle, spec.strategy))
        for name, has in places.items()
    }
    order = sorted(rooms, key=lambda name: -rooms[name])
    seats = [(seat, name) for name in order for seat in range(rooms[name])]
    if spec.strategy.endswith("spread"):
        seats.sort(key=lambda pair: pair[0])
    return [name for _, name in seats][
        : min(wanted, nodes.room(places, spec.bundle, spec.strategy))
    ]
