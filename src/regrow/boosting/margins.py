"""A matrix that carries the model so far as its base margin.

A new booster would have to predict every earlier tree again. Instead each generation's booster
starts with no trees, on top of these margins, which give the same sums to the last bit.
"""

from __future__ import annotations

from collections import deque
from typing import NamedTuple

import numpy as np
from xgboost import Booster, DMatrix

from regrow.boosting.forest import Forest
from regrow.boosting.snapshot import Snapshot

NOTE_EVERY = 8
"""Rounds between notes. A survivor predicts fewer than twice as many trees again."""


class _Note(NamedTuple):
    round: int
    generation: int
    margins: np.ndarray


class Margined:
    def __init__(self, matrix: DMatrix, round_: int) -> None:
        self.matrix = matrix
        self._round = round_
        self._notes: deque[_Note] = deque(maxlen=2)  # The newer may not be trusted elsewhere yet.
        # An objective or a metric that asks for the base margin means the one that it gave.
        given = matrix.get_base_margin()
        matrix.get_base_margin = lambda: given  # type: ignore[method-assign]

    def note(self, booster: Booster, round_: int, generation: int) -> None:
        """Copy the margins out of the booster's cache."""
        if self.matrix.num_row():
            self._notes.append(_Note(round_, generation, self._predict(booster)))

    def catch_up(self, state: Snapshot, threads: int) -> None:
        if state.round <= self._round or not self.matrix.num_row():
            return
        for note in reversed(self._notes.copy()):
            kept = self._round < note.round <= state.round
            if kept and state.steps[note.round - 1].generation == note.generation:
                self._move(note.round, note.margins)
        self._notes.clear()
        if state.round > self._round:
            assert state.head is not None
            layers = tuple(step.layer for step in state.steps[self._round :])
            booster = Booster({"nthread": threads}, model_file=Forest(state.head, layers).build())
            self._move(state.round, self._predict(booster))

    def _move(self, round_: int, margins: np.ndarray) -> None:
        self.matrix.set_base_margin(margins)
        self._round = round_

    def _predict(self, booster: Booster) -> np.ndarray:
        return booster.predict(self.matrix, output_margin=True, validate_features=False)
