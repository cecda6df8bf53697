"""What regrow knows of XGBoost beyond its documentation. `tests/xgb` checks each assumption."""

import importlib
import sys
from types import FrameType


def import_without_sklearn() -> None:
    """Import XGBoost. Before 3.5 it would import scikit-learn, most of a worker's start."""
    hidden = sys.modules.setdefault("sklearn", None) is None  # type: ignore[arg-type]
    try:
        importlib.import_module("xgboost")
    finally:
        if hidden:
            del sys.modules["sklearn"]


def is_inside_xgboost(frame: FrameType) -> bool:
    """Whether a thread with this innermost frame runs XGBoost's code, in Python or native."""
    return str(frame.f_globals.get("__name__")).startswith("xgboost.")
