"""What the report draws from the journal: what each worker did when, and the curves and loads.

Times are seconds on the run's own clock, which stands still while the run has no driver. So the
clocks of two drivers' hosts are never compared.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from statistics import median
from typing import NamedTuple

from regrow import journal
from regrow.journal import JournalEvent
from regrow.report.state import ENDINGS, Pace, RunState

_HOW_DRIVERS_END = {
    "finished": "the finished run was extended",
    "failed": "the run failed, and was started again",
    "interrupted": "the run was interrupted, and started again",
    "stopped": "the run was stopped on request, and started again",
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
    """One worker: waiting, loading, training, slow or dead."""

    driver: int = 0
    worker: int = 0
    host: str = ""
    fate: str | None = None
    died: float | None = None
    usage: journal.WorkerUsage | None = None


@dataclass
class Slowdown:
    """A stretch in which the others waited for one worker, with the figures of its worst."""

    worker: int
    host: str
    round: int
    speed: float
    waiting: float
    at: float
    seconds: float = 0.0
    ongoing: bool = True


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
    slowdowns: list[Slowdown] = field(default_factory=list)


def build(events: Sequence[JournalEvent]) -> Timeline:
    timeline = Timeline()
    state = RunState()
    for stint in stints(events):
        if timeline.drivers:
            timeline.incidents.append(_restart(timeline.seconds, state, stint))
        timeline.drivers += 1
        for slowdown in timeline.slowdowns:
            slowdown.ongoing = False
        _Sweep(timeline, state).through(stint)
    return timeline


def stints(events: Sequence[JournalEvent]) -> Iterator[list[JournalEvent]]:
    """Each driver's events, but for drivers that only fetched a finished run's result."""
    found: list[list[JournalEvent]] = []
    for event in events:
        if isinstance(event, journal.Started) or not found:
            found.append([])
        found[-1].append(event)
    for stint in found:
        if not any(isinstance(e, journal.Continuing) and e.how == "finished" for e in stint):
            yield stint


def _restart(at: float, previous: RunState, stint: list[JournalEvent]) -> Incident:
    cause = _HOW_DRIVERS_END[previous.driver.phase if previous.ended else None]
    telling = journal.Continuing | journal.GenerationFormed
    kept = next((e.round for e in stint if isinstance(e, telling)), None)
    if kept is None:
        return Incident("restart", at, previous.done, cause)
    return Incident("restart", at, kept, cause, rounds_redone=max(previous.done - kept, 0))


class _StallBegan(JournalEvent):
    """The moment at which training truly stood still: silence is noticed late."""

    halted: journal.RunHalted
    resumed: journal.RunResumed | None = None


def _with_stalls(stint: list[JournalEvent]) -> list[JournalEvent]:
    """Return the events in time order, with the beginning of each stall."""
    events: list[JournalEvent] = []
    stall: _StallBegan | None = None
    earliest = stint[0].time
    for event in stint:
        if isinstance(event, journal.RunHalted):
            # Otherwise this is a fault during a move, and the run stands still already.
            if stall is None:
                events.append(stall := _StallBegan(event, time=event.time))
            stall.halted = event
        elif isinstance(event, journal.RunResumed) and stall is not None:
            began = max(event.time - event.seconds_stalled, earliest)
            stall.time, stall.resumed = min(began, stall.time), event
            stall, earliest = None, event.time
        events.append(event)
    return sorted(events, key=lambda event: event.time)


class _Sweep:
    """Adds one driver's time to a timeline."""

    def __init__(self, timeline: Timeline, state: RunState) -> None:
        self._timeline = timeline
        self._state = state
        self._reading = True
        self._lanes: dict[int, Lane] = {}
        self._all_lanes: dict[int, Lane] = {}  # Also of the workers that were released.
        self._hosts: set[int] = set()
        self._loads: Counter[int] = Counter()
        self._stall: str | None = None
        self._slow: dict[int, Slowdown] = {}

    def through(self, stint: list[JournalEvent]) -> None:
        events = _with_stalls(stint)
        offset = self._timeline.seconds - events[0].time
        for event in events:
            # Rounds change no worker's state, and there can be very many.
            if not isinstance(event, journal.RoundDone) or event is events[-1]:
                self._advance(event.time + offset)
            self._state.apply(event)
            self._apply(event)
            self._apply_to_slowdowns(event)
            if event.kind in ENDINGS:
                break

    def _advance(self, now: float) -> None:
        timeline = self._timeline
        if now > timeline.seconds:
            timeline.run.extend(self._run_state(), timeline.seconds, now)
            for lane in self._lanes.values():
                lane.extend(self._worker_state(lane), timeline.seconds, now)
            for slowdown in self._slow.values():
                slowdown.seconds += now - timeline.seconds
            timeline.seconds = now

    def _run_state(self) -> str:
        if self._stall or self._hosts:
            return self._stall or ("slow" if self._slow else "training")
        return "waiting" if self._state.driver.short else "loading"

    def _worker_state(self, lane: Lane) -> str:
        if lane.died is not None:
            return "dead"
        if lane.worker in self._hosts:
            return "slow" if lane.worker in self._slow else "training"
        reading = self._reading and not self._state.driver.short
        return "loading" if reading or self._loads[lane.worker] > 0 else "waiting"

    def _apply(self, event: JournalEvent) -> None:
        match event:
            case journal.WorkerJoined():
                worker = event.worker
                lane = Lane(driver=self._timeline.drivers, worker=worker, host=event.host)
                self._lanes[worker] = self._all_lanes[worker] = lane
                self._timeline.lanes.append(lane)
            case journal.WorkerLost() if event.worker in self._lanes:
                lane = self._lanes[event.worker]
                lane.died, lane.fate = self._timeline.seconds, event.cause
            case journal.WorkerReleased() if event.worker in self._lanes:
                self._lanes.pop(event.worker).fate = f"was released: {event.reason}"
            case journal.WorkerUsage() if event.worker in self._all_lanes:
                self._all_lanes[event.worker].usage = event
            case journal.DataRead():
                self._reading = False
            case journal.RankLoading():
                self._loads[event.worker] += 1
            case journal.RankLoaded():
                self._loads[event.worker] -= 1
            case journal.GenerationFormed():
                self._hosts = set(event.hosts)
                self._loads.clear()
            case _StallBegan():
                self._begin_stall(event.halted, event.resumed)
            case journal.RunResumed():
                self._stall = None

    def _apply_to_slowdowns(self, event: JournalEvent) -> None:
        over: Iterable[int] = ()
        match event:
            case journal.WorkerSlow() if known := self._slow.get(event.worker):
                if event.speed < known.speed:
                    known.speed, known.waiting = event.speed, event.waiting
            case journal.WorkerSlow():
                host, done = self._state.driver.hosts.get(event.worker, ""), self._state.done
                new = Slowdown(
                    event.worker, host, done, event.speed, event.waiting, self._timeline.seconds
                )
                self._slow[event.worker] = new
                self._timeline.slowdowns.append(new)
            case journal.WorkerCaughtUp() | journal.WorkerLost() | journal.WorkerReleased():
                over = self._slow.keys() & {event.worker}
            case journal.GenerationFormed():  # Nobody waits for a worker that has no rank.
                over = self._slow.keys() - set(event.hosts)
        for worker in over:
            self._slow.pop(worker).ongoing = False

    def _begin_stall(self, halted: journal.RunHalted, resumed: journal.RunResumed | None) -> None:
        account = resumed or halted
        self._hosts = set()
        self._stall = "move" if account.planned else "fault"
        incident = Incident(self._stall, self._timeline.seconds, halted.round, account.cause)
        if resumed:
            incident.rounds_redone = resumed.rounds_redone
            incident.seconds_stalled = resumed.seconds_stalled
        self._timeline.incidents.append(incident)


Curve = dict[int, float]
"""A value for each number of rounds done."""


def curves(
    events: Sequence[JournalEvent], history: dict[str, dict[str, list[float]]], rounds: int
) -> dict[str, dict[str, Curve]]:
    """By metric and then by set. A checkpoint's `history` fills what a killed driver left out."""
    found: dict[str, dict[str, Curve]] = defaultdict(lambda: defaultdict(dict))
    for name, metrics in history.items():
        for metric, values in metrics.items():
            found[metric][name] = dict(enumerate(values[:rounds], 1))
    for event in events:
        # Rounds beyond these were lost with a driver, and have not been redone yet.
        if isinstance(event, journal.RoundDone) and event.round < rounds:
            for name, scores in event.metrics.items():
                for metric, value in scores.items():
                    found[metric][name][event.round + 1] = value
    return found


def round_seconds(events: Sequence[JournalEvent], rounds: int) -> Curve:
    pace = Pace()
    for event in events:
        pace.apply(event)
    return {
        round_ + 1: seconds / len(batch)
        for batch, seconds in pace.batches
        for round_ in batch
        if round_ < rounds
    }


def rank_loads(events: Sequence[JournalEvent]) -> dict[int, float]:
    """Each rank's CPU time as a multiple of the median rank's, slowest first.

    A rank that died reports nothing, so each is compared only where it did.
    """
    own: dict[int, float] = defaultdict(float)
    usual: dict[int, float] = defaultdict(float)
    for seconds in (event.seconds for event in events if isinstance(event, journal.RanksBusy)):
        known = {rank: cpu for rank, cpu in enumerate(seconds) if cpu is not None}
        middle = median(known.values()) if known else 0
        for rank, cpu in known.items():
            own[rank] += cpu
            usual[rank] += middle
    loads = [(rank, cpu / usual[rank]) for rank, cpu in own.items() if usual[rank]]
    return dict(sorted(loads, key=lambda load: -load[1]))
