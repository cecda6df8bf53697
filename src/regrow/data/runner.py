"""Where the passes over an input run."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Protocol, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


class Runner(Protocol):
    """Something that maps a function over items: local threads, or a run's workers."""

    @property
    def workers(self) -> int: ...

    def map(self, fn: Callable[[Item], Result], items: Sequence[Item], /) -> list[Result]:
        """Return `fn(item)` for each item, in order. All three must be picklable."""


@dataclass(frozen=True)
class LocalRunner:
    """Runs on threads of this process."""

    workers: int = 1

    def map(self, fn: Callable[[Item], Result], items: Sequence[Item], /) -> list[Result]:
        if self.workers == 1 or len(items) <= 1:
            return [fn(item) for item in items]
        with ThreadPoolExecutor(self.workers, thread_name_prefix="regrow-data") as pool:
            return list(pool.map(fn, items))
