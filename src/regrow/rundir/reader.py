"""The run directory as anyone else sees it, during the run or after."""

from __future__ import annotations

import os
from collections.abc import Callable

from regrow.errors import RunDirError
from regrow.journal import EventDict
from regrow.rundir import checkpoints, claims, manifest
from regrow.rundir.checkpoints import Checkpoint
from regrow.rundir.journal import JournalReader
from regrow.rundir.store import Store

_RUN_FILES = {manifest.FILE, checkpoints.FOLDER}


class RunReader:
    """Reads a run directory and never writes to it."""

    def __init__(self, location: str | os.PathLike[str]) -> None:
        self._store = Store(location)
        self.name = self._store.name
        with self._store.failures("read"):
            # Checkpoints are worth reading even if the manifest is empty.
            if not manifest.read(self._store) and not _RUN_FILES.issubset(self._store.names()):
                raise RunDirError(f"{self.name} holds no run. Check the path or URL.")
        self._journal = JournalReader(self._store)
        self._watcher = claims.ClaimWatcher(self._store)

    def new_events(self) -> list[EventDict]:
        """The journal's events since the last call. The first call returns them all."""
        with self._store.failures("read"):
            return self._journal.read()

    def latest(self, warn: Callable[[str], None]) -> Checkpoint | None:
        """The newest good checkpoint."""
        with self._store.failures("read"):
            return checkpoints.read_latest(self._store, warn)

    def driver(self) -> str | None:
        """Names the live driver, if there is one. The first call may watch for some seconds."""
        with self._store.failures("read"):
            return self._watcher.status().driver
