"""Claim files, and telling from them whether a driver lives.

Hosts' clocks are never compared. A driver lives if its claim changes while we watch.
"""

from __future__ import annotations

import json
import os
import re
import socket
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from regrow.rundir.store import Store

FOLDER = "claims"
BEAT_SECONDS = 2.0
SILENCE_SECONDS = 10.0

_NAME = re.compile(r"(\d+)-\w+\.json")
_LOOKS_PER_BEAT = 8


@dataclass(frozen=True)
class ClaimStatus:
    """The newest claim's number (0 if there is none), and its driver if that lives."""

    number: int
    driver: str | None = None


class ClaimWatcher:
    """Watches the newest claim. It remembers, so only the first look has to wait."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._seen: dict[str, bytes] | None = None
        self._since = 0.0
        self._moved = False

    def look(self) -> ClaimStatus:
        """Takes up to a beat if the driver lives, and the whole silence if it died elsewhere."""
        while (sighting := self._glance()) is None:
            time.sleep(BEAT_SECONDS / _LOOKS_PER_BEAT)
        return sighting

    def _glance(self) -> ClaimStatus | None:
        asked = time.monotonic()
        number, files = self._newest()
        if files != self._seen:
            self._moved = any(
                files.get(name, raw) != raw for name, raw in (self._seen or {}).items()
            )
            self._seen, self._since = files, time.monotonic()
        holders = [claim for claim in map(_parse, files.values()) if not _is_over(claim)]
        if not holders or asked - self._since >= SILENCE_SECONDS:
            return ClaimStatus(number)
        return ClaimStatus(number, _describe(holders[0])) if self._moved else None

    def _newest(self) -> tuple[int, dict[str, bytes]]:
        numbers = list_claims(self._store)
        top = max(numbers.values(), default=0)
        files = {name: self._store.read(name) for name in numbers if numbers[name] == top}
        return top, {name: raw for name, raw in files.items() if raw is not None}


def list_claims(store: Store) -> dict[str, int]:
    """Each claim file's number, by its name in the store."""
    matches = filter(None, map(_NAME.fullmatch, store.names(FOLDER)))
    return {f"{FOLDER}/{match[0]}": int(match[1]) for match in matches}


def encode(beat: int, *, released: bool = False) -> bytes:
    """This process's claim."""
    claim = {"host": socket.gethostname(), "pid": os.getpid(), "pid_space": _pid_space()}
    return json.dumps(claim | {"beat": beat, "released": released}).encode() + b"\n"


def _parse(raw: bytes) -> dict[str, Any]:
    try:
        return dict(json.loads(raw))
    except (ValueError, TypeError):
        return {}


def _describe(claim: dict[str, Any]) -> str:
    return f"process {claim.get('pid', '?')} on {claim.get('host', 'another host')}"


def _is_over(claim: dict[str, Any]) -> bool:
    if claim.get("released"):
        return True
    here = _pid_space()
    return here is not None and claim.get("pid_space") == here and not _exists(claim["pid"])


def _pid_space() -> str | None:
    """Names the set of processes that we can see. A host name cannot: containers share them."""
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return f"{boot} {os.readlink('/proc/self/ns/pid')}"
    except OSError:
        return None


def _exists(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except OSError as error:
        return not isinstance(error, ProcessLookupError)
    return True
