"""The timeline's two pictures: a lane for each worker, and where the run's time went."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

from regrow.report import words
from regrow.report.html import charts
from regrow.report.html.charts import GRID, Axis
from regrow.report.html.markup import Html, percent, tag
from regrow.report.timeline import Lane, Timeline

# In the order of painting: brief states go on top of long ones.
_WORKER_STATES = ("training", "waiting", "loading", "dead")
_RUN_STATES = {
    "waiting": "Waiting for the first workers",
    "loading": "Reading and loading",
    "training": "Training",
    "fault": "Recovering from faults",
    "move": "Moving ranks",
}
_MOST_ROOMY_LANES = 24


def worker_lanes(timeline: Timeline) -> Html:
    axis = charts.time_axis(timeline.seconds)
    marks = charts.marks(timeline.incidents, lambda incident: axis.fraction(incident.at))
    dense = ".dense" if len(timeline.lanes) > _MOST_ROOMY_LANES else ""
    return tag(
        "figure",
        tag("figcaption", (tag(f"span.key.{state}", state) for state in _WORKER_STATES)),
        tag(f"div.lanes{dense}", _rows(timeline, axis), marks, charts.x_labels(axis)),
    )


def _rows(timeline: Timeline, axis: Axis) -> Iterator[Html]:
    for driver, lanes in itertools.groupby(timeline.lanes, lambda lane: lane.driver):
        if timeline.drivers > 1:
            yield tag("div.lane.heading", tag("span", f"Driver {driver}"))
        yield from (_lane(lane, axis) for lane in sorted(lanes, key=lambda lane: lane.worker))


def _lane(lane: Lane, axis: Axis) -> Html:
    paths = (
        tag(f"path.{state}", d=outline)
        for state in _WORKER_STATES
        if (outline := _outline(lane, state, axis))
    )
    death = None
    if lane.died is not None:
        death = tag("i.death", style=f"left:{percent(axis.fraction(lane.died))}")
    label = tag("span", f"worker {lane.worker}")
    return tag("div.lane", label, charts.drawing(paths), death, title=_story(lane))


def _outline(lane: Lane, state: str, axis: Axis) -> str:
    """Spans are widened to whole units, so that a stall of seconds shows in a run of hours."""
    stretches: list[list[int]] = []
    for span in lane.spans:
        if span.state == state:
            start = round(axis.fraction(span.start) * GRID)
            end = max(round(axis.fraction(span.end) * GRID), start + 1)
            if stretches and start <= stretches[-1][1]:
                stretches[-1][1] = end
            else:
                stretches.append([start, end])
    return "".join(f"M{start} {GRID // 2}H{end}" for start, end in stretches)


def _story(lane: Lane) -> str:
    times = (f"{state} {words.duration(seconds)}" for state, seconds in lane.seconds().items())
    return f"Worker {lane.worker} on {lane.host} {lane.fate or ''}\n{', '.join(times)}"


def time_spent(timeline: Timeline) -> Html:
    spent = timeline.run.seconds()
    shares = {state: spent[state] / timeline.seconds for state in _RUN_STATES if state in spent}
    pieces = (tag(f"i.{state}", style=f"width:{percent(share)}") for state, share in shares.items())
    keys = (
        tag(
            "div",
            tag(f"span.key.{state}", _RUN_STATES[state]),
            tag("p", tag("b", words.duration(spent[state])), f" · {share:.1%}"),
        )
        for state, share in shares.items()
    )
    return tag("figure", tag("div.stack", pieces), tag("div.shares", keys))
