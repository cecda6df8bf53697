"""Which workers hold, or are loading, which ranks."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from regrow.recovery.commands import Drop, Load
from regrow.recovery.events import Loaded
from regrow.recovery.job import Run


@dataclass
class Copy:
    asked: float
    background: bool
    loaded: bool = False
    round: int = 0
    """The round that it was last brought up to."""
    ticket: int | None = None
    """Names the `Load` under way, so that the answer to one since dropped is not mistaken."""


class Copies:
    def __init__(self, run: Run) -> None:
        self._run = run
        self._copies: defaultdict[int, dict[int, Copy]] = defaultdict(dict)

    def on(self, worker: int) -> Mapping[int, Copy]:
        return self._copies.get(worker, {})

    def holders(self, *, loaded: bool) -> defaultdict[int, set[int]]:
        """The workers of each rank. Unless `loaded`, those still loading it count too."""
        holders = defaultdict(set)
        for worker, copies in self._copies.items():
            for rank, copy in copies.items():
                if copy.loaded or not loaded:
                    holders[rank].add(worker)
        return holders

    def is_working(self, worker: int) -> bool:
        return any(copy.ticket is not None for copy in self.on(worker).values())

    def is_reading(self, worker: int) -> bool:
        return not all(copy.loaded for copy in self.on(worker).values())

    def load(self, worker: int, rank: int, round_: int, *, background: bool) -> None:
        if not self.is_working(worker):
            self._run.roster[worker].progressed = self._run.now
        if rank not in self._copies[worker]:
            self._copies[worker][rank] = Copy(self._run.now, background)
            self._run.note("loading", worker=worker, rank=rank, background=background)
        copy = self._copies[worker][rank]
        copy.round, copy.ticket = round_, next(self._run.tickets)
        self._run.commands.append(Load(worker, rank, copy.ticket, background))

    def arrive(self, event: Loaded) -> bool:
        """Returns whether there is now a loaded copy where there was none."""
        copy = self.on(event.worker).get(event.rank)
        if copy is None or copy.ticket != event.ticket:
            return False
        copy.ticket = None
        if copy.loaded:
            return False
        copy.loaded = True
        self._run.note(
            "loaded",
            worker=event.worker,
            rank=event.rank,
            seconds=self._run.now - copy.asked,
            background=copy.background,
        )
        return True

    def drop(self, worker: int, rank: int) -> None:
        del self._copies[worker][rank]
        self._run.commands.append(Drop(worker, rank))

    def keep_only(self, wanted: Collection[tuple[int, int]]) -> None:
        """Drop every copy but the wanted pairs of rank and worker."""
        for worker, copies in self._copies.items():
            for rank in [rank for rank in copies if (rank, worker) not in wanted]:
                self.drop(worker, rank)

    def forget(self, worker: int) -> Mapping[int, Copy]:
        return self._copies.pop(worker, {})
