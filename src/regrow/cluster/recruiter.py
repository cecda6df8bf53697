"""Keeps the run's seats filled. It makes the calls that block while the control store is down."""

from __future__ import annotations

import itertools
import threading
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field

from ray.util import placement_group_table, remove_placement_group
from ray.util.placement_group import PlacementGroup

from regrow.cluster import admission, deaths, nodes, notices, versions
from regrow.cluster.actor import Resident, Whereabouts
from regrow.cluster.groups import Groups
from regrow.cluster.hire import Hire, Place
from regrow.cluster.shape import Shape
from regrow.errors import ClusterError
from regrow.phrases import count

HOME_SECONDS = 5
"""How long a replacement may take on its predecessor's node before others are tried too."""
SLOW_HOME_SECONDS = 30
"""The same for a first worker, whose environment may be cold, and the most on a slow cluster."""


@dataclass
class Seat:
    """One worker's place.

    Ray takes up to a minute to notice a lost node, and an actor sent there hangs that long. So
    when the node is in doubt, one candidate tries it and another looks elsewhere; the first to
    answer gets the seat.
    """

    home: str | None = None
    group: PlacementGroup | None = None
    worker: Hire | None = None
    at_home: Hire | None = None
    away: Hire | None = None
    away_after: float = 0
    suspect: bool = False
    failures: int = 0
    retry_after: float = 0

    def candidates(self) -> list[Hire]:
        return [hire for hire in (self.at_home, self.away) if hire]

    def dismiss(self, hire: Hire | None) -> None:
        if hire is None:
            return
        hire.kill()
        if hire is self.worker:
            self.worker = None
        elif hire is self.at_home:
            self.at_home = None
        else:
            self.away = None

    def give_up_home(self) -> None:
        # A group that waits for a lost node holds up every new group in the cluster.
        self.dismiss(self.at_home)
        if self.group is not None:
            remove_placement_group(self.group)
        self.home = self.group = None
        self.suspect = False

    def clear(self) -> None:
        self.dismiss(self.worker)
        self.dismiss(self.away)
        self.give_up_home()


@dataclass
class Recruiter:
    """The keeper of the seats. If a call raises, `rest` and `look_after` can be called again."""

    shape: Shape
    make_resident: Callable[[int], Resident]
    post: Callable[[notices.Notice], None]
    closed: threading.Event
    wake: threading.Event
    hired: dict[int, Hire] = field(default_factory=dict)
    released: deque[Hire] = field(default_factory=deque)

    def __post_init__(self) -> None:
        workers = self.shape.workers
        self._wanted = workers.count + workers.spares
        self._seats = [Seat() for _ in range((workers.maximum or workers.count) + workers.spares)]
        self._leaving: list[Seat] = []
        self._numbers = itertools.count()
        self._nodes: dict[str, nodes.Resources] = {}
        self._admitted = False
        self._patience: float = HOME_SECONDS
        self._groups = Groups()
        self._refusals = dict(self.shape.refusals)
        self._architectures: set[str] = set()
        self._has_begun = False
        for reason in self._refusals.values():
            self.post(notices.Refused(reason))

    def rest(self, seconds: float) -> bool:
        """Wait for news, and let go of the workers released. Says whether the run is over."""
        self.wake.wait(0 if self.closed.is_set() else seconds)
        self.wake.clear()
        while self.released:
            self._release(self.released[0])
            self.released.popleft()
        return self.closed.is_set()

    def look_after(self) -> None:
        if not self._admitted:
            self._admit()
            self._admitted = True
        for seat in self._seats:
            for hire in seat.candidates():
                if hire.hello.done() and seat.worker is None and hire in seat.candidates():
                    self._meet(seat, hire)
        self._require_fit_nodes()
        self._vacate_lost_nodes()
        self._fill()

    def clear(self) -> None:
        for seat in (*self._seats, *self._leaving):
            seat.clear()
        self._groups.close()

    def _release(self, hire: Hire) -> None:
        for seat in (*self._seats, *self._leaving):
            if seat.worker is hire:
                seat.dismiss(hire)
                seat.suspect = hire.suspect
                seat.away_after = time.monotonic() + (0 if hire.suspect else self._patience)
        for seat in [seat for seat in self._leaving if seat.worker is None]:
            seat.clear()
            self._leaving.remove(seat)

    def _admit(self) -> None:
        self._require_fit_nodes()
        if (group := self.shape.group) is not None:
            bundles = {str(index): bundle for index, bundle in enumerate(group.bundle_specs)}
            room = nodes.room(bundles, self.shape.bundle, self.shape.strategy)
            del self._seats[room:]
            self._wanted = len(self._seats)
            self.post(notices.Admitted(self._wanted))
            return
        places = admission.admit(self.shape, self._groups, self.rest, self._refusals)
        for seat, (node, group) in zip(self._seats, places, strict=False):
            seat.home, seat.group = node, group
            seat.away_after = time.monotonic() + SLOW_HOME_SECONDS
        self.post(notices.Admitted(len(places)))

    def _meet(self, seat: Seat, hire: Hire) -> None:
        if error := hire.hello.exception():
            if deaths.raised_by_regrow(error):
                self.post(notices.Broke(error))
            elif not (seat.suspect and hire is seat.at_home):
                self.post(notices.NeverArrived(deaths.describe(error)[0]))
            seat.dismiss(hire)
            seat.retry_after = time.monotonic() + min(2**seat.failures - 1, 30)
            seat.failures += 1
            return
        place, installation = hire.hello.result()
        where = Whereabouts(*place)
        if reason := versions.refusal(where.node, where.host, installation):
            self._refusals[where.node] = reason
            seat.dismiss(hire)
            if seat.home != where.node:
                self.post(notices.Refused(reason))
            for other in self._seats:
                if other.home == where.node and not other.worker:
                    other.give_up_home()
                    self.post(notices.Refused(reason))
            return
        if where.node not in self._nodes:
            self._nodes = nodes.totals()
        if self.shape.strategy == "strict_spread" and any(
            other.worker and other.home == where.node for other in self._seats
        ):
            seat.dismiss(hire)  # Two candidates landed on one new node.
            if seat.home == where.node:
                seat.give_up_home()
            return
        if hire is seat.away:
            seat.give_up_home()
        else:
            seat.dismiss(seat.away)
            # Where starts queue up, second candidates would only make the queue longer.
            took = time.monotonic() - hire.asked
            self._patience = min(max(HOME_SECONDS, 1.5 * took), SLOW_HOME_SECONDS)
        seat.worker, seat.at_home, seat.away = hire, None, None
        seat.home, seat.suspect, seat.failures = where.node, False, 0
        self._compare_architecture(installation["machine"])
        deaths.hush(where.pid)
        self.hired[hire.number] = hire
        memory = nodes.memory(self._nodes.get(where.node, {})) or 2**60
        self.post(notices.Arrived(hire.number, where, memory))

    def _compare_architecture(self, machine: str) -> None:
        if len(self._architectures) == 1 and machine not in self._architectures:
            both = " and ".join(sorted({machine, *self._architectures}))
            message = f"The workers' CPUs differ ({both}), so a fault may change the model's bytes."
            self.post(notices.Warned(message))
        self._architectures.add(machine)

    def _require_fit_nodes(self) -> None:
        """End a run that the refused nodes keep from beginning. One that has begun can wait."""
        shape = self.shape
        needed = shape.workers.minimum or shape.workers.count
        self._has_begun |= len(self.hired) >= needed
        if self._has_begun or not self._refusals:
            return
        if shape.group is None:
            fit = {node: has for node, has in nodes.totals().items() if node not in self._refusals}
        else:
            homes = placement_group_table(shape.group)["bundles_to_node_id"]
            bundles = enumerate(shape.group.bundle_specs)
            fit = {str(n): each for n, each in bundles if homes.get(n) not in self._refusals}
        if (room := nodes.room(fit, shape.bundle, shape.strategy) if fit else 0) < needed:
            raise ClusterError(
                f"{' '.join(list(self._refusals.values())[:3])} That leaves room for "
                f"{count(room, 'worker')} with {shape}, and the run needs {needed}. "
                f"{versions.REMEDY}"
            )

    def _vacate_lost_nodes(self) -> None:
        draining = nodes.draining()
        if any(seat.home and not seat.worker for seat in self._seats):
            self._nodes = nodes.totals()
        for index, seat in enumerate(self._seats):
            if seat.worker and seat.home in draining:
                self.post(notices.Leaving(seat.worker.number))
                self._leaving.append(seat)
                self._seats[index] = Seat()
            elif not seat.worker and (seat.home in draining or seat.home not in self._nodes):
                seat.give_up_home()

    def _fill(self) -> None:
        if self.shape.strategy == "strict_pack" and not any(seat.home for seat in self._seats):
            self._admit()
        vacant = [seat for seat in self._seats if seat.worker is None]
        vacant.sort(key=lambda seat: not (seat.home or seat.away))
        needed = max(0, self._wanted - (len(self._seats) - len(vacant)))
        for seat in vacant[:needed]:
            self._search(seat, elsewhere=True)
        # Seats beyond the count take idle room, but must not make the autoscaler add any.
        optional = vacant[needed:]
        room = self._idle_room() if optional and not needed else 0
        for seat in optional:
            self._search(seat, elsewhere=not seat.away and (room := room - 1) >= 0)

    def _idle_room(self) -> int:
        idle = nodes.idle(self._refusals)
        if self.shape.strategy == "strict_spread":
            taken = {seat.home for seat in self._seats}
            idle = {node: free for node, free in idle.items() if node not in taken}
        starting = sum(len(seat.candidates()) for seat in self._seats)
        return nodes.room(idle, self.shape.bundle, self.shape.strategy) - starting

    def _search(self, seat: Seat, *, elsewhere: bool) -> None:
        now = time.monotonic()
        if now < seat.retry_after or self.closed.is_set():
            return
        if self.shape.group is not None:
            seat.away = seat.away or self._hire(Place(self.shape.group, avoid=self._refusals))
            return
        if self.shape.strategy == "strict_pack":
            seat.home = next((other.home for other in self._seats if other.home), None)
        elif elsewhere and not seat.away and (not seat.home or now >= seat.away_after):
            seat.away = self._hire(Place(avoid=self._nodes_to_avoid(seat)))
        if seat.home and not seat.at_home:
            seat.at_home = self._hire(Place(seat.group, seat.home))

    def _nodes_to_avoid(self, seat: Seat) -> set[str]:
        apart = self.shape.strategy == "strict_spread"
        return set(self._refusals) | {
            other.home
            for other in self._seats
            if other.home and (apart or other.suspect or other is seat)
        }

    def _hire(self, place: Place) -> Hire:
        hire = Hire(next(self._numbers), self.shape, place, self.make_resident)
        hire.hello.add_done_callback(lambda _: self.wake.set())
        return hire
