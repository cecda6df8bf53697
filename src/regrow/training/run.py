"""A run: workers, and the inputs on them. `train` makes one for one fit, and `load` for many."""

from __future__ import annotations

import os
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from typing import Any

from xgboost import Booster

from regrow.boosting.devices import device_of
from regrow.boosting.driver.footprint import FitShape
from regrow.boosting.driver.preparation import OpenedInputs, ScannedInputs
from regrow.boosting.driver.request import FitRequest, LoadRequest
from regrow.boosting.rank.cache_folders import CacheFolders
from regrow.boosting.rank.program import Boosting
from regrow.boosting.snapshot import Snapshot
from regrow.chaos import Fault
from regrow.cluster.termination import exit_on_sigterm
from regrow.data import check_choices
from regrow.errors import ConfigError
from regrow.journal import Listener
from regrow.reservation import Needs, Reservation, release_kept, reserve
from regrow.runtime.driver.group import WorkerGroup
from regrow.runtime.driver.journal import Journal
from regrow.runtime.scheduler.roster import default_ranks

CLOSED = "This loaded data has been closed. Call regrow.load again."


class Run:
    """Each step of the load happens once: in `hold`, or else when the only fit asks for it."""

    opened: OpenedInputs
    workers: Reservation

    def __init__(self, request: LoadRequest) -> None:
        self.request = request
        self.held: ScannedInputs | None = None
        """The inputs, if their matrices stay on the workers from one fit to the next."""
        self._is_lasting = False
        self.name = uuid.uuid4().hex[:8]
        self._stack = ExitStack()
        folder = request.external_memory
        self._cache_folders = None
        if folder:
            self._cache_folders = CacheFolders(None if folder is True else os.path.abspath(folder))

    @property
    def ranks(self) -> int:
        workers = self.workers.spec.workers
        return workers.ranks or default_ranks(workers)

    @exit_on_sigterm()
    def hold(self, listener: Listener) -> None:
        """Load the matrices now, and keep them until `close`."""
        request, journal = self.request, Journal([listener])
        with ExitStack() as failed, journal.waiting_out_outages(request.recovery.wait_seconds):
            failed.callback(self.close)
            release_kept()
            self.opened = OpenedInputs(request, {})
            check_choices(self.opened.all[0])
            self._take(closing(Reservation(self._needs, lasting=True)))
            for warning in self.opened.warnings:
                journal.warn(warning)
            with self.workers.turns.take(), self.serving(journal, self.ranks) as group:
                data = self.scan(group, self.ranks, request.max_bin, None)
                need = data.footprint(FitShape())
                group.hold(Boosting(data.spec), Snapshot(), self.ranks, need.rank, need.base)
            self.held, self._is_lasting = data, True
            failed.pop_all()

    @contextmanager
    def fitting(self, fit: FitRequest, recorded_tables: Mapping[str, Any]) -> Iterator[None]:
        """Give one fit the inputs and the workers. A run that holds nothing ends with it."""
        with self.workers.turns.take() if self._is_lasting else closing(self):
            if not self._is_lasting:
                self.opened = OpenedInputs(self.request, recorded_tables)
            elif not self.held:  # Another thread closed it while this one waited for its turn.
                raise ConfigError(CLOSED)
            if fit.folds:
                fit.folds.check_column(self.opened.all[0])
            if not self._is_lasting:
                if not fit.start:
                    check_choices(self.opened.all[0])
                self._take(reserve(self._needs))
            yield

    def serving(
        self, journal: Journal, ranks: int, chaos: Sequence[Fault] = ()
    ) -> AbstractContextManager[WorkerGroup]:
        share = 1 / 8 if self._cache_folders else 1 / 2  # The matrices need that disk more.
        return self.workers.serving(journal, ranks=ranks, chaos=chaos, cache_share=share)

    def scan(
        self, group: WorkerGroup, ranks: int, max_bin: int, start: Booster | None
    ) -> ScannedInputs:
        return self.held or ScannedInputs(
            self.opened,
            group,
            ranks,
            max_bin=max_bin,
            start=start,
            device=device_of(self.workers.spec.workers),
            cache_folders=self._cache_folders,
            threads=self.workers.spec.threads,
        )

    def close(self) -> None:
        self.held = None
        self._stack.close()

    def _take(self, workers: AbstractContextManager[Reservation]) -> None:
        self.workers = self._stack.enter_context(workers)
        if self._cache_folders:
            self.workers.after_close.callback(self._cache_folders.sweep)

    @property
    def _needs(self) -> Needs:
        return Needs(self.request.workers, self.request.recovery, self.request.network)
