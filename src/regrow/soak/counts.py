"""The soak's counts, as a line and as a file."""

from __future__ import annotations

import json
import time
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from regrow.journal import EventDict, FaultInjected, Started, WorkerLost, parse


class FaultCounts:
    """The faults that a soak has survived so far."""

    def __init__(self, seed: int) -> None:
        self.iteration = 0
        self.models = 0
        self.kinds: Counter[str] = Counter()
        self.phases: Counter[str] = Counter()
        self._seed = seed
        self._began = self._last = time.time()
        self._iteration_time = 0.0

    @property
    def elapsed(self) -> float:
        return time.time() - self._began

    def count_run(self, journal: Iterable[EventDict]) -> None:
        """A fault counts only if the run then found its worker lost."""
        self.models += 1
        struck: dict[int, FaultInjected] = {}
        for event in map(parse, journal):
            if isinstance(event, Started):
                struck = {}
            elif isinstance(event, FaultInjected):
                struck[event.worker] = event
            elif isinstance(event, WorkerLost) and (fault := struck.pop(event.worker, None)):
                self.kinds[fault.action] += 1
                self.phases[fault.phase] += 1

    def end_iteration(self) -> None:
        now = time.time()
        self.iteration += 1
        self._iteration_time, self._last = now - self._last, now

    def write(self, path: Path, error: str | None = None) -> None:
        document = {
            "iteration": self.iteration,
            "iteration_time": self._iteration_time,
            "absolute_time": self._last,
            "elapsed_time": self._last - self._began,
            "last_update": time.time(),
            "seed": self._seed,
            "models": self.models,
            "faults": self.kinds.total(),
            "faults_by_kind": self.kinds,
            "faults_by_phase": self.phases,
            "error": error,
        }
        partial = path.with_name(f".{path.name}.partial")
        partial.write_text(json.dumps(document, indent=2) + "\n")
        partial.replace(path)

    def __str__(self) -> str:
        kinds, phases = (
            ", ".join(f"{count} {name}" for name, count in sorted(counts.items()))
            for counts in (self.kinds, self.phases)
        )
        return (
            f"Iteration {self.iteration}, {self.elapsed:.0f} s: {self.models} models right after "
            f"{self.kinds.total()} faults ({kinds}; {phases})."
        )
