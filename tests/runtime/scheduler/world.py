"""A simulated driver and cluster around the real state machine, on a clock that jumps."""

from __future__ import annotations

import heapq
import itertools
import math
import random
from collections import deque
from collections.abc import Callable

from regrow.runtime import protocol
from regrow.runtime.scheduler.machine import Scheduler
from tests.runtime.scheduler.fate import Fate
from tests.runtime.scheduler.referee import Referee
from tests.runtime.scheduler.scenario import Scenario, draw
from tests.runtime.scheduler.worker import Group, Worker

HORIZON_SECONDS = 2000
HEARTBEAT_SECONDS = 1


def simulate(scenario: Scenario) -> World:
    world = World(scenario)
    try:
        world.run()
    except Exception as error:
        error.add_note(f"{world.story(last=60)}\n{scenario}")
        if scenario == draw(scenario.seed):
            error.add_note(f"Replay it with: python -m tests.runtime.scheduler {scenario.seed}")
        raise
    return world


class World:
    def __init__(self, scenario: Scenario) -> None:
        self.scenario = scenario
        self.rng = random.Random(scenario.seed)
        self.scheduler = Scheduler(scenario.policy)
        self.referee = Referee(self)
        self.fate = Fate(self)
        self.now = 0.0
        self.workers: dict[int, Worker] = {}
        self.group: Group | None = None
        self.job: protocol.TasksSubmitted | protocol.RanksSubmitted | None = None
        self.rank_job: protocol.RanksSubmitted | None = None
        """The latest job of ranks."""
        self.is_idle = self.holds = self.closed = False
        self.trace: list[tuple[float, object]] = []
        self._agenda: list[tuple[float, int, Callable, tuple]] = []
        self._order = itertools.count()
        self._inbox: list[protocol.Event] = []
        self._said: list[protocol.Event] = []
        self._jobs = deque(scenario.jobs)
        self.nodes: dict[str, list[Worker]] = {}
        self.is_paced = any(getattr(job, "last_round", None) for job in scenario.jobs)
        self.round_seconds: list[float] = []
        self._slow: set[int] = set()
        self._relieved: list[Worker] = []

    def story(self, last: int = 0) -> str:
        return "\n".join(f"{now:8.2f} {item}" for now, item in self.trace[-last:])

    # Time

    def run(self) -> None:
        self._submit()
        self.after(self.rng.choice([0.1, 0.1, 4]), self._admit)
        self.after(0, self._tick)
        self.fate.await_blow()
        while not self.closed:
            self.now, _, action, args = heapq.heappop(self._agenda)
            assert self.now < HORIZON_SECONDS * (4 if self.is_paced else 1), "the run hangs"
            action(*args)
        self.referee.close()

    def at(self, time: float, action: Callable, *args) -> None:
        heapq.heappush(self._agenda, (time, next(self._order), action, args))

    def after(self, seconds: float, action: Callable, *args) -> None:
        self.at(self.now + seconds, action, *args)

    def latency(self) -> float:
        luck = self.rng.random()
        return luck * 0.02 if luck < 0.93 else (1 - luck) * 10

    # The driver

    def post(self, *batch: protocol.Event) -> None:
        if not self._inbox:
            self.after(self.rng.random() * 0.02, self._drain_inbox)
        self._inbox += batch

    def _tick(self) -> None:
        for number in self.referee.present:
            self.workers[number].beat()
        self.post(protocol.Tick())
        soon = [time for time in self.scheduler.deadlines() if time > self.now]
        self.at(min([self.now + HEARTBEAT_SECONDS, *soon]), self._tick)

    def _drain_inbox(self) -> None:
        batch, self._inbox = self._inbox, []
        self.step(batch)
        if self._said and self.rng.random() < 0.1:
            self.referee.replay(self.rng.choice(self._said))

    def step(self, batch: list[protocol.Event]) -> None:
        for event in batch:
            if not isinstance(event, protocol.Heartbeat | protocol.Tick | protocol.Paced):
                self.trace.append((self.now, event))
                self.referee.hear(event)
                self.fate.reach(type(event).__name__)
                self.closed |= isinstance(event, protocol.Closed)
                if isinstance(event, protocol.GenerationEvent):
                    self._said.append(event)
        for command in self.scheduler.step(batch, self.now):
            self.trace.append((self.now, command))
            self.referee.see(command)
            self._carry_out(command)
            is_note = isinstance(command, protocol.Log)
            self.fate.reach(command.event.kind if is_note else type(command).__name__)
        self.referee.rest(ticked=protocol.Tick() in batch)

    def _carry_out(self, command: protocol.Command) -> None:
        match command:
            case protocol.RunTask() | protocol.Drop():
                self.workers[command.worker].tell(command, self.job)
            case protocol.Load():
                is_for_job = self.job is self.rank_job and not self.is_idle
                self.workers[command.worker].tell(command, self.job if is_for_job else None)
            case protocol.Start():
                self.group = Group(self, command)
                self.group.stopped, self.fate.firewall = self.fate.firewall, False
                down = not all(member.is_up for member in self.group.members)
                self.group.hurt = self.group.stopped or down
                for member in self.group.members:
                    member.tell(command, self.group)
            case protocol.Pause():
                self.workers[command.worker].tell(command, self.group)
            case protocol.Halt():
                for worker in command.workers:
                    self.workers[worker].tell(command, self.group)
            case protocol.Release():
                self._release(self.workers[command.worker])
            case protocol.Relieve():
                (self._slow.add if command.wanted else self._slow.discard)(command.worker)
                if command.wanted and self.scenario.has_room:
                    self.after(self.rng.uniform(1, 10), self._relieve, self.workers[command.worker])
            case protocol.Finish():
                self.group, self.is_idle = None, True
                self.holds |= command.error is None and getattr(self.job, "hold", False)
                if command.error is not None and not self.holds:
                    self._jobs.clear()
                self.after(self.rng.choice(self.scenario.pause_seconds), self._submit)

    def _submit(self) -> None:
        if self.holds:
            self.referee.check_held()
        self.job, self.is_idle = self._jobs.popleft() if self._jobs else None, False
        if isinstance(self.job, protocol.RanksSubmitted):
            self.rank_job = self.job
        self.step([self.job or protocol.Closed()])

    # The cluster

    def _admit(self) -> None:
        count = self.scenario.workers.count + self.scenario.workers.spares
        self.post(protocol.Admitted(count))
        for _ in range(count):
            self.after(self.rng.uniform(0.1, 0.5), self.start_worker)

    def start_worker(self) -> None:
        if self.fate.spoilt_starts:
            self.fate.spoilt_starts -= 1
            self.post(protocol.StartFailed("exited"))
            self._supply()
            return
        node = self._node_with_room()
        number = len(self.workers)
        worker = self.workers[number] = Worker(self, number, node)
        self.nodes[node].append(worker)
        self.post(protocol.Joined(number, node, self.scenario.node_bytes))
        if node == self.fate.flapping:
            self.after(
                self.scenario.flap_seconds * self.rng.uniform(0.5, 1.5), self.fate.fell, [worker]
            )

    def _node_with_room(self) -> str:
        for node, workers in self.nodes.items():
            if node not in self.fate.gone and len(workers) < self.scenario.per_node:
                return node
        self.nodes[node := f"node {len(self.nodes)}"] = []
        return node

    def _supply(self) -> None:
        seconds = self.rng.choice(self.scenario.supply_seconds)
        if seconds == math.inf:
            self.fate.struck["famine"] += 1
        else:
            self.after(seconds * self.rng.uniform(1, 2), self.start_worker)

    def replace(self, worker: Worker) -> None:
        if worker in self._relieved:
            self._relieved.remove(worker)
        elif not worker.replaced and self._relieved:
            self._relieved.pop()  # It takes the vacant place.
        elif not worker.replaced:
            self._supply()
        worker.replaced = True

    def _relieve(self, worker: Worker) -> None:
        if worker.id in self._slow and not (worker.replaced or worker in self._relieved):
            self._relieved.append(worker)
            self.fate.gone.add(worker.node)
            self.start_worker()

    def _release(self, worker: Worker) -> None:
        worker.dead |= not worker.frozen  # One that is cut off cannot be reached to be ended.
        self.nodes[worker.node].remove(worker)
        self.replace(worker)
