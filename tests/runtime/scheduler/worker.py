"""Simulated workers, and the collective that they train in."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

from regrow.runtime import protocol

if TYPE_CHECKING:
    from tests.runtime.scheduler.world import World

ROUND_SECONDS = 0.3


class UserError(Exception):
    pass


class Stopped(Exception):
    pass


@dataclass(frozen=True)
class Delta:
    generation: int
    start: int
    end: int


class Group:
    """One generation's communicator. A round ends only while every host takes part."""

    def __init__(self, world: World, start: protocol.Start) -> None:
        self.world = world
        self.job = world.job
        self.number, self.hosts = start.generation, start.hosts
        self.members = [world.workers[worker] for worker in dict.fromkeys(start.hosts)]
        self.ranks: dict[int, list[int]] = {}
        for rank, host in enumerate(start.hosts):
            self.ranks.setdefault(host, []).append(rank)
        self.first = self.round = self.sent = world.referee.kept
        self.trusted = dict.fromkeys(start.hosts, self.round)
        self.joined = 0
        self.formed = self.stopped = self.voted = self.paused = self.finished = self.raised = False
        self.hurt = False
        """Whether a fault has touched it."""
        self.hung: Worker | None = None

    def __repr__(self) -> str:
        return f"Group({self.number})"

    def join(self) -> None:
        self.joined += 1
        if self.joined == len(self.members) and self._is_whole():
            self.formed = True
            for member in self.members:
                member.send(protocol.Formed(member.id, self.number))
            self._go_on()

    def snap(self, *, garbage: bool = False) -> None:
        """Most peers of a broken link raise, and the others hang."""
        garbage &= not self.stopped
        self.hurt = self.stopped = True
        rng = self.world.rng
        for member in self.members:
            if member.group is self and not self.finished and rng.random() < 0.8:
                if garbage and rng.random() < 0.3:
                    event = protocol.RankRaised(member.id, self.number, ValueError("garbage"))
                else:
                    event = protocol.LinkBroke(member.id, self.number, "a link broke")
                member.after(self.world.latency(), member.send, event)

    def _is_whole(self) -> bool:
        return not self.stopped and all(member.is_up for member in self.members)

    def _go_on(self) -> None:
        last = self.job.round + self.world.scenario.rounds
        if self.job.every_result:
            self.world.after(ROUND_SECONDS, self._finish)
        elif self.round == last:
            self._finish()
        elif self.voted and self.round > self.first:
            self.paused = self.stopped = True
            self._say(lambda worker, rank: protocol.RankPaused(worker, self.number, rank))
        else:
            if self.round + 1 == last:
                self.world.fate.reach("last round")
            self.world.after(self._round_seconds(), self._end_round)

    def _round_seconds(self) -> float:
        """How long the next round takes. Each host is told how it will have spent that time."""
        world = self.world
        if self.job.last_round is None:
            return ROUND_SECONDS
        work = world.scenario.work
        cpu = {
            member: {
                rank: ROUND_SECONDS * work[rank % len(work)] / member.core_speed
                for rank in self.ranks[member.id]
            }
            for member in self.members
        }
        busy = {
            member: sum(cpu[member].values()) / member.available * world.rng.uniform(1, 1.15)
            + member.take_delay()
            for member in self.members
        }
        # While a worker that stutters is stopped, so are its peers.
        stopped = min(member.available if member.stutters else 1 for member in self.members)
        seconds = max(busy[m] / (1 if m.stutters else stopped) for m in self.members)
        for member in self.members:
            member.spend(seconds + 0.05, busy[member], cpu[member])
        world.round_seconds.append(seconds)
        return seconds

    def _end_round(self) -> None:
        if self._is_whole():
            self.round += 1
            early = self.world.rng.randint(1, len(self.members))
            members = self.world.rng.sample(self.members, len(self.members))
            self._trust(members[:early])
            self.world.after(0.05, self._catch_up, members[early:])

    def _catch_up(self, late: list[Worker]) -> None:
        if self._is_whole():
            self._trust(late)
            self._go_on()

    def _trust(self, members: list[Worker]) -> None:
        for member in members:
            self.trusted[member.id] = self.round
            if member.id == self.hosts[0]:
                self._report(delta=self.sent == self.first or self.world.rng.random() < 0.3)

    def _report(self, *, delta: bool) -> None:
        rounds = Delta(self.number, self.sent, self.round) if delta else None
        self.members[0].send(protocol.Trusted(self.hosts[0], self.number, self.round, rounds))
        if delta:
            self.sent = self.round

    def _finish(self) -> None:
        if self._is_whole():
            self.finished = self.stopped = True
            if self.sent < self.round:
                self._report(delta=True)
            self._say(lambda worker, rank: protocol.RankFinished(worker, self.number, rank, self))

    def _say(self, event: Callable[[int, int], protocol.Event]) -> None:
        for rank, host in enumerate(self.hosts):
            self.world.workers[host].send(event(host, rank))


class Worker:
    def __init__(self, world: World, number: int, node: str) -> None:
        self.world, self.id, self.node = world, number, node
        self.dead = self.frozen = self.stalled = self.draining = self.replaced = False
        self.group: Group | None = None
        self.muted_until = 0.0
        self.available = self.core_speed = 1.0
        self.stutters = self.in_nccl = False
        self.delay = 0.0
        """What its next round takes on top."""
        self._pace: protocol.Paced | None = None
        self.outbox: list[protocol.Event] = []
        self._copies: dict[int, list[bool]] = {}
        self._tickets: dict[int, int] = {}
        self._fitted: dict[int, object] = {}
        """The job that each copy is ready for."""
        self._abandoned = 0
        self._backlog: list[tuple[Callable, tuple]] = []
        self._last_order = 0.0

    @property
    def is_up(self) -> bool:
        return not (self.dead or self.frozen)

    def after(self, seconds: float, action: Callable, *args) -> None:
        self.world.after(seconds, self._act, action, args)

    def thaw(self) -> None:
        self.frozen = False
        backlog, self._backlog = self._backlog, []
        for action, args in backlog:
            self._act(action, args)

    def tell(self, order: protocol.Command, context: object) -> None:
        self._last_order = max(self._last_order, self.world.now + self._delay())
        self.world.at(self._last_order, self._act, self._obey, (order, context))

    def send(self, event: protocol.Event) -> None:
        if not self.outbox:
            self.after(self._delay(), self._flush)
        self.outbox.append(event)

    def take_delay(self) -> float:
        delay, self.delay = self.delay, 0
        return delay

    def spend(self, seconds: float, busy: float, cpu: dict[int, float]) -> None:
        if (old := self._pace) and old.cpu.keys() == cpu.keys():
            seconds, busy = old.seconds + seconds, old.busy + busy
            cpu = {rank: old.cpu[rank] + cpu[rank] for rank in cpu}
        self._pace = protocol.Paced(self.id, self.core_speed, seconds, busy, cpu)

    def _report_pace(self) -> None:
        """Each figure is off by as much as a real one is."""
        pace, self._pace = self._pace or protocol.Paced(self.id, self.core_speed), None
        noise = partial(self.world.rng.gauss, 1, 0.12)
        busy = min(pace.seconds, pace.busy * noise())
        self.world.post(replace(pace, speed=pace.speed * noise(), busy=busy))

    def beat(self) -> None:
        if not self.is_up or self.world.now < self.muted_until:
            return
        self.world.post(self._heartbeat())
        if self.world.is_paced:
            self._report_pace()
        if group := self.group:
            self.send(protocol.Trusted(self.id, group.number, group.trusted[self.id]))

    def _heartbeat(self) -> protocol.Heartbeat:
        return protocol.Heartbeat(self.id, progressed=not self.stalled)

    def _delay(self) -> float:
        return max(0, self.muted_until - self.world.now) + self.world.latency()

    def _flush(self) -> None:
        self.world.post(self._heartbeat(), *self.outbox)
        self.outbox = []

    def _act(self, action: Callable, args: tuple) -> None:
        if self.frozen:
            self._backlog.append((action, args))
        elif not self.dead:
            action(*args)

    def _obey(self, order: protocol.Command, context) -> None:
        match order:
            case protocol.RunTask():
                done = protocol.TaskDone(
                    self.id, context.job, order.index, (context.job, order.index)
                )
                self._read(partial(protocol.Failed, self.id, context.job), lambda: self.send(done))
            case protocol.Load():
                self._load(order, context)
            case protocol.Drop():
                del self._copies[order.rank]
            case protocol.Start():
                assert all(self._copies[rank] for rank in context.ranks[self.id])
                jobs = {self._fitted[rank] for rank in context.ranks[self.id]}
                assert jobs == {context.job}, "a rank starts with another job's state"
                assert not self.in_nccl, "a rank starts on a GPU that is stuck"
                self.group = context
                context.join()
            case protocol.Pause():
                context.voted = True
            case protocol.Halt():
                self._halt(context, order.since)

    def _load(self, order: protocol.Load, job: object) -> None:
        built = self._copies.setdefault(order.rank, [])

        self._tickets[order.rank] = order.ticket

        def answer() -> None:
            built.append(True)
            if self._tickets[order.rank] == order.ticket:
                self._fitted[order.rank] = job
            self.send(protocol.Loaded(self.id, order.rank, order.ticket))

        failed = partial(protocol.LoadFailed, self.id, order.rank, order.ticket)
        if built:
            self.after(0.05, answer)
        elif order.background and self.world.now < self.world.fate.outage_until:
            self.after(self.world.rng.uniform(0, 3), self.send, failed(OSError("no store")))
        else:
            self._read(failed, answer)

    def _read(self, failed: Callable, answer: Callable[[], None]) -> None:
        if self.world.fate.bad_data:
            self.send(failed(UserError("bad data")))
        elif not self.stalled:
            self.after(
                self.world.rng.uniform(0.2, 1.5) * self.world.scenario.load_seconds / 1.5, answer
            )

    def _halt(self, group: Group, since: int) -> None:
        self.group, group.stopped = None, True
        was_left = group.formed and len(group.hosts) > 1 and not (group.paused or group.finished)
        self.in_nccl |= was_left and self.world.scenario.policy.gpus
        if (trusted := group.trusted[self.id]) > since:
            self.send(
                protocol.Trusted(
                    self.id, group.number, trusted, Delta(group.number, since, trusted)
                )
            )
        self._abandoned += group.hurt and self.world.rng.random() < 0.6
        ranks = group.ranks[self.id]
        stuck = {ranks[0]: "in the callback"} if group.hung is self else {}
        busy = dict.fromkeys(ranks, 1.0)
        self.send(protocol.Halted(self.id, group.number, self._abandoned, stuck, busy))
