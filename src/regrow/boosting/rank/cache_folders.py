"""Folders for XGBoost's external memory that go with their matrix, or with a killed worker."""

from __future__ import annotations

import os
import shutil
import subprocess
import tempfile
import uuid
from dataclasses import dataclass, field
from pathlib import Path

from regrow.errors import ConfigError

# Waits until the pipe from the worker closes. It runs in the background of a shell that exits at
# once, so it is nobody's child when Ray ends the worker's children.
_JANITOR = 'exec 3<&0; (read _ <&3; rm -rf -- "$0") &'


@dataclass(frozen=True)
class CacheFolders:
    """Where a run's matrices make their folders."""

    base: str | None
    """A folder on each worker's machine. Left out, its temporary folder."""
    prefix: str = field(default_factory=lambda: f"regrow-{uuid.uuid4().hex[:12]}-")

    def sweep(self) -> None:
        """On the driver, once the workers have ended: do not wait for this machine's janitors."""
        for folder in Path(self.base or tempfile.gettempdir()).glob(f"{self.prefix}*"):
            shutil.rmtree(folder, ignore_errors=True)


class CacheFolder:
    """One matrix's folder. It goes when it is closed, or else when this process ends."""

    def __init__(self, folders: CacheFolders) -> None:
        try:
            if folders.base:
                os.makedirs(folders.base, exist_ok=True)
            self.path = Path(tempfile.mkdtemp(prefix=folders.prefix, dir=folders.base))
        except OSError as error:
            raise ConfigError(f"A worker cannot use external_memory's folder: {error}.") from None
        reading, self._pipe = os.pipe()
        quiet = subprocess.DEVNULL
        command = ["sh", "-c", _JANITOR, str(self.path)]
        subprocess.run(
            command, stdin=reading, stdout=quiet, stderr=quiet, start_new_session=True, check=True
        )
        os.close(reading)

    def close(self) -> None:
        shutil.rmtree(self.path, ignore_errors=True)
        os.close(self._pipe)
