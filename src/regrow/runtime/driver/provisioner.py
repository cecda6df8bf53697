"""Starts and replaces actors. It makes the calls that block while Ray's control store is down."""

from __future__ import annotations

import itertools
import threading
import time
from collections import Counter, deque
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from ray.util import placement_group_table

from regrow.cluster import nodes, versions
from regrow.cluster.groups import PlacementGroups, admit
from regrow.cluster.ray_compat import describe_death, hide_death, raised_by_regrow
from regrow.cluster.resources import ResourceSpec
from regrow.cluster.standoff import Standoff
from regrow.errors import ClusterError
from regrow.phrases import count
from regrow.runtime import protocol
from regrow.runtime.driver.handle import ActorPlacement, WorkerHandle
from regrow.runtime.driver.slot import WorkerSlot
from regrow.runtime.worker.config import WorkerConfig

Post = Callable[..., None]
"""Gives events to the driver loop."""

HOME_SECONDS = 5
"""How long a replacement may take on its predecessor's node before others are tried too."""
SLOW_HOME_SECONDS = 30
"""The same for a first worker, whose environment may be cold, and the most on a slow cluster."""
STANDBY_SECONDS = 2
"""How long a standby that takes over has the cores of its node, before a worker starts there."""


@dataclass
class Provisioner:
    """Keeps a worker in each slot. After an error, `rest` and `reconcile` can be called again."""

    spec: ResourceSpec
    config: WorkerConfig
    post: Post
    warn: Callable[[str], None]
    closed: threading.Event
    wake: threading.Event
    handles: dict[int, WorkerHandle] = field(default_factory=dict)
    released: deque[WorkerHandle] = field(default_factory=deque)
    notices: set[int] = field(default_factory=set)
    """The workers that a chaos plan drains."""
    slow: set[int] = field(default_factory=set)
    """The workers for which one on another node is wanted."""
    is_short: bool = False

    def __post_init__(self) -> None:
        workers = self.spec.workers
        self._wanted = workers.count + workers.spares
        most = (workers.maximum or workers.count) + workers.spares
        self._slots = [WorkerSlot() for _ in range(most)]
        self._leaving: list[WorkerSlot] = []
        self._relieved: list[WorkerSlot] = []
        """Slow workers whose relief has come. They stay until released, or needed again."""
        self._numbers = itertools.count()
        self._nodes: dict[str, nodes.Resources] = {}
        self._admitted = False
        self._timeout: float = HOME_SECONDS
        self._groups = PlacementGroups()
        self._standoff = Standoff(self.spec, self._groups)
        self._refusals = dict(self.spec.refusals)
        self._architectures: set[str] = set()
        self._has_begun = False
        for reason in self._refusals.values():
            self.post(protocol.Refused(reason))

    def rest(self, seconds: float) -> bool:
        """Wait for news, and let go of the workers released. Says whether the run is over."""
        self.wake.wait(0 if self.closed.is_set() else seconds)
        self.wake.clear()
        while self.released:
            self._release(self.released[0])
            self.released.popleft()
        return self.closed.is_set()

    def reconcile(self) -> None:
        if not self._admitted:
            self._admit()
            self._admitted = True
        self._relieve()
        for slot in self._slots:
            for handle in slot.candidates():
                if handle.hello.done() and slot.worker is None and handle in slot.candidates():
                    self._meet(slot, handle)
        self._require_fit_nodes()
        self._vacate_lost_nodes()
        self._fill()
        self._resize()
        self._give_way()

    def clear(self) -> None:
        for slot in self._all_slots:
            slot.clear()
        self._standoff.end()
        self._groups.close()

    @property
    def _all_slots(self) -> list[WorkerSlot]:
        return [*self._slots, *self._leaving, *self._relieved]

    def _release(self, handle: WorkerHandle) -> None:
        for slot in self._all_slots:
            if slot.worker is handle:
                slot.dismiss(handle)
                slot.suspect = handle.suspect
                now = time.monotonic()
                is_shared = any(other.worker and other.home == slot.home for other in self._slots)
                if self.spec.workers.standby and is_shared and not handle.suspect:
                    now = slot.quiet_until = now + STANDBY_SECONDS
                slot.away_after = now + (0 if handle.suspect else self._timeout)
        for slots in self._leaving, self._relieved:
            for slot in [slot for slot in slots if slot.worker is None]:
                slot.clear()
                slots.remove(slot)

    def _admit(self) -> None:
        self._require_fit_nodes()
        if (group := self.spec.group) is not None:
            bundles = {str(index): bundle for index, bundle in enumerate(group.bundle_specs)}
            room = nodes.room(bundles, self.spec.bundle, self.spec.strategy)
            del self._slots[room:]
            self._wanted = len(self._slots)
            self.post(protocol.Admitted(self._wanted))
            return
        places = admit(self.spec, self._groups, self.rest, self._refusals)
        for slot, (node, group) in zip(self._slots, places, strict=False):
            slot.home, slot.group = node, group
            slot.away_after = time.monotonic() + SLOW_HOME_SECONDS
        self.post(protocol.Admitted(len(places)))

    def _meet(self, slot: WorkerSlot, handle: WorkerHandle) -> None:
        if error := handle.hello.exception():
            cause, node_in_doubt = describe_death(error)
            if raised_by_regrow(error):
                self.post(protocol.Crashed(error))
            # Ray sends actors to a dead node until it has noticed, which is no new failure.
            elif not (node_in_doubt or (slot.suspect and handle is slot.at_home)):
                self.post(protocol.StartFailed(cause))
            slot.dismiss(handle)
            slot.retry_after = time.monotonic() + min(2**slot.failures - 1, 30)
            slot.failures += 1
            return
        (node, host, pid), installation = handle.hello.result()
        if reason := versions.refusal(node, host, installation):
            self._refusals[node] = reason
            slot.dismiss(handle)
            if slot.home != node:
                self.post(protocol.Refused(reason))
            for other in self._slots:
                if other.home == node and not other.worker:
                    other.give_up_home()
                    self.post(protocol.Refused(reason))
            return
        if node not in self._nodes:
            self._nodes = nodes.totals()
        if self.spec.strategy == "strict_spread" and any(
            other.worker and other.home == node for other in self._slots
        ):
            slot.dismiss(handle)  # Two candidates landed on one new node.
            if slot.home == node:
                slot.give_up_home()
            return
        if handle is slot.away:
            slot.give_up_home()
        else:
            slot.dismiss(slot.away)
            # Where starts queue up, second candidates would only make the queue longer.
            took = time.monotonic() - handle.asked
            self._timeout = min(max(HOME_SECONDS, 1.5 * took), SLOW_HOME_SECONDS)
        slot.worker, slot.at_home, slot.away = handle, None, None
        slot.home, slot.suspect, slot.failures = node, False, 0
        self._compare_architecture(installation["machine"])
        hide_death(pid)
        self.handles[handle.number] = handle
        memory = nodes.memory(self._nodes.get(node, {})) or 2**60
        self.post(protocol.Joined(handle.number, node, memory, host, pid))

    def _compare_architecture(self, machine: str) -> None:
        if len(self._architectures) == 1 and machine not in self._architectures:
            both = " and ".join(sorted({machine, *self._architectures}))
            message = f"The workers' CPUs differ ({both}), so a fault may change the model's bytes."
            self.warn(message)
        self._architectures.add(machine)

    def _require_fit_nodes(self) -> None:
        """End a run that the refused nodes keep from beginning. One that has begun can wait."""
        spec = self.spec
        needed = spec.workers.minimum or spec.workers.count
        self._has_begun |= len(self.handles) >= needed
        if self._has_begun or not self._refusals:
            return
        if spec.group is None:
            fit = {node: has for node, has in nodes.totals().items() if node not in self._refusals}
        else:
            homes = placement_group_table(spec.group)["bundles_to_node_id"]
            bundles = enumerate(spec.group.bundle_specs)
            fit = {str(n): each for n, each in bundles if homes.get(n) not in self._refusals}
        if (room := nodes.room(fit, spec.bundle, spec.strategy) if fit else 0) < needed:
            raise ClusterError(
                f"{' '.join(list(self._refusals.values())[:3])} That leaves room for "
                f"{count(room, 'worker')} with {spec}, and the run needs {needed}. "
                f"{versions.REMEDY}"
            )

    def _vacate_lost_nodes(self) -> None:
        draining = nodes.draining()
        if any(slot.home and not slot.worker for slot in self._slots):
            self._nodes = nodes.totals()
        for slot in (*self._slots, *self._relieved):
            if slot.worker and (slot.home in draining or slot.worker.number in self.notices):
                slot.dismiss(slot.relief)
                self.post(protocol.Draining(slot.worker.number))
                self._leaving.append(slot)
                if slot in self._relieved:
                    self._relieved.remove(slot)
                else:  # A local Ray cannot grow, as a cluster does to replace a node.
                    heir = WorkerSlot(reserves_cpus=not self.spec.is_local)
                    self._slots[self._slots.index(slot)] = heir
            elif not slot.worker and (slot.home in draining or slot.home not in self._nodes):
                slot.give_up_home()

    def _relieve(self) -> None:
        """Look for a worker on another node for each slow one. One that starts takes its slot."""
        spec = self.spec
        if spec.is_local or spec.group is not None or spec.strategy == "strict_pack":
            return
        slow = [slot for slot in self._slots if slot.worker and slot.worker.number in self.slow]
        for index, slot in enumerate(self._slots):
            if slot not in slow:
                slot.dismiss(slot.relief)
                slot.is_relieved = False
            elif slot.relief is None and not slot.is_relieved:
                avoid = self._nodes_to_avoid(slot) | {each.home or "" for each in slow}
                slot.relief = self._start_actor(ActorPlacement(avoid=avoid), slot)
            elif slot.relief and slot.relief.hello.done():
                self._slots[index] = WorkerSlot(away=slot.relief)
                slot.relief, slot.is_relieved = None, True
                self._relieved.append(slot)

    def _resize(self) -> None:
        """Give the workers on larger nodes the CPUs that no other worker of the run needs."""
        if self.is_short and not all(slot.home for slot in self._slots[: self._wanted]):
            for slot in self._slots:
                if slot.worker and slot.extra:
                    slot.give_up_extra()
                    self.post(protocol.Resized(slot.worker.number, self.spec.threads))
        unsized = [slot for slot in self._slots if not slot.is_sized]
        if not (self.spec.may_grow and unsized and all(slot.worker for slot in self._slots)):
            return
        idle, least = nodes.idle(), self.spec.threads
        sharers = Counter(slot.home for slot in self._slots)
        for slot in unsized:
            assert slot.home
            assert slot.worker
            whole = self._nodes.get(slot.home, {}).get("CPU", 0) - sharers[slot.home] * least
            extra = int(min(whole, idle.get(slot.home, {}).get("CPU", 0)) / sharers[slot.home])
            if extra >= least / 2:
                slot.extra = self._groups.make_on(slot.home, {"CPU": extra})
                self._groups.hand_over()
                self.post(protocol.Resized(slot.worker.number, least + extra))
            slot.is_sized = True

    def _give_way(self) -> None:
        """Give up all workers if another run that cannot go on has the better claim to them."""
        # A home with no group reserves nothing, so another run may have taken that room.
        held = sum(bool(slot.worker or slot.group) for slot in self._all_slots)
        needed = self.spec.workers.minimum or self.spec.workers.count
        if not (self.is_short and held < needed and self.spec.group is None):
            self._standoff.end()
        elif self._standoff.is_lost() and held:  # A run that holds nothing still makes its claim.
            self.warn(
                "Another run also waits for workers, and each holds some that the other needs. "
                "This one gives its own up, and goes on when there is room for all of them."
            )
            workers = [slot.worker.number for slot in self._all_slots if slot.worker]
            self.post(*map(protocol.Recalled, workers))
            for slot in self._all_slots:
                slot.clear()
            self._leaving, self._relieved, self._admitted = [], [], False
            self._standoff.end()

    def _fill(self) -> None:
        for index, slot in enumerate(self._slots):
            if self._relieved and not slot.worker:
                slot.clear()
                self._slots[index] = self._relieved.pop()
        if self.spec.strategy == "strict_pack" and not any(slot.home for slot in self._slots):
            self._admit()
        vacant = [slot for slot in self._slots if slot.worker is None]
        vacant.sort(key=lambda slot: not (slot.home or slot.away))
        needed = max(0, self._wanted - (len(self._slots) - len(vacant)))
        for slot in vacant[:needed]:
            self._search(slot, elsewhere=True)
        # Slots beyond the count take idle room, but must not make the autoscaler add any.
        optional = vacant[needed:]
        room = self._idle_room() if optional and not needed else 0
        for slot in optional:
            self._search(slot, elsewhere=not slot.away and (room := room - 1) >= 0)

    def _idle_room(self) -> int:
        idle = nodes.idle(self._refusals)
        if self.spec.strategy == "strict_spread":
            taken = {slot.home for slot in self._slots}
            idle = {node: free for node, free in idle.items() if node not in taken}
        starting = sum(len(slot.candidates()) for slot in self._slots)
        return nodes.room(idle, self.spec.bundle, self.spec.strategy) - starting

    def _search(self, slot: WorkerSlot, *, elsewhere: bool) -> None:
        now = time.monotonic()
        is_early = now < slot.retry_after or (now < slot.quiet_until and not self.is_short)
        if is_early or self.closed.is_set():
            return
        if self.spec.group is not None:
            place = ActorPlacement(self.spec.group, avoid=self._refusals)
            slot.away = slot.away or self._start_actor(place, slot)
            return
        if self.spec.strategy == "strict_pack":
            slot.home = next((other.home for other in self._slots if other.home), None)
        elif elsewhere and not slot.away and (not slot.home or now >= slot.away_after):
            slot.away = self._start_actor(ActorPlacement(avoid=self._nodes_to_avoid(slot)), slot)
        if slot.home and not slot.at_home:
            slot.at_home = self._start_actor(ActorPlacement(slot.group, slot.home), slot)

    def _nodes_to_avoid(self, slot: WorkerSlot) -> set[str]:
        apart = self.spec.strategy == "strict_spread"
        return set(self._refusals) | {
            other.home
            for other in self._slots
            if other.home and (apart or other.suspect or other is slot)
        }

    def _start_actor(self, place: ActorPlacement, slot: WorkerSlot) -> WorkerHandle:
        spec = self.spec
        if not slot.reserves_cpus:
            spec = replace(spec, bundle={**spec.bundle, "CPU": 0})
        handle = WorkerHandle(next(self._numbers), spec, place, self.config)
        handle.hello.add_done_callback(lambda _: self.wake.set())
        return handle
