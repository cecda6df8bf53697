"""A run's gauges on Ray's Prometheus endpoint."""

from __future__ import annotations

from typing import TYPE_CHECKING

from regrow.journal import JournalEvent
from regrow.report.state import RunState
from regrow.rundir import redact

if TYPE_CHECKING:
    from ray.util.metrics import Gauge

# Totals are gauges too: Ray's counters refuse zero, so a run with no fault would have no series.
_DESCRIPTIONS = {
    "round": "Boosting rounds done.",
    "workers": "Workers present.",
    "workers_wanted": "Workers asked for.",
    "recoveries": "Faults recovered from.",
    "seconds_stalled": "Seconds that finished recoveries and moves have cost.",
}


class Metrics:
    """Publishes `ray_regrow_*{run="<run_name>"}`. Call it with each event."""

    def __init__(self, run_name: str) -> None:
        self._tags = {"run": redact(run_name)}
        self._state = RunState()
        self._gauges: dict[str, Gauge] = {}

    def __call__(self, event: JournalEvent) -> None:
        self._state.apply(event)
        self._publish()

    def close(self) -> None:
        """Ray goes on exporting a gauge's last value, so say that the workers are gone."""
        self._state.driver.workers.clear()
        self._state.driver.wanted = 0
        self._publish()

    def _publish(self) -> None:
        self._gauges = self._gauges or _make_gauges()
        state = self._state
        values = {
            "round": state.done,
            "workers": len(state.driver.workers),
            "workers_wanted": state.driver.wanted,
            "recoveries": state.recoveries,
            "seconds_stalled": state.seconds_stalled,
        }
        for name, gauge in self._gauges.items():
            gauge.set(values[name], self._tags)


def _make_gauges() -> dict[str, Gauge]:
    import ray
    from ray.util.metrics import Gauge

    if not ray.is_initialized():
        return {}
    return {
        name: Gauge(f"regrow_{name}", description, tag_keys=("run",))
        for name, description in _DESCRIPTIONS.items()
    }
