"""Where a run's driver is: in this process, or over Ray Client on the cluster's head."""

from __future__ import annotations

from functools import partial
from typing import Any

from regrow import remote
from regrow.boosting.driver.request import FitRequest, LoadRequest
from regrow.journal import Listener
from regrow.reservation import head_driver, lasting_drivers, release_kept
from regrow.training.fit import Fit
from regrow.training.run import Run


def fit_once(load: LoadRequest, request: FitRequest, listener: Listener) -> Any:
    """Load, fit and let go."""
    if not remote.is_client():
        return Fit(Run(load), request, listener).result()
    with head_driver(load.recovery.wait_seconds) as driver:
        return driver.call(partial(fit_once, load, request), listener)


class LocalRun:
    """Loaded data whose driver is this process."""

    def __init__(self, load: LoadRequest, listener: Listener) -> None:
        self._run = Run(load)
        self._run.hold(listener)

    def fit(self, request: FitRequest, listener: Listener) -> Any:
        return Fit(self._run, request, listener).result()

    def close(self) -> None:
        self._run.close()


class RemoteRun:
    """Loaded data whose driver is on the head node, where a `LocalRun` does the work."""

    def __init__(self, load: LoadRequest, listener: Listener) -> None:
        release_kept()
        self._driver = remote.HeadDriver(load.recovery.wait_seconds)
        try:
            self._driver.call(partial(_load_on_head, load), listener)
        except BaseException:
            self._driver.close()
            raise
        lasting_drivers.add(self._driver)

    def fit(self, request: FitRequest, listener: Listener) -> Any:
        return self._driver.call(partial(_fit_on_head, request), listener)

    def close(self) -> None:
        lasting_drivers.discard(self._driver)
        self._driver.close(_close_on_head)


_on_head: list[LocalRun] = []
"""In a driver on the head node, the one run that it holds."""


def _load_on_head(load: LoadRequest, listener: Listener) -> None:
    _on_head.append(LocalRun(load, listener))


def _fit_on_head(request: FitRequest, listener: Listener) -> Any:
    return _on_head[0].fit(request, listener)


def _close_on_head() -> None:
    _on_head.pop().close()
