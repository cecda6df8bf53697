"""What the driver tells a worker. The worker answers with the state machine's events."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from regrow.chaos import Action
from regrow.cluster.objects import Answer, Shared
from regrow.collective.tracker import Address
from regrow.gang.failure import Failure
from regrow.gang.program import Program, State
from regrow.recovery.events import Event


@dataclass(frozen=True)
class RunTask:
    job: int
    work: Shared[tuple[Callable[[Any], Any], Sequence[Any]]]
    index: int


@dataclass(frozen=True)
class Load:
    job: int
    program: Shared[Program]
    state: Shared[State]
    rank: int
    ticket: int
    background: bool
    loan: Answer | None
    """From the worker that runs the rank meanwhile."""


@dataclass(frozen=True)
class Drop:
    rank: int


@dataclass(frozen=True)
class Start:
    generation: int
    tracker: Address
    world_size: int
    ranks: Mapping[int, Sequence[int] | None]
    """The worker's ranks, each with the ports that it may listen on."""
    state: Shared[State]
    traps: Mapping[int, int]
    """Ranks that a chaos plan stops, each with its round."""


@dataclass(frozen=True)
class Pause:
    generation: int


@dataclass(frozen=True)
class Halt:
    generation: int
    since: int


@dataclass(frozen=True)
class Strike:
    """Suffer a rehearsed fault."""

    action: Action


@dataclass(frozen=True)
class Trapped(Event):
    """An answer that is not for the state machine: a rank waits for its `Strike`."""

    worker: int
    rank: int


@dataclass(frozen=True)
class Crashed(Event):
    """An answer that is not for the state machine: the worker raised outside any job's work."""

    failure: Failure


Order = RunTask | Load | Drop | Start | Pause | Halt | Strike
