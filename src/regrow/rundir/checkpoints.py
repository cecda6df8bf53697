"""Checkpoint files: a plain model, and a record that commits it.

The record is written last. It holds the model's checksum, and its own is in its name.
"""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from regrow.rundir.store import Store

FOLDER = "checkpoints"
KEEP = 3

_NAME = re.compile(r"(\d+)-(\d+)\.(?:ubj|([0-9a-f]{16})\.json)")


@dataclass(frozen=True)
class Checkpoint:
    """The rounds done, the model as a UBJ file, and all else that a resume needs, in JSON types."""

    round: int
    model: bytes
    state: dict[str, Any]


class CheckpointId(NamedTuple):
    """A checkpoint's place in the order. A later driver's always come after an earlier one's."""

    claim: int
    serial: int

    @property
    def stem(self) -> str:
        return f"{FOLDER}/{self.claim:06}-{self.serial:06}"


class _File(NamedTuple):
    """A checkpoint's model or record, as it was listed."""

    slot: CheckpointId
    name: str
    checksum: str  # Empty for a model.


def write(store: Store, slot: CheckpointId, checkpoint: Checkpoint) -> None:
    record = json.dumps(
        {
            "round": checkpoint.round,
            "model_sha256": _sha256(checkpoint.model),
            "state": checkpoint.state,
        }
    ).encode()
    store.write(f"{slot.stem}.ubj", checkpoint.model)
    store.write(f"{slot.stem}.{_sha256(record)[:16]}.json", record)


def prune(store: Store, newest: CheckpointId) -> None:
    """Delete what is older than the last few up to `newest`, and models that nothing commits."""
    files = [file for file in _list(store) if file.slot <= newest]
    kept = sorted({file.slot for file in files if file.checksum})[-KEEP:]
    # Records go first, so that a kill in between leaves no record without its model.
    for file in sorted(files, key=lambda file: not file.checksum):
        if file.slot not in kept:
            store.delete(file.name)


def read_latest(store: Store, warn: Callable[[str], None]) -> Checkpoint | None:
    """The newest good checkpoint. A failing store raises: that is no reason to lose rounds."""
    tried: set[_File] = set()
    # Listed anew each time, because a live driver prunes while we read.
    while records := {file for file in _list(store) if file.checksum} - tried:
        newest = max(records)
        tried.add(newest)
        if checkpoint := _read(store, newest):
            return checkpoint
        if newest in _list(store):
            warn(f"Skipped the checkpoint {store.name}/{newest.slot.stem}: it is torn or corrupt.")
    return None


def _read(store: Store, file: _File) -> Checkpoint | None:
    raw = store.read(file.name)
    if raw is None or not _sha256(raw).startswith(file.checksum):
        return None
    record = json.loads(raw)
    model = store.read(f"{file.slot.stem}.ubj")
    if model is None or _sha256(model) != record["model_sha256"]:
        return None
    return Checkpoint(record["round"], model, record["state"])


def _list(store: Store) -> list[_File]:
    return [
        _File(CheckpointId(int(match[1]), int(match[2])), f"{FOLDER}/{match[0]}", match[3] or "")
        for match in filter(None, map(_NAME.fullmatch, store.names(FOLDER)))
    ]


def _sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
