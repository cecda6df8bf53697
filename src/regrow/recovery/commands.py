"""What the state machine asks the driver to do."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Command:
    pass


@dataclass(frozen=True)
class RunTask(Command):
    worker: int
    index: int


@dataclass(frozen=True)
class Load(Command):
    """Load the rank unless it is there, and bring it up to the kept round."""

    worker: int
    rank: int
    ticket: int
    background: bool


@dataclass(frozen=True)
class Drop(Command):
    worker: int
    rank: int


@dataclass(frozen=True)
class Start(Command):
    """Open a tracker, and run rank `i` on worker `hosts[i]` from the kept round."""

    generation: int
    hosts: tuple[int, ...]


@dataclass(frozen=True)
class Pause(Command):
    """Vote to leave the generation at the next round boundary."""

    worker: int
    generation: int


@dataclass(frozen=True)
class Halt(Command):
    """Leave the generation now, and hand in any trusted rounds beyond `since`."""

    workers: tuple[int, ...]
    generation: int
    since: int


@dataclass(frozen=True)
class Keep(Command):
    """Add the delta to the driver's state, which then stands at `round`."""

    round: int
    delta: Any


@dataclass(frozen=True)
class Release(Command):
    """End the worker. The cluster is asked for another unless the run is closing."""

    worker: int
    silent: bool = False
    """Whether it went quiet, in which case its whole node may be gone."""


@dataclass(frozen=True)
class Finish(Command):
    results: dict[int, Any]
    error: Any = None


@dataclass(frozen=True)
class Note(Command):
    """Write an event to the journal."""

    kind: str
    fields: dict[str, Any]
