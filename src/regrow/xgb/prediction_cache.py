"""Moves a matrix's base margin into a booster's prediction cache.

XGBoost 3.5 caches no prediction for a matrix with a base margin, so each round predicts all of
the booster's trees again. But a round of boosting adds to whatever was predicted last, and marks
the sum as cached. So the margins are predicted, taken off the matrix, and boosted with a tree that
adds nothing. The cache belongs to the calling thread.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from xgboost import Booster, DMatrix

MOST_MATRICES = 30
"""A booster caches 64, and then drops half of them."""
NO_MARGINS = np.empty(0, np.float32)


def margins_of(booster: Booster, matrix: DMatrix) -> np.ndarray:
    if not matrix.num_row():
        return NO_MARGINS
    return booster.predict(matrix, output_margin=True, validate_features=False)


def absorb(booster: Booster, matrix: DMatrix, outputs: int, clear: Callable[[], None]) -> None:
    """Add an idle round to a booster whose trees add nothing. It is a collective call.

    `clear` must remove the matrix's base margin.
    """
    rounds = booster.num_boosted_rounds()
    if matrix.num_row():  # A range with no trees gives the same, with no pass over the features.
        options = {"output_margin": True, "validate_features": False}
        booster.predict(matrix, iteration_range=(rounds, rounds), **options)
    clear()
    zeros = np.zeros((matrix.num_row(), outputs), np.float32)
    booster.boost(matrix, rounds, grad=zeros, hess=zeros + 1)
