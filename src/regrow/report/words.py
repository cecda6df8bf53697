"""How numbers and events are put into words, so that every view says the same."""

from __future__ import annotations

from datetime import UTC, datetime

from regrow import journal
from regrow.journal import Scores
from regrow.phrases import count, in_units, name_ranks
from regrow.report.state import RunState


def duration(seconds: float) -> str:
    if seconds < 9.95:
        return f"{seconds:.1f} s"
    minutes, rest = divmod(round(seconds), 60)
    if minutes < 60:
        return f"{minutes} min {rest} s".removeprefix("0 min ").removesuffix(" 0 s")
    return f"{minutes // 60} h {minutes % 60} min".removesuffix(" 0 min")


def size(number: int) -> str:
    return in_units(number) if number >= 2**20 else f"{number / 2**10:,.1f} KiB"


def date(time: float) -> str:
    return f"{datetime.fromtimestamp(time, UTC):%Y-%m-%d %H:%M:%S} UTC"


def scores(metrics: Scores, separator: str = "  ") -> str:
    """In the form of `xgboost.train`'s lines."""
    return separator.join(
        f"{name}-{metric}:{value:.5f}"
        for name, values in metrics.items()
        for metric, value in values.items()
    )


def clause(text: str) -> str:
    """Text from elsewhere, made fit to stand inside a one-line sentence."""
    return printable(" ".join(text.split())).rstrip(".")


def printable(text: str) -> str:
    """Without the control characters that would command a terminal."""
    return "".join(char if char.isprintable() or char == "\n" else " " for char in text)


def activity(state: RunState) -> str:
    """What the run is doing now."""
    driver = state.driver
    if driver.is_stopping:
        return "stopping after this round"
    if driver.waiting_for:
        return f"waiting for {clause(driver.waiting_for)}"
    if driver.phase == "loading":
        return f"loading {name_ranks(driver.loading)}" if driver.loading else "connecting the ranks"
    if state.seconds_left is not None:
        return f"about {duration(state.seconds_left)} left"
    if driver.phase == "starting" and driver.workers:
        return "reading the input"
    return driver.phase


def presence(state: RunState) -> str:
    return headcount(len(state.driver.workers), state.driver.wanted)


def headcount(present: int, wanted: int) -> str:
    """Spares, and a run that has grown, make more workers than were asked for."""
    return f"{present}/{wanted} workers" if present <= wanted else f"{present} workers"


def recoveries(number: int) -> str:
    return count(number, "recovery", "recoveries")


def halt(event: journal.RunHalted) -> str:
    awaited = event.waiting_for
    waiting = "" if awaited == "nothing" else f" Waiting for {clause(awaited)}."
    return f"Halted at round {event.round}: {clause(event.cause)}.{waiting}"


def resume(event: journal.RunResumed) -> str:
    cost = f"{duration(event.seconds_stalled)}, {count(event.rounds_redone, 'round')} redone"
    if event.planned:
        return f"Moved ranks at round {event.round} ({clause(event.cause)}) in {cost}."
    return f"Resumed at round {event.round} after {cost}."


def continuation(event: journal.Continuing) -> str:
    rounds = count(event.round, "round")
    if event.how == "finished":
        return f"The run directory holds this run, finished after {rounds}. Returning its model."
    if event.how == "extended":
        return f"Extending the finished run in the run directory beyond its {rounds}."
    return f"Resuming from the run directory's checkpoint, with {rounds} done."


def slowness(speed: float, waiting: float) -> str:
    return f"{speed:.0%} of the fastest worker's speed; the others wait {waiting:.0%} of each round"
