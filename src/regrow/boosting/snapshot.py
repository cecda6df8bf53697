"""All that training needs in order to go on after a trusted round."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from regrow.xgb.forest import Document, Forest, Layer

Scores = dict[str, dict[str, float]]
History = dict[str, dict[str, list[float]]]
Overrides = tuple[tuple[str, str], ...]
"""The parameters that callbacks have set, in order."""


@dataclass(frozen=True)
class RoundResult:
    """One round."""

    layer: Layer
    scores: Scores
    generation: int | None = None
    """The generation that grew it, unless an earlier driver did."""


@dataclass(frozen=True)
class CallbackState:
    """What a rank's callbacks have changed and remembered, in JSON types."""

    overrides: Overrides = ()
    attributes: dict[str, str] = field(default_factory=dict)
    callbacks: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Snapshot:
    """The rounds after `first`. The driver's starts at 0; a rank sends only the latest ones."""

    first: int = 0
    steps: tuple[RoundResult, ...] = ()
    head: Document | None = None
    callback_states: tuple[CallbackState, ...] = ()
    """One for each rank, or one for all while they cannot differ."""
    stopped: bool = False
    threads: tuple[int, ...] = ()
    """What each rank really had in the latest round. XGBoost uses no more than there are cores."""

    @property
    def round(self) -> int:
        return self.first + len(self.steps)

    def then(self, payload: Snapshot) -> Snapshot:
        assert self.first == 0 <= payload.first <= self.round
        steps = self.steps + payload.steps[self.round - payload.first :]
        return Snapshot(
            0, steps, payload.head, payload.callback_states, payload.stopped, payload.threads
        )

    def callback_state(self, rank: int) -> CallbackState | None:
        return (
            self.callback_states[rank % len(self.callback_states)] if self.callback_states else None
        )

    def forest(self, start: Forest | None) -> Forest | None:
        """The whole model, beginning with the one that training continued."""
        if self.head is None:
            return start
        earlier = start.layers if start else ()
        return Forest(self.head, earlier + tuple(step.layer for step in self.steps))

    def history(self) -> History:
        return extend_history({}, (step.scores for step in self.steps))


def extend_history(history: History, rounds: Iterable[Scores]) -> History:
    for scores in rounds:
        for name, metrics in scores.items():
            for metric, value in metrics.items():
                history.setdefault(name, {}).setdefault(metric, []).append(value)
    return history
