"""Where a run stands, folded from its events. Progress, metrics and the status all show this."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from regrow.report.pace import Pace
from regrow.rundir import Event

RunPhase = Literal[
    "starting", "waiting", "loading", "training", "recovering", "finished", "failed", "interrupted"
]
Scores = dict[str, dict[str, float]]

ENDINGS = ("finished", "failed", "interrupted")

# Few enough that the time left follows a change in the number of workers.
_RECENT_BATCHES = 50


@dataclass
class DriverState:
    """What begins anew with each driver."""

    began: float = 0.0
    phase: RunPhase = "starting"
    first_round: int = 0
    wanted: int = 0
    minimum: int = 0
    workers: set[int] = field(default_factory=set)
    loading: dict[int, int] = field(default_factory=dict)  # The worker that loads each rank.
    waiting_for: str | None = None
    halt: Event | None = None
    error: str | None = None
    pace: Pace = field(default_factory=lambda: Pace(_RECENT_BATCHES))

    @property
    def short(self) -> bool:
        """Whether too few workers are present to train."""
        return len(self.workers) < self.minimum


@dataclass
class RunState:
    """Where a run stands, over all of its drivers."""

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
        pace = self.driver.pace.seconds_a_round
        if self.driver.phase != "training" or pace is None:
            return None
        return pace * max(self.rounds - self.done, 0)

    def apply(self, event: Event) -> None:
        self.updated = event["time"]
        self._apply_to_run(event)
        self._apply_to_workers(event)
        self.driver.pace.apply(event)
        if not self.ended:
            self._apply_to_phase(event)

    def _apply_to_run(self, event: Event) -> None:
        match event["kind"]:
            case "started":
                wanted, minimum = event["workers"], event["minimum"] or event["workers"]
                self.driver = DriverState(began=event["time"], wanted=wanted, minimum=minimum)
                self.rounds, self.done = event["rounds"], self.checkpoint or 0
            case "data":
                self.rows, self.features = event["rows"], event["features"]
                self.ranks = event["ranks"]
            case "continuing":
                self.done = self.checkpoint = self.driver.first_round = event["round"]
            case "round":
                self.done, self.scores = event["round"] + 1, event["metrics"]
            case "generation":
                self.done = event["round"]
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
            case "worker_joined" if driver.phase == "waiting" and not driver.short:
                driver.phase, driver.waiting_for = "recovering" if driver.halt else "starting", None
            case "loading" if not event["background"] and not driver.short:
                driver.phase, driver.waiting_for = "loading", None
            case "halted":
                driver.phase = "waiting" if driver.short else "recovering"
                driver.halt, driver.waiting_for = event, event["waiting_for"]
            case "generation":
                driver.phase, driver.waiting_for = "training", None
            case "resumed":
                # With no generation just formed, the fault came while the input was read.
                driver.phase = "training" if driver.phase == "training" else "starting"
                driver.halt = driver.waiting_for = None
            case "finished" | "interrupted":
                driver.phase, driver.waiting_for = event["kind"], None
            case "failed":
                driver.phase, driver.waiting_for = "failed", None
                driver.error = f"{event['error']}: {event['message']}"
