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

NOTE_EVERY = 4
"""Rounds between notes. A survivor predicts fewer than twice as many trees again."""


class Note(NamedTuple):
    round: int
    generation: int | None
    """The generation that grew the round, unless the driver has kept that round already."""
    margins: np.ndarray

    def holds_for(self, state: Snapshot) -> bool:
        """A round that was lost in a fault may have been grown differently since."""
        if self.round > state.round:
            return False
        return self.generation in (None, state.steps[self.round - 1].generation)


class Margined:
    def __init__(self, matrix: DMatrix, round_: int) -> None:
        self.matrix = matrix
        self._round = round_
        self._notes: deque[Note] = deque(maxlen=2)  # The newer may not be trusted elsewhere yet.
        # An objective or a metric that asks for the base margin means the one that it gave.
        given = matrix.get_base_margin()
        matrix.get_base_margin = lambda: given  # type: ignore[method-assign]

    def note(self, booster: Booster, round_: int, generation: int) -> None:
        """Copy the margins out of the booster's cache."""
        if self.matrix.num_row():
            self._notes.append(Note(round_, generation, self._predict(booster)))

    def lend(self) -> Note:
        """The newest margins, for another copy of the same rows."""
        if notes := self._notes.copy():
            return notes[-1]
        margins = DMatrix.get_base_margin(self.matrix)
        return Note(self._round, None, margins.reshape(self.matrix.num_row() or 1, -1))

    def borrow(self, note: Note, state: Snapshot) -> None:
        """Come near `state` without predicting. A note from beyond it waits for a later one."""
        if note.round > self._round:
            self._use_notes(state)
            self._notes.append(note._replace(margins=note.margins.copy()))  # Frees Ray's store.
            self._use_notes(state)

    def catch_up(self, state: Snapshot, threads: int) -> None:
        if state.round <= self._round or not self.matrix.num_row():
            return
        self._use_notes(state)
        if state.round > self._round:
            assert state.head is not None
            layers = tuple(step.layer for step in state.steps[self._round :])
            booster = Booster({"nthread": threads}, model_file=Forest(state.head, layers).build())
            self._move(state.round, self._predict(booster))
        self._notes.clear()

    def _use_notes(self, state: Snapshot) -> None:
        for note in reversed(self._notes.copy()):
            if note.round > self._round and note.holds_for(state):
                self._move(note.round, note.margins)

    def _move(self, round_: int, margins: np.ndarray) -> None:
        self.matrix.set_base_margin(margins)
        self._round = round_
        self._notes = deque((note for note in self._notes.copy() if note.round > round_), 2)

    def _predict(self, booster: Booster) -> np.ndarray:
        return booster.predict(self.matrix, output_margin=True, validate_features=False)
