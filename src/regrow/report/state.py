"""Where a run stands, folded from its events. Progress, metrics and the status all show this."""

from __future__ import annotations

from collections import deque
from dataclasses import dataclass, field
from statistics import fmean
from typing import Literal

from regrow.rundir import Event

Phase = Literal[
    "starting", "waiting", "loading", "training", "recovering", "finished", "failed", "interrupted"
]
Scores = dict[str, dict[str, float]]

ENDINGS = ("finished", "failed", "interrupted")

# Few enough that the time left follows a change in the number of workers.
_RECENT_ROUNDS = 50


@dataclass
class DriverState:
    """What begins anew with each driver."""

    began: float = 0.0
    phase: Phase = "starting"
    wanted: int = 0
    workers: set[int] = field(default_factory=set)
    loading: dict[int, int] = field(default_factory=dict)  # The worker that loads each rank.
    waiting_for: str | None = None
    halt: Event | None = None
    error: str | None = None
    recent: deque[float] = field(default_factory=lambda: deque(maxlen=_RECENT_ROUNDS))


@dataclass
class RunState:
    driver: DriverState = field(default_factory=DriverState)
    rounds: int = 0
    done: int = 0
    scores: Scores = field(default_factory=dict)
    rows: int | None = None
    features: int | None = None
    ranks: int | None = None
    checkpoint: int | None = None
    recoveries: int = 0
    seconds_stalled: float = 0.0
    last_fault: str | None = None
    updated: float | None = None

    @property
    def ended(self) -> bool:
        return self.driver.phase in ENDINGS

    @property
    def seconds_left(self) -> float | None:
        """At the recent pace, and if nothing stops the run early."""
        if self.driver.phase != "training" or not self.driver.recent:
            return None
        return fmean(self.driver.recent) * max(self.rounds - self.done, 0)

    def apply(self, event: Event) -> None:
        self.updated = event["time"]
        self._apply_to_run(event)
        self._apply_to_workers(event)
        if not self.ended:
            self._apply_to_phase(event)

    def _apply_to_run(self, event: Event) -> None:
        match event["kind"]:
            case "started":
                self.driver = DriverState(began=event["time"], wanted=event["workers"])
                self.rounds, self.done = event["rounds"], 0
            case "data":
                self.rows, self.features = event["rows"], event["features"]
                self.ranks = event["ranks"]
            case "continuing":
                self.done = self.checkpoint = event["round"]
            case "round":
                self.done, self.scores = event["round"] + 1, event["metrics"]
                self.driver.recent.append(event["seconds"])
            case "checkpoint":
                self.checkpoint = event["round"]
            case "halted" if not event["planned"]:
                self.last_fault = event["cause"]
            case "resumed":
                self.recoveries += not event["planned"]
                self.seconds_stalled += event["seconds_stalled"]
            case "finished":
                self.done = event["rounds"]

    def _apply_to_workers(self, event: Event) -> None:
        driver = self.driver
        match event["kind"]:
            case "worker_joined":
                driver.workers.add(event["worker"])
            case "worker_lost" | "worker_released":
                gone = event["worker"]
                driver.workers.discard(gone)
                driver.loading = {rank: by for rank, by in driver.loading.items() if by != gone}
            case "loading" if not event["background"]:
                driver.loading[event["rank"]] = event["worker"]
            case "loaded":
                driver.loading.pop(event["rank"], None)

    def _apply_to_phase(self, event: Event) -> None:
        driver = self.driver
        match event["kind"]:
            case "waiting":
                driver.phase, driver.waiting_for = "waiting", event["reason"]
            case "loading" if not event["background"]:
                driver.phase, driver.waiting_for = "loading", None
            case "data" if driver.phase == "waiting":
                driver.phase, driver.waiting_for = "starting", None
            case "halted":
                driver.phase, driver.waiting_for = "recovering", event["waiting_for"]
                driver.halt = event
            case "generation":
                driver.phase, driver.waiting_for = "training", None
            case "resumed":
                driver.phase, driver.waiting_for, driver.halt = "training", None, None
            case "finished" | "interrupted":
                driver.phase, driver.waiting_for = event["kind"], None
            case "failed":
                driver.phase, driver.waiting_for = "failed", None
                driver.error = f"{event['error']}: {event['message']}"
