"""Paths and URLs that regrow writes to, on a disk or in any store that `pyarrow.fs` knows."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

import pyarrow
from pyarrow import fs

from regrow.errors import RegrowError, RunDirError
from regrow.rundir.redaction import redact, redact_location

_PARTIAL = ".partial"
OBJECT_STORES = ("s3", "gcs", "abfs")
"""These publish a file only once it is whole, and for them a rename is a second copy."""


class Location:
    """A path or URL, with a name that holds no credentials."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._mangled = bool(re.match(r"\w{2,}:/(?!/)", text))
        self.name = redact_location(text.replace(":/", "://", self._mangled))
        self.name = self.name.replace("://", ":/", self._mangled)

    def resolve(self) -> tuple[fs.FileSystem, str]:
        """The file system, and the path within it. Call it inside `errors_as`."""
        text = self._text
        if self._mangled:
            raise OSError(
                "it looks like a URL with a slash missing. "
                "Pass URLs as strings, since pathlib.Path turns '//' into '/'"
            )
        # Arrow would take the key for the bucket, and send the rest of the secret as a path.
        if re.match(r"s3://[^/:@]*:[^@]*/.*@", text):
            raise OSError(
                "the secret key in its URL holds a '/'. "
                "Write it as %2F, or pass it in AWS_SECRET_ACCESS_KEY"
            )
        if "://" not in text:
            return fs.LocalFileSystem(), str(Path(text).expanduser().absolute())
        files, path = fs.FileSystem.from_uri(text)
        return files, path

    @contextmanager
    def errors_as(self, kind: type[RegrowError], problem: str, remedy: str) -> Iterator[None]:
        """Turn the file system's errors into one of regrow's, which shows no credentials."""
        try:
            yield
        except (OSError, pyarrow.ArrowException, ImportError) as error:
            raise kind(f"{problem}: {self.explain(error)}. {remedy}") from None

    def explain(self, error: Exception) -> str:
        """The error's text as part of a sentence."""
        text = str(error).replace(self._text, self.name)
        return redact(text).strip().rstrip(".") or type(error).__name__


class Store(Location):
    """Reads and writes whole files in one folder, by relative name. A failure is an `OSError`."""

    def __init__(self, location: str | os.PathLike[str]) -> None:
        text = os.fspath(location) if isinstance(location, str | os.PathLike) else None
        if not isinstance(text, str) or not text:
            raise RunDirError(f"The run directory must be a path or a URL, not {location!r}.")
        super().__init__(text)
        with self.failures("open"):
            self._files, root = self.resolve()
        self._root = root.rstrip("/")

    def names(self, folder: str = "") -> list[str]:
        """The names in a folder, sorted. A missing folder is empty."""
        selector = fs.FileSelector(self._path(folder).rstrip("/"), allow_not_found=True)
        return sorted(info.base_name for info in self._files.get_file_info(selector))

    def read(self, name: str) -> bytes | None:
        """The file's bytes, or None if there is no such file."""
        try:
            with self._files.open_input_stream(self._path(name), compression=None) as stream:
                return bytes(stream.read())
        except FileNotFoundError:
            return None
        except OSError:
            # An object store opens and reads in two requests, and a delete can come between.
            if self._files.get_file_info(self._path(name)).type == fs.FileType.NotFound:
                return None
            raise

    def write(self, name: str, data: bytes) -> None:
        """Create or replace a file, so that a reader sees all of it or none."""
        if self._files.type_name in OBJECT_STORES:
            self._put(self._path(name), data)
            return
        folder, _, base = self._path(name).rpartition("/")
        partial = f"{folder}/.{base}{_PARTIAL}"
        self._files.create_dir(folder)
        try:
            self._put(partial, data)
            self._files.move(partial, self._path(name))
        except OSError:
            # On a full disk the stump would hold the very space that the next try needs.
            with suppress(OSError):
                self._files.delete_file(partial)
            raise

    def delete(self, name: str) -> None:
        with suppress(FileNotFoundError):
            self._files.delete_file(self._path(name))

    def delete_all(self) -> None:
        self._files.delete_dir(self._root)

    def sweep(self, folder: str) -> None:
        """Delete the half-written files that a killed writer left in a folder."""
        for name in self.names(folder):
            if name.endswith(_PARTIAL):
                self.delete(f"{folder}/{name}")

    def failures(self, verb: str) -> AbstractContextManager[None]:
        """Turn the store's errors into a `RunDirError`."""
        problem = f"Cannot {verb} the run directory {self.name}"
        return self.errors_as(RunDirError, problem, "Check the path or URL, and the permissions.")

    def _path(self, name: str) -> str:
        return f"{self._root}/{name}"

    def _put(self, path: str, data: bytes) -> None:
        if self._files.type_name == "local":
            # Arrow never syncs, and without that a power cut can leave the renamed file empty.
            with open(path, "wb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
        else:
            with self._files.open_output_stream(path, compression=None) as stream:
                stream.write(data)
