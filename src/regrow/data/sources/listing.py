"""Turns paths, folders, globs and URIs into files, and key=value folders into columns."""

from __future__ import annotations

import os
import re
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import partial
from itertools import takewhile
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.fs
from pyarrow.fs import FileInfo, FileSelector, FileSystem, FileType

from regrow.data.arrays import spells_integers
from regrow.data.runner import LocalRunner
from regrow.data.sources.base import ColumnRequest, SourceContents, copy_name
from regrow.data.sources.files import File, Found
from regrow.data.sources.table_formats import check_plain
from regrow.data.stores.retries import Backoff, has_passing_status, patiently
from regrow.errors import DataError

REQUEST_THREADS = LocalRunner(16)  # a store answers many small requests at once
_GLOB = re.compile(r"[*?\[]")
_NULL_FOLDER = "__HIVE_DEFAULT_PARTITION__"


@dataclass(frozen=True)
class Listing:
    """An input's files."""

    files: Sequence[File]
    outer_keys: frozenset[str]  # key=value folders that the user spelt out, the same for all files

    @property
    def keys(self) -> list[str]:
        return list(dict.fromkeys(key for file in self.files for key in file.folders))

    def columns(self, needs: ColumnRequest) -> dict[str, pa.Array]:
        """For each key of the key=value folders, every file's value."""
        return {key: _typed(key, self._text(key), needs) for key in self.keys}

    def values(self) -> list[dict[str, pa.Scalar]]:
        """Each file's key=value folders, with the types that they have unless a role needs more."""
        columns = self.columns(ColumnRequest())
        return [{key: columns[key][n] for key in file.folders} for n, file in enumerate(self.files)]

    def with_folders(self, contents: SourceContents, needs: ColumnRequest) -> SourceContents:
        """Add a column for each key of the key=value folders, unless the file has that column."""
        columns = self.columns(needs)
        copies = self._copies(contents, needs)
        schemas, constants, hidden = dict(contents.schemas), {}, set(contents.hidden)
        for number, file in enumerate(self.files):
            if file.path in constants or (schema := schemas.get(file.path)) is None:
                continue
            added = [key for key in file.folders if not schema.get_all_field_indices(key)]
            constants[file.path] = {key: columns[key][number] for key in added}
            constants[file.path] |= {copy_name(key): copy[number] for key, copy in copies.items()}
            for key in added:
                schemas[file.path] = schemas[file.path].append(pa.field(key, columns[key].type))
            hidden |= self.outer_keys.intersection(added)
        parts = [replace(part, constants=constants[part.name]) for part in contents.parts]
        fields = {key: pa.field(copy_name(key), copy.type) for key, copy in copies.items()}
        fields.update(contents.copies)
        return replace(
            contents, schemas=schemas, parts=parts, hidden=frozenset(hidden), copies=fields
        )

    def _copies(self, contents: SourceContents, needs: ColumnRequest) -> dict[str, pa.Array]:
        copies = {}
        for key in needs.kept.intersection(self.keys):
            if not any(key in schema.names for schema in contents.schemas.values()):
                text = self._text(key)
                copies[key] = text.cast(pa.int64()) if spells_integers(text) else text
        return copies

    def _text(self, key: str) -> pa.Array:
        values = [file.folders.get(key, _NULL_FOLDER) for file in self.files]
        return pa.array([None if value == _NULL_FOLDER else value for value in values], pa.string())


def _typed(key: str, text: pa.Array, needs: ColumnRequest) -> pa.Array:
    """A key such as 01 or 1.10 was written from text, and stays text unless numbers are needed."""
    for kind in () if key in needs.text else (pa.int64(), pa.float64(), pa.bool_()):
        with suppress(pa.ArrowInvalid):
            values = text.cast(kind)
            if key in needs.numbers or all(map(_spells, text.to_pylist(), values.to_pylist())):
                return values
    return text


def _spells(word: str | None, value: float | None) -> bool:
    return word is None or str(value).lower() in (word.lower(), f"{word}.0")


def list_files(
    paths: Sequence[str | os.PathLike[str]], filesystem: Any, bases: Sequence[str]
) -> Listing:
    """Paths keep their order. The files of a folder or glob come in order of name.

    A relative path starts from the first of `bases` in which it finds files.
    """
    filesystem = as_store(filesystem)
    stores: dict[str, tuple[FileSystem, str]] = {}
    choices = [
        [_locate(os.fspath(path), base, filesystem, stores) for base in bases] for path in paths
    ]
    found = REQUEST_THREADS.map(_find, choices)
    check_plain([each for each in found if each.seen], REQUEST_THREADS)
    now = time.time()
    files = [
        File(each.store, i.path, i.size, i.mtime_ns, now, _folders(os.path.dirname(i.path)))
        for each in found
        for i in each.files
    ]
    shared = set.intersection(*(set(each.path.split("/")) for each in found))
    outer = _folders("/".join(name for name in shared if not _GLOB.search(name)))
    return Listing(files, frozenset(outer))


def as_store(filesystem: Any) -> FileSystem | None:
    """The `filesystem` of a `Data` as one of Arrow's."""
    if filesystem is None or isinstance(filesystem, FileSystem):
        return filesystem
    return pyarrow.fs.PyFileSystem(pyarrow.fs.FSSpecHandler(filesystem))


def locate(path: str, filesystem: Any, base: str) -> tuple[FileSystem, str]:
    """The store that holds a path or URI, and the path within it."""
    return _locate(path, base, as_store(filesystem), {})


def _locate(
    path: str, base: str, given: FileSystem | None, stores: dict[str, tuple[FileSystem, str]]
) -> tuple[FileSystem, str]:
    path = path.removesuffix("?format=libsvm")  # as XGBoost's users write it
    scheme, is_uri, rest = path.partition("://")
    if given is not None and not isinstance(given, pyarrow.fs.LocalFileSystem):
        return given, (rest if is_uri else path).rstrip("/")
    if not is_uri or scheme == "file":
        local = unquote(rest) if is_uri else os.path.expanduser(path)
        return pyarrow.fs.LocalFileSystem(), os.path.abspath(os.path.join(base, local))
    place = re.split(r"\?\w+=", rest)[0]
    host, _, key = place.partition("/")
    # One store serves a whole bucket, and Arrow never sees a glob or a space in the key.
    root = f"{scheme}://{host}/_{rest.removeprefix(place)}"
    if root not in stores:
        stores[root] = _connect(root, f"{scheme}://{host.rpartition('@')[2]}")
    store, probe = stores[root]
    return store, (probe.removesuffix("_") + key).rstrip("/")


def _connect(uri: str, shown: str) -> tuple[FileSystem, str]:
    """Unless the URI names the region, Arrow asks the store for it, which may be in an outage."""
    backoff = Backoff(shown)
    while True:
        try:
            store, path = FileSystem.from_uri(uri)
            return store, path
        except (OSError, ImportError, ValueError, pa.ArrowException) as error:
            reason = str(error).replace(uri, shown)  # a URI may hold a password
            if not has_passing_status(error):
                raise DataError(f"Cannot open {shown}: {reason}. Try filesystem=.") from None
        backoff.wait(OSError(reason))


def _find(places: Sequence[tuple[FileSystem, str]]) -> Found:
    """The files of the first place that has any."""
    errors = []
    for path, store in {path: store for store, path in places}.items():
        try:
            return patiently(partial(_expand, store, path), path)
        except DataError as error:
            errors.append(error)
    raise DataError(" ".join(map(str, errors))) from errors[0].__cause__


def _expand(store: FileSystem, path: str) -> Found:
    info = store.get_file_info(path)
    if info.type == FileType.File:
        return Found(store, path, [info])
    names = path.split("/")
    fixed = len(names)
    if info.type == FileType.NotFound:
        fixed = next((i for i, name in enumerate(names) if _GLOB.search(name)), -1)
        if fixed < 0:
            raise DataError(f"There is no file or folder {path}.")
    folder, pattern = "/".join(names[:fixed]) or "/", names[fixed:]
    seen = {info.path: info for info in _walk(store, folder, pattern)}
    files = [
        info
        for name, info in sorted(seen.items())
        if info.type in (FileType.File, FileType.NotFound)
        and _matches(name[len(folder) :].strip("/").split("/"), pattern)
    ]
    if broken := [info.path for info in files if not info.is_file]:
        raise DataError(f"{broken[0]} is a link to nothing. Restore its target, or remove it.")
    if not files:
        raise DataError(f"There are no data files in {path}.")
    return Found(store, path, files, folder, list(seen.values()))


def _walk(store: FileSystem, folder: str, pattern: Sequence[str]) -> Iterator[FileInfo]:
    """List, a level at a time, the folders in which the pattern may match."""
    folders = [folder]
    for name in takewhile(lambda name: name != "**", pattern):
        yield from (infos := _list(store, folders, recursive=False))
        inner = [info for info in infos if info.type == FileType.Directory]
        chosen = [info.path for info in inner if _matches([info.base_name], [name])]
        # A store lists a whole tree in a request for each 1,000 files, however many its folders.
        if store.type_name != "local" and 2 * len(chosen) > len(inner) + REQUEST_THREADS.workers:
            break
        folders = chosen
    yield from _list(store, folders, recursive=True)


def _list(store: FileSystem, folders: Sequence[str], *, recursive: bool) -> list[FileInfo]:
    selectors = [FileSelector(f, allow_not_found=True, recursive=recursive) for f in folders]
    found = [i for infos in REQUEST_THREADS.map(store.get_file_info, selectors) for i in infos]
    if store.type_name == "local":
        inner = [info.path for info in found if recursive and info.type == FileType.Directory]
        found += [info for folder in (*folders, *inner) for info in _broken_links(folder)]
    return found


def _broken_links(folder: str) -> list[FileInfo]:
    """Arrow leaves them out, and their rows would be lost without a word."""
    with suppress(FileNotFoundError), os.scandir(folder) as entries:
        links = [entry.path for entry in entries if entry.is_symlink()]
        return [FileInfo(link, FileType.NotFound) for link in links if not os.path.exists(link)]
    return []


def _matches(names: Sequence[str], pattern: Sequence[str]) -> bool:
    """Whether the path, or a folder above it, fits. A hidden name fits only if it is spelt out."""
    if not pattern or not names:
        return not pattern and not any(map(_is_hidden, names))
    fits = fnmatchcase(names[0], pattern[0]) and (
        names[0] == pattern[0] or not _is_hidden(names[0])
    )
    if pattern[0] == "**":
        return _matches(names, pattern[1:]) or (fits and _matches(names[1:], pattern))
    return fits and _matches(names[1:], pattern[1:])


def _is_hidden(name: str) -> bool:
    marker = name.startswith("_") and "=" not in name
    return marker or name.startswith(".") or name.endswith((".crc", "$folder$"))


def _folders(folder: str) -> dict[str, str]:
    pairs = (name.split("=", 1) for name in folder.split("/") if "=" in name)
    return {unquote(key): unquote(value) for key, value in pairs}
