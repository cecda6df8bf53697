"""What can happen to a run: the inputs of the state machine."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Event:
    pass


@dataclass(frozen=True)
class Tick(Event):
    """Time has passed."""


@dataclass(frozen=True)
class TasksSubmitted(Event):
    """Run `count` independent tasks, each on any worker."""

    job: int
    count: int


@dataclass(frozen=True)
class RanksSubmitted(Event):
    """Run `ranks` ranks together, from `round`."""

    job: int
    ranks: int
    round: int = 0
    rank_bytes: int = 0
    every_result: bool = False
    """Whether the job needs a result from every rank. Otherwise rank 0's ends it."""
    least_round_seconds: float = 1800
    """The least time after which a round counts as stuck, if the user set none."""


@dataclass(frozen=True)
class Cancelled(Event):
    """The caller has given up on this job, which may have ended already, or not yet begun."""

    job: int
    error: BaseException


@dataclass(frozen=True)
class Closed(Event):
    pass


@dataclass(frozen=True)
class Admitted(Event):
    """The cluster has reserved room for `count` workers, which are now starting."""

    count: int


@dataclass(frozen=True)
class StartFailed(Event):
    cause: str


@dataclass(frozen=True)
class Refused(Event):
    """A worker will not come from a node whose software differs. It is no failure."""

    reason: str


@dataclass(frozen=True)
class Joined(Event):
    worker: int
    node: str
    node_bytes: float
    host: str = ""
    pid: int = 0


@dataclass(frozen=True)
class WorkerEvent(Event):
    """Ignored unless its worker is still part of the run."""

    worker: int


@dataclass(frozen=True)
class Heard(WorkerEvent):
    progressed: bool = False
    """Whether a load or task has moved on since the last heartbeat."""


@dataclass(frozen=True)
class Lost(WorkerEvent):
    cause: str


@dataclass(frozen=True)
class Draining(WorkerEvent):
    pass


@dataclass(frozen=True)
class TaskDone(WorkerEvent):
    job: int
    index: int
    result: Any = None


@dataclass(frozen=True)
class Loaded(WorkerEvent):
    rank: int
    ticket: int


@dataclass(frozen=True)
class Failed(WorkerEvent):
    """A task or a load raised."""

    job: int
    error: Any


@dataclass(frozen=True)
class GenerationEvent(WorkerEvent):
    """Ignored unless its generation is the current one."""

    generation: int


@dataclass(frozen=True)
class Formed(GenerationEvent):
    """All of the worker's ranks are in the communicator."""


@dataclass(frozen=True)
class Trusted(GenerationEvent):
    """The worker trusts `round` rounds. With a `delta`, the driver can now keep them too."""

    round: int
    delta: Any = None


@dataclass(frozen=True)
class RankFinished(GenerationEvent):
    rank: int
    result: Any = None


@dataclass(frozen=True)
class RankPaused(GenerationEvent):
    rank: int


@dataclass(frozen=True)
class RankRaised(GenerationEvent):
    error: Any


@dataclass(frozen=True)
class LinkBroke(GenerationEvent):
    cause: str


@dataclass(frozen=True)
class Halted(GenerationEvent):
    abandoned: int = 0
    """Threads of earlier generations that are still stuck on the worker."""
    stuck: dict[int, str] = field(default_factory=dict)
    """The stack of each rank that is still in the user's code."""
    busy: dict[int, float] = field(default_factory=dict)
    """The CPU seconds of each rank."""
