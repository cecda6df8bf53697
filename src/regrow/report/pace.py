"""How long rounds take, going by the times of their events."""

from __future__ import annotations

from collections import deque
from dataclasses import dataclass

from regrow import journal
from regrow.journal import JournalEvent

_SAME_BATCH_SECONDS = 0.005


@dataclass
class RoundSpan:
    """Rounds that the driver heard of together. Only the time of them all is known."""

    rounds: range
    seconds: float


class Pace:
    """Remembers the last `most` batches. Stalls are left out."""

    def __init__(self, most: int | None = None) -> None:
        self.batches: deque[RoundSpan] = deque(maxlen=most)
        self._since = 0.0
        self._open = False

    def apply(self, event: JournalEvent) -> None:
        if isinstance(event, journal.RoundDone):
            self._add(event.round, event.time - self._since)
        if isinstance(event, journal.RoundDone | journal.GenerationFormed):
            self._since, self._open = event.time, isinstance(event, journal.RoundDone)

    @property
    def seconds_a_round(self) -> float | None:
        rounds = sum(len(batch.rounds) for batch in self.batches)
        return sum(batch.seconds for batch in self.batches) / rounds if rounds else None

    def _add(self, round_: int, seconds: float) -> None:
        first = round_
        if self._open and seconds < _SAME_BATCH_SECONDS:
            last = self.batches.pop()
            first, seconds = last.rounds.start, last.seconds + seconds
        self.batches.append(RoundSpan(range(first, round_ + 1), seconds))
