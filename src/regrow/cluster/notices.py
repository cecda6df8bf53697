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
    """Ray refused a call, so no more workers will come."""

    error: Exception


Notice = Admitted | Arrived | NeverArrived | Reported | Leaving | Gone | Broke
