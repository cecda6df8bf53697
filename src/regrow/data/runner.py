"""Where the passes over an input run."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Protocol, TypeVar

from regrow.data.stores.patience import Helpers, result

Item = TypeVar("Item")
Result = TypeVar("Result")


class Runner(Protocol):
    """Something that maps a function over items: local threads, or a run's workers."""

    @property
    def workers(self) -> int: ...

    def map(self, fn: Callable[[Item], Result], items: Sequence[Item], /) -> list[Result]:
        """Return `fn(item)` for each item, in order. All three must be picklable."""

    def spread(self, fn: Callable[[Item], Result], shares: Sequence[Item], /) -> list[Result]:
        """`map` over `workers` even shares of the rows, each on the worker that will load it."""


@dataclass(frozen=True)
class LocalRunner:
    """Runs on threads of this process."""

    workers: int = 1

    def map(self, fn: Callable[[Item], Result], items: Sequence[Item], /) -> list[Result]:
        if self.workers == 1 or len(items) <= 1:
            return [fn(item) for item in items]
        with closing(Helpers(self.workers)) as helpers:
            return [result(future) for future in [helpers.submit(fn, item) for item in items]]

    def spread(self, fn: Callable[[Item], Result], shares: Sequence[Item], /) -> list[Result]:
        return self.map(fn, shares)
