"""The installed XGBoost, and how its versions differ."""

from __future__ import annotations

import functools
import warnings

import xgboost

FIRST_UNTESTED = (3, 6)
"""The cap in `pyproject.toml`. `make test-newest` shows whether it can be raised."""

NAME: str = xgboost.__version__
_NUMBER = tuple(int(part) for part in NAME.split(".")[:2])

REPEATS_SAMPLES = _NUMBER >= (3, 3)
"""Whether a new process draws the same row and column samples in a given round."""
SAVES_UNSIGNED_CATEGORIES = _NUMBER >= (3, 3)
STORES_TEXT_UNSIGNED = _NUMBER >= (3, 5)
"""Whether text categories are stored, and searched, as unsigned bytes."""
MAKES_MODEL_LATE = _NUMBER >= (3, 5)
"""Whether a booster has no model until its first update, and keeps its intercept from then on."""


@functools.cache
def warn_if_untested() -> None:
    """Warn, once in a process, if an XGBoost beyond the cap was forced on regrow."""
    if _NUMBER >= FIRST_UNTESTED:
        cap = ".".join(map(str, FIRST_UNTESTED))
        warnings.warn(
            f"This regrow has not been tested with XGBoost {NAME}, and it edits XGBoost's model "
            f"format. Upgrade regrow, or install 'xgboost<{cap}'.",
            RuntimeWarning,
            stacklevel=2,
        )
