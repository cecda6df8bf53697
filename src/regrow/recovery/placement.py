"""Which worker hosts which rank: pure functions of the workers present."""

from __future__ import annotations

import heapq
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

Holders = Mapping[int, Collection[int]]
"""For each rank, the workers that hold a copy of it."""


@dataclass(frozen=True)
class Seat:
    worker: int
    node: str
    room: int
    """The most ranks that fit in its memory."""
    reluctant: bool = False
    """Whether it is about to leave, or has yet to show that it will stay."""


def choose_seats(
    seats: Sequence[Seat], ranks: int, previous: Mapping[int, int], *, minimum: int, maximum: int
) -> list[Seat]:
    """The workers that should train. Reluctant ones are taken only while they are needed."""
    hosted = Counter(previous.values())
    chosen: list[Seat] = []
    room = 0
    for seat in sorted(seats, key=lambda s: (not s.room, s.reluctant, -hosted[s.worker], s.worker)):
        if len(chosen) == maximum or (seat.reluctant and len(chosen) >= minimum and room >= ranks):
            break
        chosen.append(seat)
        room += seat.room
    return chosen


def balance(
    seats: Sequence[Seat], ranks: int, previous: Mapping[int, int], holders: Holders, empty: int = 0
) -> dict[int, int]:
    """Spread the ranks as evenly as memory allows, moving as few as possible.

    Ranks that do not fit, and the shares of `empty` workers yet to come, get no host.
    """
    free = _shares(seats, ranks, Counter(previous.values()), empty)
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


def _shares(seats: Sequence[Seat], ranks: int, hosted: Counter[int], empty: int) -> dict[int, int]:
    seats = [*seats, *(Seat(-1 - index, "", ranks) for index in range(empty))]
    shares = {seat.worker: 0 for seat in seats}
    heap = [(0, -hosted[seat.worker], order) for order, seat in enumerate(seats) if seat.room]
    heapq.heapify(heap)
    for _ in range(ranks):
        if not heap:
            break
        share, priority, order = heapq.heappop(heap)
        shares[seats[order].worker] += 1
        if share + 1 < seats[order].room:
            heapq.heappush(heap, (share + 1, priority, order))
    return {worker: share for worker, share in shares.items() if worker >= 0}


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
    nodes = {seat.worker: seat.node for seat in seats}
    hosted = Counter(hosts.values())
    held = hosted.copy()
    covering: defaultdict[int, Counter[int]] = defaultdict(Counter)
    chosen = {}
    for rank, host in sorted(hosts.items(), key=lambda item: (-len(holders[item[0]]), item[0])):
        options = [
            (
                seat.node == nodes.get(host),
                hosted[seat.worker] + covering[host][seat.worker],
                seat.worker not in holders[rank],
                held[seat.worker],
                seat.worker,
            )
            for seat in seats
            if seat.worker != host and held[seat.worker] < seat.room
        ]
        if options:
            chosen[rank] = worker = min(options)[-1]
            held[worker] += 1
            covering[host][worker] += 1
    return chosen
