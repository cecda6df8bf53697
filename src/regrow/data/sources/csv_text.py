"""Turns a CSV file into UTF-8, finds its header, and cuts it between records."""

from __future__ import annotations

import codecs
import csv
import lzma
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

import pyarrow as pa

from regrow.data.sources.csv_types import are_numbers
from regrow.data.sources.files import File
from regrow.data.spec import CsvOptions
from regrow.errors import DataError
from regrow.progress import note_progress

T = TypeVar("T")

BLOCK_BYTES = 4 << 20
LONGEST_RECORD = 16 << 20
_CODECS = {"gz": "gzip", "bz2": "bz2", "zst": "zstd", "lz4": "lz4"}
COMPRESSED = (*_CODECS, "xz", "zip")
_DELIMITERS = ",;\t|"
SKIP_TITLE = (
    "If there is a title above the header, pass csv={'skip_rows': N}. "
    "For another separator, pass csv={'delimiter': ...}."
)
_SET_ENCODING = "name its encoding, as in csv={'encoding': 'cp1252'}."


@dataclass(frozen=True)
class Text:
    """A file's contents as UTF-8. Offsets count bytes of that, not of the file."""

    file: File
    encoding: str

    @property
    def seekable(self) -> bool:
        return self._suffix not in COMPRESSED and self.encoding == "utf-8"

    @property
    def _suffix(self) -> str:
        return self.file.path.rpartition(".")[2].lower()

    def fetch(self, read: Callable[[pa.NativeFile], T]) -> T:
        path = self.file.path
        try:
            return self.file.fetch(read)
        except UnicodeError:
            problem = f"{path} is not {self.encoding} text. Save it as UTF-8, or {_SET_ENCODING}"
        except (zipfile.BadZipFile, lzma.LZMAError, zlib.error, csv.Error) as error:
            problem = f"Cannot read {path}, which may be truncated or damaged: {error}"
        raise DataError(problem)

    def open(self, handle: pa.NativeFile, offset: int = 0) -> Any:
        if self.seekable:
            handle.seek(offset)
            return handle
        stream = pa.transcoding_input_stream(self._decompress(handle), self.encoding, "utf-8")
        while offset and (skipped := len(stream.read(min(offset, BLOCK_BYTES)))):
            offset -= skipped
            note_progress()
        return stream

    def _decompress(self, handle: pa.NativeFile) -> pa.NativeFile:
        if self._suffix in _CODECS:
            return pa.CompressedInputStream(handle, _CODECS[self._suffix])
        if self._suffix == "xz":
            return pa.PythonFile(lzma.open(handle), "r")
        if self._suffix == "zip":
            archive = zipfile.ZipFile(handle)
            names = [name for name in archive.namelist() if not re.search("^__MACOSX|/$", name)]
            if len(names) != 1:
                raise DataError(f"{self.file.path} holds {len(names)} files, not one. Unpack it.")
            return pa.PythonFile(archive.open(names[0]), "r")
        return handle


@dataclass(frozen=True)
class Header:
    """A CSV file's delimiter and column names."""

    text: Text
    delimiter: str
    names: tuple[str, ...]
    end: int  # the offset of the first record


def read_header(file: File, options: CsvOptions) -> Header | None:
    """None for a file with nothing in it."""
    text = Text(file, codecs.lookup(options.encoding).name.removesuffix("-sig"))
    mark = text.fetch(lambda handle: Text(file, "utf-8").open(handle).read(2))
    if mark in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE):
        text = Text(file, "utf-16")
    return text.fetch(lambda handle: _header(text, text.open(handle), options))


def _header(text: Text, stream: Any, options: CsvOptions) -> Header | None:
    path = text.file.path
    head = stream.read(1 << 16)
    while (breaks := head.count(b"\n") + head.count(b"\r")) < 2 * options.skip_rows + 8:
        if not (more := stream.read(len(head))):
            break
        head += more
        if not breaks and len(head) > LONGEST_RECORD:
            raise _too_long(path)
    if b"\0" in head:
        raise DataError(f"{path} is neither Parquet nor text. If it is UTF-16, {_SET_ENCODING}")
    start = len(head) - len(head.removeprefix(codecs.BOM_UTF8))
    lines = head[start:].splitlines(keepends=True)
    skip = options.skip_rows
    while skip < len(lines) and not lines[skip].strip(b" \t\r\n,;") and not options.names:
        skip += 1
    if skip >= len(lines):
        return None
    start += sum(map(len, lines[:skip]))
    first = lines[skip].decode()
    delimiter = options.delimiter or max(_DELIMITERS, key=re.sub('"[^"]*"', "", first).count)
    if options.names:
        return Header(text, delimiter, tuple(options.names), start)
    reader = csv.reader((line.decode() for line in lines[skip:]), delimiter=delimiter)
    names = tuple(name.strip() for name in next(reader))
    end = start + sum(map(len, lines[skip : skip + reader.line_num]))
    _check_header(path, names, delimiter, lines[skip + reader.line_num :])
    _check_not_data(path, names, options.decimal)
    return Header(text, delimiter, names, end)


def _check_header(path: str, names: tuple[str, ...], delimiter: str, below: list[bytes]) -> None:
    """A title has one cell, or else fewer or more cells than the line below it."""
    filled = [name for name in names if name]
    lines = [re.sub(b'"[^"]*"', b"", line) for line in below[:8] if line.strip()]
    if len(names) == 1:
        is_title = any(mark.encode() in line for line in lines for mark in _DELIMITERS + delimiter)
    elif lines and b'"' not in lines[0] and lines[0].count(delimiter.encode()) + 1 != len(names):
        is_title = True
    else:
        is_title = len(filled) == 1 and len(names) > 2
    if is_title or not filled:
        start = delimiter.join(filled)[:60]
        raise DataError(f"{path} starts with {start!r}, which does not fit its rows. {SKIP_TITLE}")


def _check_not_data(path: str, names: tuple[str, ...], decimal: str) -> None:
    start = ",".join(names).strip(",")
    from_pandas = start == ",".join(map(str, range(start.count(",") + 1)))
    if are_numbers(" ".join(names).split(), decimal) and not from_pandas:
        raise DataError(
            f"{path} starts with {start[:60]!r}, which looks like data and not a header. Name the "
            "columns with csv={'names': [...]}, and add 'skip_rows': 1 if that line is a header."
        )


def next_line(handle: pa.NativeFile, offset: int) -> int:
    """The offset after the next line break, or the end of the file."""
    handle.seek(offset)
    while data := handle.read(1 << 16):
        if match := re.search(rb"[\r\n]", data):
            return offset + match.end()
        offset += len(data)
    return offset


def blocks(header: Header, stream: Any, length: int) -> Iterator[bytes]:
    """The next `length` bytes in runs of whole records."""
    rest = b""
    while more := stream.read(min(BLOCK_BYTES, length)):
        length -= len(more)
        data = rest + more
        end = _last_record_end(data, header.delimiter)
        if not end and len(data) > LONGEST_RECORD:
            raise _too_long(header.text.file.path)
        if end:
            yield data[:end]
        rest = data[end:]
    if _open_quote(rest, len(rest), header.delimiter) < len(rest):
        raise DataError(
            f"{header.text.file.path} has a quote that is never closed, in the row that starts "
            f"{rest[:40].decode(errors='replace')!r}. The file may be truncated."
        )
    if rest:
        yield rest


def _last_record_end(data: bytes, delimiter: str) -> int:
    end = len(data)
    while True:
        end = max(data.rfind(b"\n", 0, end), data.rfind(b"\r", 0, end)) + 1
        if (quote := _open_quote(data, end, delimiter)) == end:
            return end
        end = quote


def _open_quote(data: bytes, end: int, delimiter: str) -> int:
    """Where the quoted field that is still open at `end` starts, or else `end`."""
    if data.find(b'"', 0, end) < 0:
        return end
    # A quote opens a field only at the field's start: 5" is plain text.
    inside = rb"[^%b\r\n]" % re.escape(delimiter.encode())
    closed = rb'(?:[^"]++|(?<=%b)"|"[^"]*+(?:""[^"]*+)*+")*+' % inside
    match = re.compile(closed).match(data, 0, end)
    return match.end() if match else 0


def _too_long(path: str) -> DataError:
    return DataError(
        f"{path} has a row longer than the limit of {LONGEST_RECORD >> 20} MiB. "
        "Look for a quote that is never closed, or use Parquet."
    )
