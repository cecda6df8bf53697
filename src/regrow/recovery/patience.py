"""How long each phase of a generation may take."""

from __future__ import annotations

from dataclasses import dataclass

from regrow.recovery.generation import Phase
from regrow.recovery.policy import Policy

ENDING_SECONDS = 2
"""How long a job that is over waits for its workers' last words."""


@dataclass
class Patience:
    policy: Policy
    least_round_seconds: float
    slowest_round: float = 0

    def seconds(self, phase: Phase, *, ending: bool) -> float:
        """Longer than the silence of a lost worker by default, so that it gets the blame."""
        silence = self.policy.recovery.silence_seconds
        if phase is Phase.FORMING:
            return 2 * silence + 3 * self.slowest_round + self.policy.port_seconds
        if phase is Phase.RUNNING:
            return self.round_seconds
        return ENDING_SECONDS if ending else 2 * silence

    @property
    def round_seconds(self) -> float:
        chosen = self.policy.recovery.round_seconds
        return chosen or max(self.least_round_seconds, 20 * self.slowest_round)

    @property
    def warning_seconds(self) -> float:
        return self.round_seconds / (2 if self.policy.recovery.round_seconds else 6)
