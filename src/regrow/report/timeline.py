"""What each worker, and the run as a whole, was doing at each moment.

Times are seconds on the run's own clock, which stands still while the run has no driver. So the
clocks of two drivers' hosts are never compared.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from regrow.report.state import ENDINGS, RunState
from regrow.rundir import Event

_HOW_DRIVERS_END = {
    "finished": "the finished run was extended",
    "failed": "the run failed, and was started again",
    "interrupted": "the run was interrupted, and started again",
    None: "the driver was lost, and the run was started again",
}


class Span(NamedTuple):
    """A stretch of time in one state."""

    state: str
    start: float
    end: float


@dataclass
class Track:
    """A sequence of states with no gaps."""

    spans: list[Span] = field(default_factory=list)

    def extend(self, state: str, start: float, end: float) -> None:
        if self.spans and self.spans[-1].state == state:
            start = self.spans.pop().start
        self.spans.append(Span(state, start, end))

    def seconds(self) -> dict[str, float]:
        totals: dict[str, float] = {}
        for state, start, end in self.spans:
            totals[state] = totals.get(state, 0) + end - start
        return totals


@dataclass
class Lane(Track):
    """One worker: waiting, loading, training or dead."""

    driver: int = 0
    worker: int = 0
    host: str = ""
    fate: str | None = None
    died: float | None = None


@dataclass
class Incident:
    """A fault, a planned move or a new driver. Its costs are None where they are not known."""

    kind: str
    at: float
    round: int
    cause: str
    rounds_redone: int | None = None
    seconds_stalled: float | None = None


@dataclass
class Timeline:
    """What the run and each of its workers did over time."""

    seconds: float = 0.0
    drivers: int = 0
    run: Track = field(default_factory=Track)
    lanes: list[Lane] = field(default_factory=list)
    incidents: list[Incident] = field(default_factory=list)


def build(events: Sequence[Event]) -> Timeline:
    timeline = Timeline()
    state = RunState()
    for stint in _stints(events):
        if timeline.drivers:
            timeline.incidents.append(_restart(timeline.seconds, state, stint))
        timeline.drivers += 1
        _Sweep(timeline, state).through(stint)
    return timeline


def _stints(events: Sequence[Event]) -> Iterator[list[Event]]:
    """Each driver's events, but for drivers that only fetched a finished run's result."""
    stints: list[list[Event]] = []
    for event in events:
        if event["kind"] == "started" or not stints:
            stints.append([])
        stints[-1].append(event)
    for stint in stints:
        if not any(e["kind"] == "continuing" and e["how"] == "finished" for e in stint):
            yield stint


def _restart(at: float, previous: RunState, stint: list[Event]) -> Incident:
    cause = _HOW_DRIVERS_END[previous.driver.phase if previous.ended else None]
    kept = next((e["round"] for e in stint if e["kind"] in ("continuing", "generation")), None)
    if kept is None:
        return Incident("restart", at, previous.done, cause)
    return Incident("restart", at, kept, cause, rounds_redone=max(previous.done - kept, 0))


def _with_stalls(stint: list[Event]) -> list[Event]:
    """In time order, with a "stall" where each halt truly began: silence is noticed late."""
    events: list[Event] = []
    stall: Event | None = None
    earliest = stint[0]["time"]
    for event in stint:
        if event["kind"] == "halted":
            # Otherwise this is a fault during a move, and the run stands still already.
            if stall is None:
                events.append(stall := {"kind": "stall", "time": event["time"]})
            stall["halted"] = event
        elif event["kind"] == "resumed" and stall is not None:
            began = max(event["time"] - event["seconds_stalled"], earliest)
            stall |= {"time": min(began, stall["time"]), "resumed": event}
            stall, earliest = None, event["time"]
        events.append(event)
    return sorted(events, key=lambda event: event["time"])


class _Sweep:
    """Adds one driver's time to a timeline."""

    def __init__(self, timeline: Timeline, state: RunState) -> None:
        self._timeline = timeline
        self._state = state
        self._reading = True
        self._lanes: dict[int, Lane] = {}
        self._hosts: set[int] = set()
        self._loads: Counter[int] = Counter()
        self._stall: str | None = None

    def through(self, stint: list[Event]) -> None:
        events = _with_stalls(stint)
        offset = self._timeline.seconds - events[0]["time"]
        for event in events:
            # Rounds change no worker's state, and there can be very many.
            if event["kind"] != "round" or event is events[-1]:
                self._advance(event["time"] + offset)
            self._state.apply(event)
            self._apply(event)
            if event["kind"] in ENDINGS:
                break

    def _advance(self, now: float) -> None:
        timeline = self._timeline
        if now > timeline.seconds:
            timeline.run.extend(self._run_state(), timeline.seconds, now)
            for lane in self._lanes.values():
                lane.extend(self._worker_state(lane), timeline.seconds, now)
            timeline.seconds = now

    def _run_state(self) -> str:
        if self._stall or self._hosts:
            return self._stall or "training"
        return "waiting" if self._state.driver.short else "loading"

    def _worker_state(self, lane: Lane) -> str:
        if lane.died is not None:
            return "dead"
        if lane.worker in self._hosts:
            return "training"
        reading = self._reading and not self._state.driver.short
        return "loading" if reading or self._loads[lane.worker] > 0 else "waiting"

    def _apply(self, event: Event) -> None:
        match event["kind"]:
            case "worker_joined":
                worker = event["worker"]
                lane = Lane(driver=self._timeline.drivers, worker=worker, host=event["host"])
                self._lanes[worker] = lane
                self._timeline.lanes.append(lane)
            case "worker_lost" if event["worker"] in self._lanes:
                lane = self._lanes[event["worker"]]
                lane.died, lane.fate = self._timeline.seconds, event["cause"]
            case "worker_released" if event["worker"] in self._lanes:
                self._lanes.pop(event["worker"]).fate = f"was released: {event['reason']}"
            case "data":
                self._reading = False
            case "loading":
                self._loads[event["worker"]] += 1
            case "loaded":
                self._loads[event["worker"]] -= 1
            case "generation":
                self._hosts = set(event["hosts"])
                self._loads.clear()
            case "stall":
                self._begin_stall(event["halted"], event.get("resumed"))
            case "resumed":
                self._stall = None

    def _begin_stall(self, halted: Event, resumed: Event | None) -> None:
        account = resumed or halted
        self._hosts = set()
        self._stall = "move" if account["planned"] else "fault"
        incident = Incident(self._stall, self._timeline.seconds, halted["round"], account["cause"])
        if resumed:
            incident.rounds_redone = resumed["rounds_redone"]
            incident.seconds_stalled = resumed["seconds_stalled"]
        self._timeline.incidents.append(incident)
