"""The failure budget, and the account of each interruption."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from regrow import phrases
from regrow.errors import ClusterError, RecoveryError, RegrowError

FIRST_WORKERS = -1


@dataclass(frozen=True)
class Fault:
    cause: str
    since: float
    """When the run was last known to be well."""
    worker: int | None = None
    ranks: tuple[int, ...] = ()
    announced: bool = False
    network: bool = False
    advice: str = ""


class Budget:
    """Counts incidents since the last gain.

    An incident covers the workers present when it is charged, until training goes on: their
    deaths are one misfortune. A replacement that dies is another.
    """

    def __init__(self, max_failures: int) -> None:
        self._max_failures = max_failures
        self._covered: set[int] = set()
        self.incidents: list[list[Fault]] = []

    def charge(self, faults: Sequence[Fault], present: Iterable[int]) -> None:
        faults = [fault for fault in faults if not fault.announced]
        if not faults:
            return
        if self.incidents and all(fault.worker in self._covered for fault in faults):
            self.incidents[-1] += faults
        else:
            self.incidents.append(faults)
            self._covered = {FIRST_WORKERS, *present}

    def close_incident(self) -> None:
        self._covered = set()

    def refund(self) -> None:
        self.incidents = []

    def error(self) -> RegrowError | None:
        """The error that ends the run, once the budget is spent."""
        if len(self.incidents) <= self._max_failures:
            return None
        faults = [fault for incident in self.incidents for fault in incident]
        lines = [
            f"Gave up after {phrases.count(len(self.incidents), 'failure')} in a row with no round "
            f"gained (Recovery.max_failures is {self._max_failures}):",
            *(f"  {n}. {causes(incident)}" for n, incident in enumerate(self.incidents, 1)),
            *dict.fromkeys(fault.advice for fault in faults if fault.advice),
        ]
        kind = ClusterError if all(fault.network for fault in faults) else RecoveryError
        return kind("\n".join(lines))


@dataclass
class Outage:
    """The time from a halt until training goes on, however many faults it takes in."""

    since: float
    planned: bool
    reasons: list[str] = field(default_factory=list)
    ranks: set[int] = field(default_factory=set)
    rounds_redone: int = 0

    def fields(self) -> dict[str, Any]:
        cause = "; ".join(dict.fromkeys(self.reasons))
        return {"cause": cause, "ranks": sorted(self.ranks), "planned": self.planned}


def causes(faults: Iterable[Fault]) -> str:
    return "; ".join(fault.cause for fault in faults)
