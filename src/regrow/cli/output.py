"""What a command puts out: its messages, and its file."""

from __future__ import annotations

import os
import sys
from contextlib import AbstractContextManager
from pathlib import Path

from pyarrow import fs

from regrow.errors import ConfigError
from regrow.report import words
from regrow.rundir import redact
from regrow.rundir.store import Location


def echo(message: str) -> None:
    print(words.printable(redact(message)), file=sys.stderr)


class Output(Location):
    """A path or URL. It is checked when made, so that a slip does not cost hours of training."""

    def __init__(self, location: str) -> None:
        super().__init__(location)
        with self._failures():
            self._files, self._path = self.resolve()
            self._check()

    @property
    def suffix(self) -> str:
        return Path(self._path).suffix.lower()

    def write(self, data: bytes) -> None:
        with self._failures(), self._files.open_output_stream(self._path, compression=None) as file:
            file.write(data)

    def _check(self) -> None:
        if self._files.get_file_info(self._path).type == fs.FileType.Directory:
            raise OSError("it is a folder")
        if self._files.type_name == "local":
            path = Path(self._path)
            if not path.parent.is_dir():
                raise OSError(f"there is no folder {path.parent}")
            if not os.access(path if path.exists() else path.parent, os.W_OK):
                raise OSError("permission denied")

    def _failures(self) -> AbstractContextManager[None]:
        return self.errors_as(ConfigError, f"Cannot write {self.name}", "Choose another --output.")
