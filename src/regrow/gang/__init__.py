"""Runs a function on every rank inside an XGBoost communicator, through faults."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from regrow.gang.public import Gang, run

__all__ = ["Gang", "run"]


def __getattr__(name: str) -> Any:
    # Loaded on first use, because every worker imports this package as it starts.
    if name not in __all__:
        raise AttributeError(f"module 'regrow.gang' has no attribute {name!r}")
    return getattr(importlib.import_module("regrow.gang.public"), name)
