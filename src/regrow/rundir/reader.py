"""The run directory as anyone else sees it, during the run or after."""

from __future__ import annotations

import os
from collections.abc import Callable

from regrow.errors import RunDirError
from regrow.journal import EventDict
from regrow.phrases import count
from regrow.rundir import checkpoints, claims, manifest
from regrow.rundir.checkpoints import Checkpoint
from regrow.rundir.journal import JournalReader
from regrow.rundir.store import Store

FIT_PREFIX = "fit-"
"""Begins the name of each run directory inside an estimator's `run_dir`."""
_RUN_FILES = {manifest.FILE, checkpoints.FOLDER}


class RunReader:
    """Reads a run directory and never writes to it. It waits out the store's outages."""

    def __init__(self, location: str | os.PathLike[str]) -> None:
        self._store = Store(location)
        self.name = self._store.name
        # Checkpoints are worth reading even if the manifest is empty.
        if not self._store.retry(
            "read", lambda: manifest.read(self._store) or _RUN_FILES.issubset(self._store.names())
        ):
            names = self._store.retry("read", self._store.names)
            advice = "Check the path or URL."
            if fits := [name for name in names if name.startswith(FIT_PREFIX)]:
                advice = (
                    f"It holds {count(len(fits), 'fit')} of estimators, each in a folder such as "
                    f"{fits[0]}. An estimator's `run_dir_` is its own."
                )
            raise RunDirError(f"{self.name} holds no run. {advice}")
        self._journal = JournalReader(self._store)
        self._watcher = claims.ClaimWatcher(self._store)

    def new_events(self) -> list[EventDict]:
        """The journal's events since the last call. The first call returns them all."""
        return self._store.retry("read", self._journal.read)

    def latest(self, warn: Callable[[str], None]) -> Checkpoint | None:
        """The newest good checkpoint."""
        return self._store.retry("read", lambda: checkpoints.read_latest(self._store, warn))

    def driver(self) -> str | None:
        """Names the live driver, if there is one. The first call may watch for some seconds."""
        return self._store.retry("read", self._watcher.status).driver
