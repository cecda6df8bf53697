"""What regrow knows of XGBoost beyond its documentation. `tests/xgb` checks each assumption."""

import importlib
import sys


def import_without_sklearn() -> None:
    """Import XGBoost. Before 3.5 it would import scikit-learn, most of a worker's start."""
    hidden = sys.modules.setdefault("sklearn", None) is None  # type: ignore[arg-type]
    try:
        importlib.import_module("xgboost")
    finally:
        if hidden:
            del sys.modules["sklearn"]
