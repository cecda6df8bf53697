"""A store for the soak's data that has outages, and a record of those that a read has met."""

from __future__ import annotations

import errno
import random
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from pyarrow import fs

from regrow.rundir.store import Store

OUTAGE_SECONDS = 1.5
OUTAGE_SHARE = 0.2


class FlakyStore(fs.FileSystemHandler):  # type: ignore[misc]
    """A view of a store that resets every request during some stretches of the clock.

    A read that meets one leaves a file named after it in the folder `record`.
    """

    def __init__(self, store: fs.FileSystem, record: str) -> None:
        self._store = store
        self._record = record

    def get_type_name(self) -> str:
        return "flaky"

    def normalize_path(self, path: str) -> str:
        return str(self._store.normalize_path(path))

    def get_file_info(self, paths: Any) -> Any:
        return self._request(self._store.get_file_info, paths)

    get_file_info_selector = get_file_info

    def open_input_file(self, path: str) -> Any:
        return self._request(self._store.open_input_file, path)

    open_input_stream = open_input_file

    def _request(self, call: Callable[[Any], Any], argument: Any) -> Any:
        stretch = int(time.time() / OUTAGE_SECONDS)
        if random.Random(stretch).random() < OUTAGE_SHARE:
            with suppress(OSError):  # Another reader is writing the same file.
                Store(self._record).write(str(stretch), b"")
            raise ConnectionResetError(errno.ECONNRESET, "The soak's store has an outage")
        return call(argument)

    def _refuse(self, *_: Any, **__: Any) -> None:
        raise PermissionError("The soak's store is only read.")

    create_dir = delete_dir = delete_dir_contents = delete_root_dir_contents = _refuse
    delete_file = move = copy_file = open_output_stream = open_append_stream = _refuse


def count_outages(record: str) -> int:
    """Return how many were met. Stretches that follow each other are one."""
    stretches = {int(name) for name in Store(record).names() if name.isdigit()}
    return sum(stretch - 1 not in stretches for stretch in stretches)
