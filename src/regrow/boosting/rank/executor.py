"""Runs XGBoost calls outside the communicator, which belongs to the rank's own thread."""

from __future__ import annotations

import contextvars
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Self, TypeVar

import xgboost

T = TypeVar("T")


class LocalExecutor:
    """A thread on which XGBoost acts as on a single machine.

    Inside a communicator, making a matrix or configuring a booster is a collective call, which
    hangs unless every rank makes it.
    """

    def __init__(self) -> None:
        # The driver has already shown XGBoost's warnings about the parameters.
        config = {"verbosity": 0, "nthread": xgboost.get_config()["nthread"]}
        self._pool = ThreadPoolExecutor(1, "regrow-local", lambda: xgboost.set_config(**config))

    def __call__(self, work: Callable[[], T]) -> T:
        return self._pool.submit(contextvars.copy_context().run, work).result()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._pool.shutdown(wait=False)


def run_locally(work: Callable[[], T]) -> T:
    with LocalExecutor() as executor:
        return executor(work)
