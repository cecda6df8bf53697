"""The margin cache: a matrix that carries the model so far as its base margin.

A new booster would have to predict every earlier tree again. Instead each generation's booster
starts with no trees, on top of these margins, which give the same sums to the last bit.
"""

from __future__ import annotations

from collections import deque
from typing import NamedTuple

import numpy as np
from xgboost import Booster, DMatrix

from regrow.boosting.snapshot import Snapshot
from regrow.xgb.forest import Forest
from regrow.xgb.matrix import pin_base_margin

SNAPSHOT_EVERY = 4
"""Rounds between snapshots. A survivor predicts fewer than twice as many trees again."""


class MarginSnapshot(NamedTuple):
    """A matrix's margins after a round."""

    round: int
    generation: int | None
    """The generation that grew the round, unless the driver has kept that round already."""
    margins: np.ndarray

    def holds_for(self, state: Snapshot) -> bool:
        """A round that was lost in a fault may have been grown differently since."""
        if self.round > state.round:
            return False
        return self.generation in (None, state.results[self.round - 1].generation)


class MarginCache:
    """A matrix, with its margins at some recent rounds."""

    def __init__(self, matrix: DMatrix, round_: int) -> None:
        self.matrix = matrix
        self._round = round_
        # Two are kept, since the newer may not be trusted elsewhere yet.
        self._saved: deque[MarginSnapshot] = deque(maxlen=2)
        pin_base_margin(matrix, matrix.get_base_margin())

    def save(self, booster: Booster, round_: int, generation: int) -> None:
        """Copy the margins out of the booster's cache."""
        if self.matrix.num_row():
            self._saved.append(MarginSnapshot(round_, generation, self._predict(booster)))

    def export(self) -> MarginSnapshot:
        """The newest margins, for another copy of the same rows."""
        if snapshots := self._saved.copy():
            return snapshots[-1]
        margins = DMatrix.get_base_margin(self.matrix)
        return MarginSnapshot(self._round, None, margins.reshape(self.matrix.num_row() or 1, -1))

    def adopt(self, snapshot: MarginSnapshot, state: Snapshot) -> None:
        """Come near `state` without predicting. A snapshot from beyond it is kept for later."""
        if snapshot.round > self._round:
            self._apply_saved(state)
            owned = snapshot.margins.copy()  # Frees Ray's store.
            self._saved.append(snapshot._replace(margins=owned))
            self._apply_saved(state)

    def catch_up(self, state: Snapshot, threads: int) -> None:
        if state.round <= self._round or not self.matrix.num_row():
            return
        self._apply_saved(state)
        if state.round > self._round:
            assert state.header is not None
            rounds = tuple(each.trees for each in state.results[self._round :])
            booster = Booster({"nthread": threads}, model_file=Forest(state.header, rounds).build())
            self._move(state.round, self._predict(booster))
        self._saved.clear()

    def _apply_saved(self, state: Snapshot) -> None:
        for snapshot in reversed(self._saved.copy()):
            if snapshot.round > self._round and snapshot.holds_for(state):
                self._move(snapshot.round, snapshot.margins)

    def _move(self, round_: int, margins: np.ndarray) -> None:
        self.matrix.set_base_margin(margins)
        self._round = round_
        self._saved = deque((each for each in self._saved.copy() if each.round > round_), 2)

    def _predict(self, booster: Booster) -> np.ndarray:
        return booster.predict(self.matrix, output_margin=True, validate_features=False)
