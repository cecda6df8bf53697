"""Carries out a chaos plan. It only sends commands, so it reaches only the run's own processes."""

from __future__ import annotations

import random
from collections.abc import Callable, Sequence

from regrow.chaos import Action, AtRandom, Fault, PlannedFault
from regrow.journal import FaultInjected, GenerationFormed, WorkerJoined, WorkerLost
from regrow.runtime import protocol
from regrow.runtime.driver.journal import Journal


class _RandomFaults:
    """The seeded schedule of one `AtRandom`."""

    def __init__(self, fault: AtRandom) -> None:
        self.fault = fault
        self.random = random.Random(fault.seed)
        self.due: float | None = None

    def schedule_next(self, now: float) -> None:
        self.due = now + self.random.expovariate(1 / self.fault.seconds)


class FaultInjector:
    """Follows the scheduler's commands, and injects each fault when its moment comes."""

    def __init__(
        self,
        faults: Sequence[Fault],
        tell: Callable[[int, protocol.Command], None],
        journal: Journal,
    ) -> None:
        self._tell = tell
        self._journal = journal
        self._alive: set[int] = set()
        self.follow(faults)

    def follow(self, faults: Sequence[Fault]) -> None:
        """Begin on the plan of another call."""
        self.unfired = [fault for fault in faults if isinstance(fault, PlannedFault)]
        self._random = [_RandomFaults(fault) for fault in faults if isinstance(fault, AtRandom)]
        self._arrivals = 0
        self._hosts: Sequence[int] = ()
        self._phase = "starting"
        self._recovering = False

    def fault_rounds(self) -> dict[int, int]:
        """For each rank, the round at which it must wait to be struck."""
        rounds = [(fault.round, fault.rank) for fault in self.unfired if fault.round is not None]
        return {rank: round_ for round_, rank in sorted(rounds, reverse=True)}

    def fire_at_round(self, waiting: protocol.AwaitingFault) -> None:
        due = [f for f in self.unfired if f.rank == waiting.rank and f.round is not None]
        if due:
            self._fire(min(due, key=lambda fault: fault.round or 0), waiting.worker, "round")

    def watch(self, command: protocol.Command) -> None:
        """Called once the command has been carried out."""
        match command:
            case protocol.Log(WorkerJoined(worker)):
                self._alive.add(worker)
                self._arrivals += 1
                self._enter("starting", self._arrivals - 1, worker)
            case protocol.Log(WorkerLost(ranks=ranks)):
                self._recovering |= bool(ranks)
            case protocol.Log(GenerationFormed()):
                self._phase, self._recovering = "round", False
            case protocol.Release():
                self._alive.discard(command.worker)
            case protocol.Load():
                self._phase = self._phase if command.background else "loading"
                self._enter("loading", command.rank, command.worker)
            case protocol.Start():
                self._phase, self._hosts = "forming", command.hosts
                for rank, worker in enumerate(self._hosts):
                    self._enter("forming", rank, worker)
        if self._recovering and self.unfired:
            for rank, worker in enumerate(self._hosts):
                self._enter("recovering", rank, worker)

    def tick(self, now: float) -> None:
        for each in self._random:
            if each.due is None:
                each.schedule_next(now)
            elif now >= each.due and self._alive:
                worker = each.random.choice(sorted(self._alive))
                phase = "recovering" if self._recovering else self._phase
                self._inject(each.random.choice(each.fault.actions), worker, phase)
                each.schedule_next(now)

    def _enter(self, phase: str, rank: int, worker: int) -> None:
        for fault in self.unfired:
            if (fault.phase, fault.rank) == (phase, rank):
                self._fire(fault, worker, phase)
                return

    def _fire(self, fault: PlannedFault, worker: int, phase: str) -> None:
        if worker in self._alive:
            self.unfired.remove(fault)
            self._inject(fault.action, worker, phase)

    def _inject(self, action: Action, worker: int, phase: str) -> None:
        self._alive.remove(worker)
        self._journal.note(FaultInjected(action, worker, phase))
        self._tell(worker, protocol.InjectFault(action))
