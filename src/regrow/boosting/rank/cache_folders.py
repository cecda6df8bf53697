"""Folders for XGBoost's external memory that go with their worker, however it ends."""

from __future__ import annotations

import functools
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
    """A run's folders for external memory, one for each matrix."""

    base: str | None
    """A folder on each worker's machine. Left out, its temporary folder."""
    prefix: str = field(default_factory=lambda: f"regrow-{uuid.uuid4().hex[:12]}-")

    def folder(self) -> str:
        """On a worker: a new folder for one matrix."""
        try:
            return tempfile.mkdtemp(dir=_watched(self.base, self.prefix))
        except OSError as error:
            raise ConfigError(f"A worker cannot use external_memory's folder: {error}.") from None

    def sweep(self) -> None:
        """On the driver: remove this machine's folders without waiting for their janitors."""
        for folder in Path(self.base or tempfile.gettempdir()).glob(f"{self.prefix}*"):
            shutil.rmtree(folder, ignore_errors=True)


@functools.cache
def _watched(base: str | None, prefix: str) -> str:
    if base:
        os.makedirs(base, exist_ok=True)
    folder = tempfile.mkdtemp(prefix=prefix, dir=base)
    reading, _never_closed = os.pipe()
    quiet = subprocess.DEVNULL
    command = ["sh", "-c", _JANITOR, folder]
    subprocess.run(
        command, stdin=reading, stdout=quiet, stderr=quiet, start_new_session=True, check=True
    )
    os.close(reading)
    return folder
