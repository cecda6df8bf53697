"""What the caller saw of a fit, for a report where there is no run directory to read."""

from __future__ import annotations

from collections.abc import Callable

from regrow import journal as events
from regrow.rundir import Checkpoint
from regrow.rundir.redaction import storable
from regrow.training.result import CVResult, Result


class CallRecord:
    """One call's events and model, which read like a run directory."""

    name = "regrow run"

    def __init__(self) -> None:
        self._events: list[events.JournalEvent] = []
        self._checkpoint: Checkpoint | None = None
        self._done = 0

    def note(self, event: events.JournalEvent) -> None:
        if isinstance(event, events.RoundDone | events.Continuing):
            self._done = event.round + isinstance(event, events.RoundDone)
        if not isinstance(event, events.RankMessage):  # It may hold the user's data.
            self._events.append(event)

    def end(self, outcome: Result | CVResult | BaseException) -> None:
        model = getattr(outcome, "booster", None)
        if isinstance(outcome, CVResult) and outcome.boosters:
            model = outcome.boosters[0]
        if model is not None:
            history = outcome.history if isinstance(outcome, Result) else {}
            self._checkpoint = Checkpoint(self._done, bytes(model.save_raw()), {"history": history})

    def new_events(self) -> list[events.EventDict]:
        return [storable(event.as_dict()) for event in self._events]

    def latest(self, warn: Callable[[str], None]) -> Checkpoint | None:
        return self._checkpoint

    def driver(self) -> None:
        """The call has ended."""
