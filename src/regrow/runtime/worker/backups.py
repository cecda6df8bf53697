"""The backups that a worker keeps for other workers' ranks."""

from __future__ import annotations

import copy
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from regrow.runtime import protocol


class BackupStore:
    """The latest export of each such rank. It is fetched on a thread of its own."""

    def __init__(self) -> None:
        self._exports: dict[tuple[int, int], Any] = {}
        self._fetcher = ThreadPoolExecutor(1, "regrow-backup")

    def refresh(self, command: protocol.BackUp) -> None:
        self._fetcher.submit(self._fetch, command)

    def get(self, job: int, rank: int) -> Any:
        return self._exports.get((job, rank))

    def _fetch(self, command: protocol.BackUp) -> None:
        """A host that does not answer may just have died, so the rank's older backup stays."""
        job = command.job
        self._exports = {(job, rank): self.get(job, rank) for rank in command.ranks}
        for rank, pending in command.exports.items():
            if pending and (export := pending.get()) is not None:
                self._exports[job, rank] = copy.deepcopy(export)  # Frees Ray's store.
