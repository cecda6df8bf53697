"""One placement of ranks on workers, from forming until all have left it."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any

from regrow.recovery.ledger import Fault


class Phase(Enum):
    FORMING = auto()
    RUNNING = auto()
    HALTING = auto()


@dataclass
class Generation:
    number: int
    hosts: tuple[int, ...]
    first_round: int
    reached: int
    """The most rounds that any rank has trusted."""
    since: float
    """When the phase began or, while running, when a round was last gained."""
    awaited: set[int]
    """The workers that have yet to form, or to halt."""
    phase: Phase = Phase.FORMING
    formed: bool = False
    warned: bool = False
    move: str | None = None
    """Why a pause was asked for."""
    paused: set[int] = field(default_factory=set)

    # What is gathered while it halts, so that one cause can be named.
    deaths: list[Fault] = field(default_factory=list)
    error: Any = None
    symptom: Fault | None = None
    timed_out: bool = False
    stuck: dict[int, str] = field(default_factory=dict)
    busy: dict[int, float] = field(default_factory=dict)
    worn: list[int] = field(default_factory=list)

    def ranks_on(self, worker: int) -> tuple[int, ...]:
        return tuple(rank for rank, host in enumerate(self.hosts) if host == worker)
