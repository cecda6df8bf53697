"""A path or URL that regrow writes to, and how to speak of it without its credentials."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pyarrow
from pyarrow import fs

from regrow.errors import RegrowError
from regrow.rundir.redaction import redact, redact_location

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
