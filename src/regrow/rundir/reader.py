"""The run directory as anyone else sees it, during the run or after."""

from __future__ import annotations

import os
import time
from collections.abc import Callable
from typing import TypeVar

from regrow.errors import RunDirError
from regrow.journal import EventDict
from regrow.rundir import checkpoints, claims, manifest
from regrow.rundir.checkpoints import Checkpoint
from regrow.rundir.journal import JournalReader
from regrow.rundir.store import Store

T = TypeVar("T")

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
        self._patience = 0.0
        self._warn: Callable[[str], None] = lambda message: None

    def wait_out_outages(self, seconds: float, warn: Callable[[str], None]) -> None:
        """From now on, try a failing read again for this long."""
        self._patience, self._warn = seconds, warn

    def new_events(self) -> list[EventDict]:
        """The journal's events since the last call. The first call returns them all."""
        return self._read(self._journal.read)

    def latest(self, warn: Callable[[str], None]) -> Checkpoint | None:
        """The newest good checkpoint."""
        return self._read(lambda: checkpoints.read_latest(self._store, warn))

    def driver(self) -> str | None:
        """Names the live driver, if there is one. The first call may watch for some seconds."""
        return self._read(self._watcher.status).driver

    def _read(self, read: Callable[[], T]) -> T:
        deadline = None
        while True:
            try:
                with self._store.failures("read"):
                    return read()
            except RunDirError as error:
                if not self._patience or (deadline and time.monotonic() >= deadline):
                    raise
                if deadline is None:
                    deadline = time.monotonic() + self._patience
                    self._warn(f"{error} Trying again for {self._patience:.0f} s.")
            time.sleep(claims.BEAT_SECONDS)
