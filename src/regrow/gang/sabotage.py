"""Carries out a chaos plan. It only gives orders, so it can reach no process but the run's own."""

from __future__ import annotations

import random
from collections.abc import Callable, Sequence

from regrow.chaos import Action, AtRandom, Fault, Planned
from regrow.gang import orders
from regrow.gang.journal import Journal
from regrow.recovery import commands


class _Dice:
    def __init__(self, fault: AtRandom) -> None:
        self.fault = fault
        self.random = random.Random(fault.seed)
        self.due = 0.0
        self.wind(0)

    def wind(self, now: float) -> None:
        self.due = now + self.random.expovariate(1 / self.fault.seconds)


class Saboteur:
    def __init__(
        self, faults: Sequence[Fault], tell: Callable[[int, orders.Order], None], journal: Journal
    ) -> None:
        self.unfired = [fault for fault in faults if isinstance(fault, Planned)]
        self._dice = [_Dice(fault) for fault in faults if isinstance(fault, AtRandom)]
        self._tell = tell
        self._journal = journal
        self._alive: set[int] = set()
        self._arrivals = 0
        self._hosts: Sequence[int] = ()
        self._phase = "starting"
        self._recovering = False

    def traps(self) -> dict[int, int]:
        """For each rank, the round at which it must wait to be struck."""
        rounds = [(fault.round, fault.rank) for fault in self.unfired if fault.round is not None]
        return {rank: round_ for round_, rank in sorted(rounds, reverse=True)}

    def spring(self, trapped: orders.Trapped) -> None:
        due = [f for f in self.unfired if f.rank == trapped.rank and f.round is not None]
        if due:
            self._fire(min(due, key=lambda fault: fault.round or 0), trapped.worker, "round")

    def watch(self, command: commands.Command) -> None:
        """Called once the command has been carried out."""
        match command:
            case commands.Note("worker_joined", fields):
                self._alive.add(fields["worker"])
                self._arrivals += 1
                self._enter("starting", self._arrivals - 1, fields["worker"])
            case commands.Note("worker_lost", fields):
                self._recovering |= bool(fields["ranks"])
            case commands.Note("generation"):
                self._phase, self._recovering = "round", False
            case commands.Release():
                self._alive.discard(command.worker)
            case commands.Load():
                self._phase = self._phase if command.background else "loading"
                self._enter("loading", command.rank, command.worker)
            case commands.Start():
                self._phase, self._hosts = "forming", command.hosts
                for rank, worker in enumerate(self._hosts):
                    self._enter("forming", rank, worker)
        if self._recovering and self.unfired:
            for rank, worker in enumerate(self._hosts):
                self._enter("recovering", rank, worker)

    def tick(self, now: float) -> None:
        for dice in self._dice:
            if now >= dice.due and self._alive:
                worker = dice.random.choice(sorted(self._alive))
                phase = "recovering" if self._recovering else self._phase
                self._strike(dice.random.choice(dice.fault.actions), worker, phase)
                dice.wind(now)

    def _enter(self, phase: str, rank: int, worker: int) -> None:
        for fault in self.unfired:
            if (fault.phase, fault.rank) == (phase, rank):
                self._fire(fault, worker, phase)
                return

    def _fire(self, fault: Planned, worker: int, phase: str) -> None:
        if worker in self._alive:
            self.unfired.remove(fault)
            self._strike(fault.action, worker, phase)

    def _strike(self, action: Action, worker: int, phase: str) -> None:
        self._alive.remove(worker)
        self._journal.note("chaos", action=action, worker=worker, phase=phase)
        self._tell(worker, orders.Strike(action))
