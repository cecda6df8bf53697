"""Charts that fit any width with no script: shapes stretch as SVG, and text is HTML on top."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from regrow.report import words
from regrow.report.html.markup import Content, Html, percent, tag
from regrow.report.timeline import Curve, Incident, Lane, Timeline

GRID = 1000
"""The width and height of a drawing, in its own units."""

_COLOURS = 6
_MOST_NUMBERED = 12
# In the order of painting: brief states go on top of long ones.
_WORKER_STATES = ("training", "slow", "waiting", "loading", "dead")
_RUN_STATES = {
    "waiting": "Waiting for the first workers",
    "loading": "Reading and loading",
    "training": "Training",
    "slow": "Training with a slow worker",
    "fault": "Recovering from faults",
    "move": "Moving ranks",
}
_MOST_ROOMY_LANES = 24


@dataclass(frozen=True)
class Axis:
    """A chart's axis."""

    low: float
    high: float
    ticks: Mapping[float, str]

    def fraction(self, value: float) -> float:
        return min(max((value - self.low) / (self.high - self.low), 0), 1)


def value_axis(low: float, high: float) -> Axis:
    """Rounded outwards to whole steps."""
    if high - low <= abs(high) * 1e-6:
        margin = abs(high) / 10 or 1
        low, high = low - margin, high + margin
    step = _step(high - low)
    values = [n * step for n in range(math.floor(low / step), math.ceil(high / step) + 1)]
    return Axis(values[0], values[-1], {value: f"{value:.8g}" for value in values})


def round_axis(rounds: int) -> Axis:
    rounds = max(rounds, 1)
    return Axis(0, rounds, {n: f"{n:,}" for n in range(0, rounds + 1, math.ceil(_step(rounds)))})


def time_axis(seconds: float) -> Axis:
    seconds = seconds or 1
    size, unit = (3600, "h") if seconds >= 10_800 else (60, "min") if seconds >= 180 else (1, "s")
    step = _step(seconds / size)
    values = [n * step for n in range(int(seconds / size / step) + 1)]
    return Axis(0, seconds, {value * size: f"{value:g} {unit}" for value in values})


def _step(extent: float) -> float:
    """The smallest round step that covers `extent` in five."""
    power = 10.0 ** math.floor(math.log10(extent / 5))
    return next(power * factor for factor in (1, 2, 5, 10, 20) if power * factor >= extent / 5)


def drawing(*shapes: Content) -> Html:
    box = f"0 0 {GRID} {GRID}"
    return tag("svg", shapes, viewBox=box, preserveAspectRatio="none", aria_hidden="true")


def x_labels(axis: Axis) -> Html:
    labels = (
        tag("span", label, style=f"left:{percent(axis.fraction(value))}")
        for value, label in axis.ticks.items()
    )
    return tag("div.x-labels", labels)


def marks(incidents: Sequence[Incident], where: Callable[[Incident], float]) -> Iterator[Html]:
    """A line at each incident, numbered as in the table while there is room for numbers."""
    numbered = len(incidents) <= _MOST_NUMBERED
    for number, incident in enumerate(incidents, 1):
        yield tag(
            f"div.mark.{incident.kind}" + ("" if numbered else ".crowded"),
            tag("b", str(number) if numbered else None, title=f"{number}. {incident.cause}"),
            style=f"left:{percent(where(incident))}",
        )


def line_chart(
    title: str, lines: Mapping[str, Curve], x: Axis, incidents: Sequence[Incident], *, zero: bool
) -> Html:
    """With `zero` the values' axis starts there."""
    points = {name: _thinned(curve, x) for name, curve in lines.items()}
    values = [value for line in points.values() for _, value in line] or [0]
    y = value_axis(0 if zero else min(values), max(values))
    grid = (
        tag("div.gridline", tag("span", label), style=f"bottom:{percent(y.fraction(value))}")
        for value, label in y.ticks.items()
    )
    paths = (
        tag(f"path.line.c{n % _COLOURS}", d=_path(line, x, y))
        for n, line in enumerate(points.values())
    )
    keys = (
        tag(f"span.key.c{n % _COLOURS}", f"{name} ", tag("b", f"{curve[max(curve)]:.4g}"))
        for n, (name, curve) in enumerate(lines.items())
        if curve
    )
    faults = marks(incidents, lambda incident: x.fraction(incident.round))
    return tag(
        "figure.chart",
        tag("figcaption", tag("h3", title), keys),
        tag("div.plot", grid, drawing(paths), faults, x_labels(x)),
        style=f"--margin:{max(map(len, y.ticks.values())) + 1}ch",
    )


def _thinned(curve: Curve, x: Axis) -> list[tuple[int, float]]:
    """The lowest and highest point of every sliver of the width, so that spikes stay."""
    points = sorted(point for point in curve.items() if math.isfinite(point[1]))
    kept: set[tuple[int, float]] = set()
    for _, sliver in itertools.groupby(points, lambda point: int(x.fraction(point[0]) * GRID / 2)):
        by_value = sorted(sliver, key=lambda point: point[1])
        kept |= {by_value[0], by_value[-1]}
    return sorted(kept)


def _path(points: Sequence[tuple[int, float]], x: Axis, y: Axis) -> str:
    steps = (f"{x.fraction(a) * GRID:.1f} {(1 - y.fraction(b)) * GRID:.1f}" for a, b in points)
    # The last, empty stroke makes a single point show as a dot.
    return f"M{'L'.join(steps)}h0" if points else ""


def bars(rows: Iterable[tuple[str, float, str]]) -> Html:
    """A bar for each name, size and caption."""
    rows = list(rows)
    longest = max(size for _, size, _ in rows) or 1
    cells = (
        (
            tag("span.name", name, title=name),
            tag("span.bar", tag("i", style=f"width:{percent(size / longest)}")),
            tag("span.caption", caption),
        )
        for name, size, caption in rows
    )
    return tag("div.bars", cells)


def worker_lanes(timeline: Timeline) -> Html:
    axis = time_axis(timeline.seconds)
    faults = marks(timeline.incidents, lambda incident: axis.fraction(incident.at))
    dense = ".dense" if len(timeline.lanes) > _MOST_ROOMY_LANES else ""
    states = [state for state in _WORKER_STATES if state != "slow" or timeline.slowdowns]
    return tag(
        "figure",
        tag("figcaption", (tag(f"span.key.{state}", state) for state in states)),
        tag(f"div.lanes{dense}", _rows(timeline, axis), faults, x_labels(axis)),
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
    return tag("div.lane", label, drawing(paths), death, title=_story(lane))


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
