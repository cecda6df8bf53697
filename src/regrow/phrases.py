"""The small pieces that messages are made of."""

from __future__ import annotations

from collections.abc import Iterable

_MOST_NAMED_RANKS = 6


def count(number: int, noun: str, plural: str | None = None) -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def name_ranks(ranks: Iterable[int]) -> str:
    numbers = sorted(ranks)
    if len(numbers) > _MOST_NAMED_RANKS:
        return count(len(numbers), "rank")
    return f"rank{'s' * (len(numbers) != 1)} {', '.join(map(str, numbers))}"


def in_units(size: float) -> str:
    for unit, name in (2**40, "TiB"), (2**30, "GiB"):
        if size >= unit:
            return f"{size / unit:,.1f} {name}"
    return f"{size / 2**20:,.0f} MiB"


def waited_in_vain(seconds: float, shortage: str) -> str:
    return (
        f"Waited {seconds:g} s for {shortage}. Add machines, ask for fewer or smaller "
        "workers, set Workers.minimum, or raise Recovery.wait_seconds."
    )
