"""The file that a command writes."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pyarrow import fs

from regrow.errors import ConfigError
from regrow.rundir.location import FAILURES, Location


class Output:
    """A path or URL. It is checked when made, so that a slip does not cost hours of training."""

    def __init__(self, location: str) -> None:
        self._location = Location(location)
        self.name = self._location.name
        with self._failures():
            self._files, self._path = self._location.resolve()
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

    @contextmanager
    def _failures(self) -> Iterator[None]:
        try:
            yield
        except FAILURES as error:
            cause = self._location.explain(error)
            message = f"Cannot write {self.name}: {cause}. Choose another --output."
            raise ConfigError(message) from None
