"""A simulated driver and cluster around the real state machine, on a clock that jumps."""

from __future__ import annotations

import heapq
import itertools
import math
import random
from collections import Counter, deque
from collections.abc import Callable, Iterable

from regrow.recovery import commands, events
from regrow.recovery.machine import Machine
from tests.recovery.referee import Referee
from tests.recovery.scenario import Scenario
from tests.recovery.worker import Group, UserError, Worker

HORIZON_SECONDS = 2000
HEARTBEAT_SECONDS = 1
PATIENCE_SECONDS = 4
"""A blow whose moment has not come in this long strikes anyway."""


def simulate(scenario: Scenario) -> World:
    world = World(scenario)
    try:
        world.run()
    except Exception as error:
        error.add_note(f"seed {scenario.seed}: {scenario}")
        error.add_note("\n".join(f"{now:8.2f} {item}" for now, item in world.trace))
        raise
    return world


class World:
    def __init__(self, scenario: Scenario) -> None:
        self.scenario = scenario
        self.rng = random.Random(scenario.seed)
        self.machine = Machine(scenario.policy)
        self.referee = Referee(self)
        self.now = 0.0
        self.workers: dict[int, Worker] = {}
        self.group: Group | None = None
        self.job: events.TasksSubmitted | events.RanksSubmitted | None = None
        self.closed = self.bad_data = False
        self.struck: Counter[str] = Counter()
        self.trace: deque[tuple[float, object]] = deque(maxlen=80)
        self._agenda: list[tuple[float, int, Callable, tuple]] = []
        self._order = itertools.count()
        self._inbox: list[events.Event] = []
        self._said: list[events.Event] = []
        self._jobs = deque(scenario.jobs)
        self._blows = deque(scenario.blows)
        self._moments = 0
        self._spoilt_starts = 0
        self._nodes: dict[str, list[Worker]] = {}
        self._gone: set[str] = set()
        self._growth = self.machine.run.policy.maximum - scenario.workers.count

    # Time

    def run(self) -> None:
        self._submit()
        self.after(self.rng.choice([0.1, 0.1, 4]), self._admit)
        self.after(0, self._tick)
        self._await_blow()
        while not self.closed:
            self.now, _, action, args = heapq.heappop(self._agenda)
            assert self.now < HORIZON_SECONDS, "the run hangs"
            action(*args)
        self.referee.close()

    def at(self, time: float, action: Callable, *args) -> None:
        heapq.heappush(self._agenda, (time, next(self._order), action, args))

    def after(self, seconds: float, action: Callable, *args) -> None:
        self.at(self.now + seconds, action, *args)

    def latency(self) -> float:
        draw = self.rng.random()
        return draw * 0.02 if draw < 0.93 else (1 - draw) * 10

    # The driver

    def post(self, *batch: events.Event) -> None:
        if not self._inbox:
            self.after(self.rng.random() * 0.02, self._drain_inbox)
        self._inbox += batch

    def _tick(self) -> None:
        beats = [worker.heartbeat() for worker in self.workers.values() if worker.is_up]
        self.post(*beats, events.Tick())
        soon = [time for time in self.machine.deadlines() if time > self.now]
        self.at(min([self.now + HEARTBEAT_SECONDS, *soon]), self._tick)

    def _drain_inbox(self) -> None:
        batch, self._inbox = self._inbox, []
        self.step(batch)
        if self._said and self.rng.random() < 0.1:
            self.referee.replay(self.rng.choice(self._said))

    def step(self, batch: list[events.Event]) -> None:
        for event in batch:
            if not isinstance(event, events.Heard | events.Tick):
                self.trace.append((self.now, event))
                self.referee.hear(event)
                self.reach(type(event).__name__)
                self.closed |= isinstance(event, events.Closed)
                if isinstance(event, events.GenerationEvent):
                    self._said.append(event)
        for command in self.machine.step(batch, self.now):
            self.trace.append((self.now, command))
            self.referee.see(command)
            self._carry_out(command)
            self.reach(type(command).__name__)
        self.referee.rest()

    def _carry_out(self, command: commands.Command) -> None:
        match command:
            case commands.RunTask() | commands.Load() | commands.Drop():
                self.workers[command.worker].tell(command, self.job)
            case commands.Start():
                self.group = Group(self, command)
                self.group.hurt = not all(member.is_up for member in self.group.members)
                for member in self.group.members:
                    member.tell(command, self.group)
            case commands.Pause():
                self.workers[command.worker].tell(command, self.group)
            case commands.Halt():
                for worker in command.workers:
                    self.workers[worker].tell(command, self.group)
            case commands.Release():
                self._release(self.workers[command.worker])
            case commands.Finish():
                self.group = None
                if command.error is not None:
                    self._jobs.clear()
                self.after(self.latency(), self._submit)

    def _submit(self) -> None:
        self.job = self._jobs.popleft() if self._jobs else None
        self.step([self.job or events.Closed()])

    # The cluster

    def _admit(self) -> None:
        count = self.scenario.workers.count + self.scenario.workers.spares
        self.post(events.Admitted(count))
        for _ in range(count):
            self.after(self.rng.uniform(0.1, 0.5), self._start_worker)

    def _start_worker(self) -> None:
        if self._spoilt_starts:
            self._spoilt_starts -= 1
            self.post(events.StartFailed("exited"))
            self._supply()
            return
        node = self._node_with_room()
        number = len(self.workers)
        worker = self.workers[number] = Worker(self, number, node)
        self._nodes[node].append(worker)
        self.post(events.Joined(number, node, self.scenario.node_bytes))
        if self.scenario.flap_seconds and node == f"node {self.scenario.workers.count - 1}":
            life = self.scenario.flap_seconds * self.rng.uniform(0.5, 1.5)
            self.after(life, self._fell, [worker])

    def _node_with_room(self) -> str:
        for node, workers in self._nodes.items():
            if node not in self._gone and len(workers) < self.scenario.per_node:
                return node
        self._nodes[node := f"node {len(self._nodes)}"] = []
        return node

    def _supply(self) -> None:
        seconds = self.rng.choice(self.scenario.supply_seconds)
        if seconds == math.inf:
            self.struck["famine"] += 1
        else:
            self.after(seconds * self.rng.uniform(1, 2), self._start_worker)

    def _replace(self, worker: Worker) -> None:
        if not worker.replaced:
            worker.replaced = True
            self._supply()

    def _release(self, worker: Worker) -> None:
        worker.dead |= not worker.frozen  # One that is cut off cannot be reached to be ended.
        self._nodes[worker.node].remove(worker)
        self._replace(worker)

    # Blows

    def reach(self, moment: str) -> None:
        if self._blows and self._blows[0].moment == moment:
            self._moments += 1
            if self._moments == self._blows[0].nth:
                self._strike(len(self._blows))

    def _await_blow(self) -> None:
        self._moments = 0
        if self.scenario.impatient:
            self.after(PATIENCE_SECONDS, self._strike, len(self._blows))

    def _strike(self, left: int) -> None:
        if left and left == len(self._blows):
            blow = self._blows.popleft()
            self.after(blow.delay, self._land, blow.kind)
            self._await_blow()

    def _land(self, kind: str) -> None:
        victims = [self.workers[n] for n in self.referee.present if self.workers[n].is_up]
        if victims or kind in ("spoil_start", "cancel"):
            victim = self.rng.choice(victims) if victims else None
            self.trace.append((self.now, f"-- {kind}, at worker {victim and victim.id}"))
            if getattr(self, kind)(victim) is not False:
                self.struck[kind] += 1

    def _hurt(self, workers: Iterable[Worker]) -> None:
        self.referee.blame(workers)
        if self.group and any(worker.id in self.group.ranks for worker in workers):
            self.group.hurt = True

    def _fell(self, workers: list[Worker]) -> None:
        workers = [worker for worker in workers if worker.is_up]
        self._hurt(workers)
        for worker in workers:
            worker.dead = True
        for worker in workers:
            self.after(self.latency(), self.post, *worker.outbox[: self.rng.randrange(4)])
            delay = self.rng.choice([0, 0, 2]) + self.latency()
            self.after(delay + 0.02, self.post, events.Lost(worker.id, "was killed"))
        if self.group and any(worker.id in self.group.ranks for worker in workers):
            self.group.snap(garbage=True)

    def _freeze(self, workers: list[Worker]) -> None:
        workers = [worker for worker in workers if worker.is_up]
        self._hurt(workers)
        seconds = self.rng.choice([8, 12, math.inf])
        for worker in workers:
            worker.frozen = True
            self.after(seconds, worker.thaw)

    def kill(self, victim: Worker) -> None:
        self._fell([victim])

    def kill_newest(self, _: Worker) -> None:
        self._fell([self.workers[max(self.referee.present)]])

    def kill_all(self, _: Worker) -> None:
        self._fell(list(self.workers.values()))

    def lose_node(self, victim: Worker) -> None:
        self._gone.add(victim.node)
        self._fell(self._nodes[victim.node])

    def freeze(self, victim: Worker) -> None:
        self._freeze([victim])

    def freeze_node(self, victim: Worker) -> None:
        self._gone.add(victim.node)
        self._freeze(self._nodes[victim.node])

    def stall_reads(self, victim: Worker) -> None:
        self.referee.blame([victim])
        victim.stalled = True

    def spoil_start(self, _: Worker | None) -> None:
        self._spoilt_starts += 1

    def drain(self, victim: Worker) -> None:
        self._gone.add(victim.node)
        workers = [w for w in self._nodes[victim.node] if w.is_up and not w.draining]
        for worker in workers:
            worker.draining = True
            self.post(events.Draining(worker.id))
            self._replace(worker)
        self.after(self.rng.choice([0.5, 3, 30]), self._fell, workers)

    def arrive(self, _: Worker) -> bool:
        if not self._growth:
            return False
        self._growth -= 1
        self._start_worker()
        return True

    def spoil_data(self, _: Worker) -> None:
        self.bad_data = True

    def cancel(self, _: Worker | None) -> None:
        self.post(events.Cancelled(KeyboardInterrupt()))

    def block_link(self, _: Worker) -> bool:
        """All ranks are alive, but none hears from another."""
        if self.group is None or self.group.stopped:
            return False
        self.group.hurt = self.group.stopped = True
        return True

    def break_link(self, victim: Worker) -> bool:
        if landed := self.block_link(victim):
            self.group.snap()
        return landed

    def hang_in_rank(self, victim: Worker) -> bool:
        if landed := victim.group is self.group and self.block_link(victim):
            self.group.hung = victim
        return landed

    def raise_in_rank(self, victim: Worker) -> bool:
        if landed := victim.group is self.group and self.block_link(victim):
            victim.send(events.RankRaised(victim.id, self.group.number, UserError("in a callback")))
            self.group.snap()
            self.group.raised = True
        return landed
