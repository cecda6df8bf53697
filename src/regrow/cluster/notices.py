"""What the fleet tells the driver."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from regrow.cluster.actor import Whereabouts


@dataclass(frozen=True)
class Admitted:
    count: int


@dataclass(frozen=True)
class Arrived:
    worker: int
    where: Whereabouts
    node_bytes: float


@dataclass(frozen=True)
class NeverArrived:
    cause: str


@dataclass(frozen=True)
class Refused:
    """A worker's place was on a node with another regrow or XGBoost."""

    reason: str


@dataclass(frozen=True)
class Warned:
    message: str


@dataclass(frozen=True)
class Reported:
    worker: int
    news: list[Any]


@dataclass(frozen=True)
class Leaving:
    worker: int


@dataclass(frozen=True)
class Gone:
    worker: int
    cause: str


@dataclass(frozen=True)
class Broke:
    """The run cannot go on. Any error but a `RegrowError` is a bug of regrow's own."""

    error: BaseException


Notice = Admitted | Arrived | NeverArrived | Refused | Warned | Reported | Leaving | Gone | Broke
