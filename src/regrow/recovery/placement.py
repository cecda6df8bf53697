"""Which worker hosts which rank: pure functions of the workers present."""

from __future__ import annotations

import heapq
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

Holders = Mapping[int, Collection[int]]
"""For each rank, the workers that hold a copy of it."""


@dataclass(frozen=True)
class Seat:
    worker: int
    node: str
    room: int
    """The most ranks that fit in the worker's memory."""
    node_room: int
    """The most ranks that fit on its node, over all the workers there."""
    reluctant: bool = False
    """Whether it is about to leave, or has yet to show that it will stay."""


class Space:
    """The memory left on some seats, given one entry in `taken` for each copy on a worker."""

    def __init__(self, seats: Iterable[Seat], taken: Iterable[int] = ()) -> None:
        self.seats = {seat.worker: seat for seat in seats}
        self.held: Counter[int] = Counter()
        self._on_node: Counter[str] = Counter()
        for worker in taken:
            if worker in self.seats:
                self.take(worker)

    def fits(self, worker: int) -> bool:
        seat = self.seats[worker]
        return self.held[worker] < seat.room and self._on_node[seat.node] < seat.node_room

    def take(self, worker: int, copies: int = 1) -> None:
        self.held[worker] += copies
        self._on_node[self.seats[worker].node] += copies


def choose_seats(
    seats: Sequence[Seat], ranks: int, previous: Mapping[int, int], *, minimum: int, maximum: int
) -> list[Seat]:
    """The workers that should train. Reluctant ones are taken only while they are needed."""
    hosted = Counter(previous.values())
    space = Space(seats)
    chosen: list[Seat] = []
    crowded: list[Seat] = []
    for seat in sorted(seats, key=lambda s: (s.reluctant, -hosted[s.worker], s.worker)):
        if len(chosen) == maximum:
            break
        if seat.reluctant and len(chosen) >= minimum and capacity(chosen) >= ranks:
            break
        (chosen if space.fits(seat.worker) else crowded).append(seat)
        space.take(seat.worker)
    return [*chosen, *crowded][:maximum]


def capacity(seats: Iterable[Seat]) -> int:
    """How many ranks fit on the seats."""
    nodes: Counter[str] = Counter()
    for seat in seats:
        nodes[seat.node] = min(seat.node_room, nodes[seat.node] + seat.room)
    return nodes.total()


def balance(
    seats: Sequence[Seat], ranks: int, previous: Mapping[int, int], holders: Holders, empty: int = 0
) -> dict[int, int]:
    """Spread the ranks as evenly as memory allows, moving as few as possible.

    Ranks that do not fit, and the shares of `empty` workers yet to come, get no host.
    """
    staying = {seat.worker for seat in seats}
    orphans = [rank for rank in range(ranks) if previous.get(rank) not in staying]
    heirs = Counter(worker for rank in orphans for worker in holders.get(rank, ()))
    unborn = [Seat(-1 - index, f"to come {index}", ranks, ranks) for index in range(empty)]
    shares = _shares([*seats, *unborn], ranks, Counter(previous.values()), heirs)
    free = {seat.worker: shares[seat.worker] for seat in seats}
    hosts: dict[int, int] = {}

    def give(rank: int, workers: Collection[int]) -> None:
        worker = next((worker for worker in workers if free.get(worker)), None)
        if rank not in hosts and worker is not None:
            hosts[rank] = worker
            free[worker] -= 1

    # A giver keeps the ranks that nobody else holds, since those are the dearest to move.
    for rank in sorted(previous, key=lambda rank: (len(holders.get(rank, ())), rank)):
        give(rank, [previous[rank]])
    for rank in range(ranks):
        give(rank, sorted(holders.get(rank, ())))
    places = [worker for worker, count in free.items() for _ in range(count)]
    hosts.update(zip((rank for rank in range(ranks) if rank not in hosts), places, strict=False))
    return hosts


def _shares(
    seats: Sequence[Seat], ranks: int, hosted: Counter[int], heirs: Counter[int]
) -> Counter[int]:
    """Deal places out in turn. The odd ones go to those who can fill them without loading."""
    space = Space(seats)

    def turn(order: int) -> tuple[int, bool, bool, int]:
        worker = seats[order].worker
        share = space.held[worker]
        return share, share >= hosted[worker], share >= hosted[worker] + heirs[worker], order

    turns = sorted(turn(order) for order in range(len(seats)))
    while turns and ranks:
        order = heapq.heappop(turns)[-1]
        if space.fits(seats[order].worker):
            space.take(seats[order].worker)
            ranks -= 1
            heapq.heappush(turns, turn(order))
    return space.held


def nearest(
    ranks: int, holders: Holders, *preferences: Mapping[int, int]
) -> tuple[int, ...] | None:
    """The hosts closest to the preferences that need no loading, or None if a rank has no copy."""
    hosts: dict[int, int] = {}
    for preference in preferences:
        for rank, worker in preference.items():
            if worker in holders.get(rank, ()):
                hosts.setdefault(rank, worker)
    hosted = Counter(hosts.values())
    for rank in range(ranks):
        if rank not in hosts:
            if not holders.get(rank):
                return None
            hosts[rank] = min(holders[rank], key=lambda worker: (hosted[worker], worker))
            hosted[hosts[rank]] += 1
    return tuple(hosts[rank] for rank in range(ranks))


def standbys(seats: Sequence[Seat], hosts: Mapping[int, int], holders: Holders) -> dict[int, int]:
    """A second worker for each rank that has room somewhere, on another node where possible.

    One host's ranks go to different workers, so that its loss burdens no single survivor.
    """
    space = Space(seats, hosts.values())
    nodes = {seat.worker: seat.node for seat in seats}
    if len(set(nodes.values())) == 1:
        nodes = {}  # No search for another node can succeed.
    emptiest = sorted((space.held[seat.worker], seat.worker) for seat in seats)
    covering: defaultdict[int, Counter[int]] = defaultdict(Counter)
    chosen = {}

    def flaws(host: int, worker: int) -> tuple[bool, int]:
        return host in nodes and nodes[worker] == nodes[host], covering[host][worker]

    def search(host: int) -> list[int]:
        """The emptiest workers with room, up to the first that is flawless."""
        seen: list[int] = []
        while emptiest and (not seen or seen[-1] == host or any(flaws(host, seen[-1]))):
            held, worker = heapq.heappop(emptiest)
            if held < space.held[worker]:
                heapq.heappush(emptiest, (space.held[worker], worker))
            elif space.fits(worker):
                seen.append(worker)
        for worker in seen:
            heapq.heappush(emptiest, (space.held[worker], worker))
        return seen

    # Ranks that have a second copy choose first, so that others do not take its room.
    for rank in sorted(hosts, key=lambda rank: (-len(holders.get(rank, ())), rank)):
        host = hosts[rank]
        held = sorted(w for w in holders.get(rank, ()) if w in space.seats and space.fits(w))
        if options := [worker for worker in (*held, *search(host)) if worker != host]:
            chosen[rank] = worker = min(options, key=partial(flaws, host))
            space.take(worker)
            covering[host][worker] += 1
    return chosen
