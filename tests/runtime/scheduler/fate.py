"""Deals a scenario's blows, each at its moment."""

from __future__ import annotations

import math
from collections import Counter, deque
from collections.abc import Iterable
from typing import TYPE_CHECKING

from regrow.runtime import protocol
from tests.runtime.scheduler.worker import Stopped, UserError, Worker

if TYPE_CHECKING:
    from tests.runtime.scheduler.world import World

PATIENCE_SECONDS = 4
"""A blow whose moment has not come in this long strikes anyway."""


class Fate:
    def __init__(self, world: World) -> None:
        self.world = world
        self.struck: Counter[str] = Counter()
        self.gone: set[str] = set()
        """The nodes that take no more workers."""
        self.flapping: str | None = None
        self.bad_data = self.firewall = False
        self.spoilt_starts = 0
        self.outage_until = 0.0
        self._blows = deque(world.scenario.blows)
        self._moments = 0
        self._growth = world.scenario.policy.maximum - world.scenario.workers.count

    def reach(self, moment: str) -> None:
        if self._blows and self._blows[0].moment == moment:
            self._moments += 1
            if self._moments == self._blows[0].nth:
                self._strike(len(self._blows))

    def await_blow(self) -> None:
        self._moments = 0
        if self.world.scenario.impatient:
            self.world.after(PATIENCE_SECONDS, self._strike, len(self._blows))

    def _strike(self, left: int) -> None:
        if left and left == len(self._blows):
            blow = self._blows.popleft()
            self.world.after(blow.delay, self._land, blow.kind)
            self.await_blow()

    def _land(self, kind: str) -> None:
        victims = [
            self.world.workers[n] for n in self.world.referee.present if self.world.workers[n].is_up
        ]
        if victims or kind in ("spoil_start", "cancel"):
            victim = self.world.rng.choice(victims) if victims else None
            self.world.trace.append(
                (self.world.now, f"-- {kind}, at worker {victim and victim.id}")
            )
            if getattr(self, kind)(victim) is not False:
                self.struck[kind] += 1

    def _hurt(self, workers: Iterable[Worker]) -> None:
        self.world.referee.blame(workers)
        if self.world.group and any(worker.id in self.world.group.ranks for worker in workers):
            self.world.group.hurt = True

    def fell(self, workers: list[Worker]) -> None:
        workers = [worker for worker in workers if worker.is_up]
        self._hurt(workers)
        for worker in workers:
            worker.dead = True
        for worker in workers:
            self.world.after(
                self.world.latency(), self.world.post, *worker.outbox[: self.world.rng.randrange(4)]
            )
            delay = self.world.rng.choice([0, 0, 2]) + self.world.latency()
            self.world.after(delay + 0.02, self.world.post, protocol.Lost(worker.id, "was killed"))
        if self.world.group and any(worker.id in self.world.group.ranks for worker in workers):
            self.world.group.snap(garbage=True)

    def _freeze(self, workers: list[Worker]) -> None:
        workers = [worker for worker in workers if worker.is_up]
        self._hurt(workers)
        seconds = self.world.rng.choice([8, 12, math.inf])
        for worker in workers:
            worker.frozen = True
            self.world.after(seconds, worker.thaw)

    # One method for each kind of blow. False means that it missed.

    def kill(self, victim: Worker) -> None:
        self.fell([victim])

    def kill_newest(self, _: Worker) -> None:
        self.fell([self.world.workers[max(self.world.referee.present)]])

    def kill_oldest(self, _: Worker) -> None:
        self.fell([next(worker for worker in self.world.workers.values() if worker.is_up)])

    def kill_all(self, _: Worker) -> None:
        self.fell(list(self.world.workers.values()))

    def lose_node(self, victim: Worker) -> None:
        self.gone.add(victim.node)
        self.fell(self.world.nodes[victim.node])

    def freeze(self, victim: Worker) -> None:
        self._freeze([victim])

    def freeze_node(self, victim: Worker) -> None:
        self.gone.add(victim.node)
        self._freeze(self.world.nodes[victim.node])

    def flap(self, victim: Worker) -> bool:
        """The node kills its workers, and each one that it is sent from now on."""
        if landed := self.flapping is None:
            self.flapping = victim.node
            self.fell(self.world.nodes[victim.node])
        return landed

    def hiccup(self, victim: Worker) -> bool:
        """The worker's mail is held up, but not for long enough to count as silence."""
        if landed := not victim.muted_until:
            victim.muted_until = self.world.now + 3
        return landed

    def stall_reads(self, victim: Worker) -> None:
        self.world.referee.blame([victim])
        victim.stalled = True

    def spoil_start(self, _: Worker | None) -> None:
        self.spoilt_starts += 1

    def drain(self, victim: Worker) -> None:
        self.gone.add(victim.node)
        workers = [w for w in self.world.nodes[victim.node] if w.is_up and not w.draining]
        for worker in workers:
            worker.draining = True
            self.world.post(protocol.Draining(worker.id))
            self.world.replace(worker)
        self.world.after(
            self.world.rng.choice(self.world.scenario.notice_seconds), self.fell, workers
        )

    def arrive(self, _: Worker) -> bool:
        if not self._growth:
            return False
        self._growth -= 1
        self.world.start_worker()
        return True

    def spoil_data(self, _: Worker) -> None:
        self.bad_data = True

    def spoil_background(self, _: Worker) -> None:
        """For a while the loads that training does not wait for fail, which must end no job."""
        self.outage_until = self.world.now + 8

    def cancel(self, _: Worker | None) -> None:
        """It names the job last submitted, which may be over by the time that it arrives."""
        if job := self.world.job:
            self.world.post(protocol.Cancelled(job.job, KeyboardInterrupt()))

    def block_start(self, _: Worker) -> None:
        """The next generation cannot connect."""
        self.firewall = True

    def block_link(self, _: Worker) -> bool:
        """All ranks are alive, but none hears from another."""
        if self.world.group is None or self.world.group.stopped:
            return False
        self.world.group.hurt = self.world.group.stopped = True
        return True

    def break_link(self, victim: Worker) -> bool:
        if landed := self.block_link(victim):
            self.world.group.snap()
        return landed

    def hang_in_rank(self, victim: Worker) -> bool:
        if landed := victim.group is self.world.group and self.block_link(victim):
            self.world.group.hung = victim
        return landed

    def raise_in_rank(self, victim: Worker) -> bool:
        if landed := victim.group is self.world.group and self.block_link(victim):
            victim.send(
                protocol.RankRaised(victim.id, self.world.group.number, UserError("in a callback"))
            )
            self.world.group.snap()
            self.world.group.raised = True
        return landed

    def _host(self, victim: Worker) -> Worker:
        members = self.world.group.members if self.world.group else [victim]
        return victim if victim in members else members[0]

    def slow(self, victim: Worker) -> None:
        self._host(victim).available = 0.2

    def slow_cores(self, victim: Worker) -> None:
        self._host(victim).core_speed = 0.5

    def stutter(self, victim: Worker) -> None:
        """It runs a fifth of the time, in stretches that outlast a level of a tree."""
        self.slow(victim)
        self._host(victim).stutters = True

    def recover(self, _: Worker) -> None:
        for worker in self.world.workers.values():
            worker.available, worker.core_speed, worker.stutters = 1, 1, False

    def slow_all(self, _: Worker) -> None:
        for worker in self.world.workers.values():
            worker.available = 0.3

    def slow_round(self, victim: Worker) -> None:
        self._host(victim).delay = 8

    def give_way(self, _: Worker) -> None:
        """The provisioner ends all workers. It may have learnt late that the run goes on."""
        workers = [self.world.workers[number] for number in self.world.referee.present]
        self.world.post(*(protocol.Recalled(worker.id) for worker in workers))
        self.fell(workers)

    def stop(self, _: Worker) -> None:
        self.world.post(protocol.Cancelled(self.world.job.job, Stopped(), gently=True))
