"""For callbacks, while they run on a worker."""

from __future__ import annotations

from contextvars import ContextVar
from typing import Any

import regrow

_predicting: ContextVar[int] = ContextVar("xgboost_ray_rank")


def get_actor_rank() -> int:
    rank = _predicting.get(None)
    return _context().rank if rank is None else rank


def get_rabit_rank() -> int:
    return get_actor_rank()


def put_queue(item: Any) -> None:
    """Append to `callback_returns[rank]`, or have the driver call `item` if it is callable."""
    _context().send(item)


def _context() -> Any:
    try:
        return regrow.context()
    except regrow.RegrowError:
        raise ValueError("xgboost_ray.session works only in a callback, during training.") from None
