"""The report's numbers: learning curves, the rounds' times and the ranks' loads."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from statistics import median

from regrow import journal
from regrow.journal import JournalEvent
from regrow.report.state import Pace

Curve = dict[int, float]
"""A value for each number of rounds done."""


def curves(
    events: Sequence[JournalEvent], history: dict[str, dict[str, list[float]]], rounds: int
) -> dict[str, dict[str, Curve]]:
    """By metric and then by set. A checkpoint's `history` fills what a killed driver left out."""
    found: dict[str, dict[str, Curve]] = defaultdict(lambda: defaultdict(dict))
    for name, metrics in history.items():
        for metric, values in metrics.items():
            found[metric][name] = dict(enumerate(values[:rounds], 1))
    for event in events:
        # Rounds beyond these were lost with a driver, and have not been redone yet.
        if isinstance(event, journal.RoundDone) and event.round < rounds:
            for name, scores in event.metrics.items():
                for metric, value in scores.items():
                    found[metric][name][event.round + 1] = value
    return found


def round_seconds(events: Sequence[JournalEvent], rounds: int) -> Curve:
    pace = Pace()
    for event in events:
        pace.apply(event)
    return {
        round_ + 1: seconds / len(batch)
        for batch, seconds in pace.batches
        for round_ in batch
        if round_ < rounds
    }


def rank_loads(events: Sequence[JournalEvent]) -> dict[int, float]:
    """Each rank's CPU time as a multiple of the median rank's, slowest first.

    A rank that died reports nothing, so each is compared only where it did.
    """
    own: dict[int, float] = defaultdict(float)
    usual: dict[int, float] = defaultdict(float)
    for seconds in (event.seconds for event in events if isinstance(event, journal.RanksBusy)):
        known = {rank: cpu for rank, cpu in enumerate(seconds) if cpu is not None}
        middle = median(known.values()) if known else 0
        for rank, cpu in known.items():
            own[rank] += cpu
            usual[rank] += middle
    loads = [(rank, cpu / usual[rank]) for rank, cpu in own.items() if usual[rank]]
    return dict(sorted(loads, key=lambda load: -load[1]))
