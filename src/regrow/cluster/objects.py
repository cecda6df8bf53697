"""Values that the driver shares with workers through Ray's object store."""

from __future__ import annotations

from typing import Generic, TypeVar

import ray

T = TypeVar("T")


class Shared(Generic[T]):
    """Owned by the driver, so it outlives any worker. Each `get` gives a fresh copy."""

    def __init__(self, value: T) -> None:
        self._ref = ray.put(value)

    def get(self) -> T:
        value: T = ray.get(self._ref)
        return value
