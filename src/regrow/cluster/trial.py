"""The Ray Tune trial that this process runs, if it runs one."""

from __future__ import annotations

from collections.abc import Mapping
from contextvars import ContextVar
from dataclasses import dataclass

from ray.util import get_current_placement_group
from ray.util.placement_group import PlacementGroup

from regrow.cluster import ray_compat
from regrow.cluster.nodes import Resources
from regrow.journal import JournalEvent, RoundDone

reporting: ContextVar[bool] = ContextVar("regrow_reporting", default=True)


@dataclass(frozen=True)
class Trial:
    """The resources of a Tune trial."""

    group: PlacementGroup
    own: Resources
    """What the trial's function holds."""
    spare: list[Resources]
    """The other bundles."""


def current() -> Trial | None:
    holds_a_bundle = ray_compat.trial_holds_a_bundle()
    if holds_a_bundle is None or (group := get_current_placement_group()) is None:
        return None
    bundles: list[Resources] = list(group.bundle_specs)
    own = bundles.pop(0) if holds_a_bundle else {}
    return Trial(group, own, bundles)


def flatten(scores: Mapping[str, Mapping[str, float]]) -> dict[str, float]:
    """One round's metrics, named as Tune's own XGBoost callback names them."""
    return {f"{name}-{key}": value for name, each in scores.items() for key, value in each.items()}


class Reporter:
    """Reports each round's metrics. Tune stops a trial by raising `SystemExit` from a report."""

    def __init__(self) -> None:
        self._open = reporting.get() and current() is not None

    def __call__(self, event: JournalEvent) -> None:
        if self._open and isinstance(event, RoundDone) and event.metrics:
            from ray import tune

            self._open = False  # A report after the stop would wait for ever.
            tune.report(flatten(event.metrics))
            self._open = True
