"""The promises of recovery, checked against what goes into the machine and what comes out."""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from regrow.errors import ClusterError, RecoveryError, UserCodeError
from regrow.runtime import protocol
from regrow.runtime.scheduler.hosting import REST_SECONDS
from tests.runtime.scheduler.worker import Group, Stopped, UserError, Worker

if TYPE_CHECKING:
    from tests.runtime.scheduler.world import World

LINK_FAULTS = ("break_link", "block_link", "block_start", "hang_in_rank", "spoil_start")
SLOWING = ("slow", "slow_cores", "stutter", "slow_all")
PROMPT_SECONDS = 4
CALM_SECONDS = 15


class Referee:
    def __init__(self, world: World) -> None:
        self.world = world
        self.present: dict[int, dict[int, bool]] = {}
        """For each worker not yet released, its ranks and whether it has said they are loaded."""
        self.kept = 0
        self.settled = self.settled_between_jobs = False
        self.notes: list[protocol.Log] = []
        self.finishes: list[protocol.Finish] = []
        self._tickets: dict[tuple[int, int], int] = {}
        self._backups: dict[int, tuple[int, ...]] = {}
        self._urgent: set[tuple[int, int]] = set()
        self._failed_loads: list[float] = []
        self._blows: dict[int, object] = {}
        self._announced: set[int] = set()
        self._outage: dict[str, Any] | None = None
        self._halted = self._formed = False
        self._stirred = self._last_start = 0.0
        self._ending: float | None = None
        """When the job was cancelled, or its data was found bad."""
        self._stopping = False

    def noted(self, kind: str) -> list[dict[str, Any]]:
        return [vars(note.event) for note in self.notes if note.event.kind == kind]

    def blame(self, workers: Iterable[Worker]) -> None:
        """One blow struck these workers. One that the run has yet to meet is a fault apart."""
        blow = object()
        for worker in workers:
            self._blows[worker.id] = blow if worker.id in self.present else object()

    def hear(self, event: protocol.Event) -> None:
        if isinstance(event, protocol.RankFinished) and self._is_calm():
            self._check_settled(self.world.group.hosts)
        if not isinstance(event, protocol.Trusted | protocol.Loaded):
            self._stirred = self.world.now
        match event:
            case protocol.Joined():
                self.present[event.worker] = {}
            case protocol.Loaded() if event.worker in self.present:
                if self._tickets.get((event.worker, event.rank)) == event.ticket:
                    self.present[event.worker][event.rank] = True
            case protocol.Draining() if not self.world.workers[event.worker].dead:
                self._announced.add(event.worker)
            case protocol.RanksSubmitted():
                self.kept = event.round
            case protocol.Recalled():
                self._announced.add(event.worker)
            case protocol.Cancelled() if event.gently:
                self._stopping |= event.job == len(self.finishes)
            case protocol.Cancelled() if self._ending is None and event.job == len(self.finishes):
                self._ending = self.world.now
            case protocol.Failed() if self._ending is None and self._is_heeded(event):
                self._ending = self.world.now
            case protocol.LoadFailed():
                self._failed_loads.append(self.world.now)
                if self._ending is None and self._is_awaited(event):
                    self._ending = self.world.now

    def see(self, command: protocol.Command) -> None:
        getattr(self, f"_{type(command).__name__.lower()}")(command)

    def rest(self, *, ticked: bool) -> None:
        """Check the machine between two steps."""
        scheduler, now = self.world.scheduler, self.world.now
        deadlines = list(scheduler.deadlines())
        assert scheduler.job is None or min(deadlines, default=math.inf) < math.inf, (
            "a wait has no deadline"
        )
        assert not (ticked and min(deadlines, default=math.inf) <= now), (
            "a deadline passed unheeded"
        )
        if self._ending is not None:
            assert now < self._ending + PROMPT_SECONDS or not scheduler.job, (
                "the end is slow to come"
            )
        if incidents := scheduler.run.budget.incidents:
            self._check_charges([{fault.worker for fault in faults} for faults in incidents])

    def _check_charges(self, incidents: list[set[int | None]]) -> None:
        assert not set().union(*incidents) & self._announced, "an announced preemption was charged"
        assert len(incidents) <= self._faults(), "a charge without a fault"
        blows = [
            {self._blows[worker] for worker in workers}
            for workers in incidents
            if workers <= self._blows.keys()
        ]
        apart = any(len(set(picks)) == len(picks) for picks in itertools.product(*blows))
        assert apart, "one blow was charged twice"

    def replay(self, event: protocol.GenerationEvent) -> None:
        """Deliver the event again, if its generation or its worker is history."""
        world = self.world
        if world.group and event.generation == world.group.number and event.worker in self.present:
            return
        before = self._state()
        answer = [
            command
            for command in world.scheduler.step([event], world.now)
            if not isinstance(command, protocol.Log)
        ]
        assert (answer, self._state()) == ([], before), f"a stale event counted: {event}"

    def close(self) -> None:
        assert not self.present, "workers were left behind"

    def _is_calm(self) -> bool:
        world = self.world
        hidden = world.fate.struck["flap"] or any(
            worker.stalled or not worker.is_up for worker in map(world.workers.get, self.present)
        )
        rests = (at + REST_SECONDS * 2**n for n, at in enumerate(self._failed_loads))
        return world.now > max([self._stirred, *rests]) + CALM_SECONDS and not hidden

    def _check_settled(self, hosts: Iterable[int]) -> None:
        """Left in peace, a run ends up evenly spread, off its draining nodes, with standbys."""
        world, policy = self.world, self.world.scenario.policy
        staying = self.present.keys() - self._announced
        if any(world.fate.struck[kind] for kind in SLOWING):
            return
        if len(staying) < policy.minimum or self._room(staying) < 3 * world.rank_job.ranks:
            return
        hosted, workers = Counter(hosts), min(len(staying), policy.maximum)
        assert staying == self.present.keys(), "a draining worker is still there"
        assert len(hosted) == min(workers, world.rank_job.ranks), "a worker is left idle"
        assert max(hosted.values()) == math.ceil(world.rank_job.ranks / workers), (
            "the load is uneven"
        )
        wanted = 2 if policy.standby and len(staying) > 1 else 1
        copies = self._loaded_copies()
        assert len(copies) == world.rank_job.ranks, "a rank is left unloaded"
        assert set(copies.values()) == {wanted}, "a rank has too few copies, or too many"
        self.settled = True

    def check_held(self) -> None:
        """Between jobs, held ranks settle as they do in training."""
        hold = self.world.scheduler.hold
        if hold.error is not None:
            assert self.world.fate.bad_data or self._faults(), "the hold gave up with no cause"
        elif self._is_calm():
            settled, self.settled = self.settled, False
            self._check_settled(hold.planner.hosts)
            self.settled_between_jobs |= self.settled
            self.settled |= settled

    def _loaded_copies(self) -> Counter[int]:
        return Counter(rank for held in self.present.values() for rank in held if held[rank])

    def _is_heeded(self, event: protocol.Failed) -> bool:
        job = self.world.scheduler.job
        return event.worker in self.present and job is not None and job.number == event.job

    def _is_awaited(self, event: protocol.LoadFailed) -> bool:
        """Whether training stands still for this very load."""
        copy = event.worker, event.rank
        is_current = event.worker in self.present and self._tickets.get(copy) == event.ticket
        is_ready = any(held.get(event.rank) for held in self.present.values())
        is_for_job = self.world.job is self.world.rank_job and not self.world.is_idle
        return is_for_job and is_current and copy in self._urgent and not is_ready

    def _state(self) -> str:
        job = self.world.scheduler.job
        return repr(job and (job.round, job.results, job.error, getattr(job, "generation", None)))

    def _faults(self) -> int:
        blows = {blow for worker, blow in self._blows.items() if worker not in self._announced}
        return len(blows) + sum(self.world.fate.struck[kind] for kind in LINK_FAULTS)

    # One method for each kind of command

    def _runtask(self, task: protocol.RunTask) -> None:
        assert task.worker in self.present

    def _load(self, load: protocol.Load) -> None:
        world, copies = self.world, self.present[load.worker]
        self._tickets[load.worker, load.rank] = load.ticket
        if load.rank in copies:
            return
        self._urgent.discard((load.worker, load.rank))
        if not load.background:
            self._urgent.add((load.worker, load.rank))
            assert not any(held.get(load.rank) for held in self.present.values()), (
                "recovery loads a rank that is ready elsewhere"
            )
            hosted = world.group and world.group.hosts[load.rank] == load.worker
            assert not hosted, "a survivor reloads"
        copies[load.rank] = False
        node, size = world.workers[load.worker].node, world.rank_job.rank_bytes
        on_node = sum(
            len(held) for n, held in self.present.items() if world.workers[n].node == node
        )
        assert len(copies) * size <= world.scenario.worker_bytes, "a worker is out of memory"
        assert on_node * size <= world.scenario.node_bytes, "a node is out of memory"

    def _backup(self, backup: protocol.BackUp) -> None:
        world = self.world
        assert backup.worker in self.present
        self._backups[backup.worker] = backup.ranks
        node, nodes = world.workers[backup.worker].node, Counter()
        nodes.update(world.workers[worker].node for worker in self.present)
        for host in (world.group.hosts[rank] for rank in backup.ranks):
            assert host != backup.worker, "a backup would die with its rank"
            if 2 * max(nodes.values()) <= len(self.present):
                assert world.workers[host].node != node, "a backup would die with its node"

    def _drop(self, drop: protocol.Drop) -> None:
        group = self.world.group
        in_use = group and not self._halted and group.hosts[drop.rank] == drop.worker
        assert not in_use, "a rank is dropped while it trains"
        is_last = self.present[drop.worker][drop.rank] and self._loaded_copies()[drop.rank] == 1
        assert not (self.world.holds and is_last), "a held rank's only copy is dropped"
        del self.present[drop.worker][drop.rank]
        del self._tickets[drop.worker, drop.rank]

    def _start(self, start: protocol.Start) -> None:
        assert len(start.hosts) == self.world.rank_job.ranks
        for rank, host in enumerate(start.hosts):
            assert self.present.get(host, {}).get(rank), "a rank has no host that has it loaded"
        if old := self.world.group:
            assert self._halted, "two generations run at once"
            assert start.generation > old.number
            self._check_handover(old)
        self._last_start = self.world.now
        self._halted = self._formed = False

    def _check_handover(self, old: Group) -> None:
        survivors = old.trusted.keys() & self.present.keys()
        if survivors:
            assert self.kept >= old.round - 1, "more than one round was lost"
            assert self.kept >= max(old.trusted[n] for n in survivors), "a trusted round was lost"
        if old.paused and not old.hurt and len(survivors) == len(old.members):
            assert self.kept == old.round, "a planned move lost a round"
        if old.raised:
            assert len(survivors) < len(old.members), "the user's error was retried"

    def _pause(self, pause: protocol.Pause) -> None:
        group = self.world.group
        assert pause.generation == group.number
        assert pause.worker in group.hosts
        assert self.kept > group.first or self._stopping, "a move came before any progress"

    def _halt(self, halt: protocol.Halt) -> None:
        group = self.world.group
        stalled = any(member.stalled for member in group.members)
        reason = group.hurt or group.paused or group.finished or stalled
        reason |= self._stopping and self.world.scheduler.job is not None and not self._formed
        assert reason or self._ending is not None, "healthy workers were interrupted"
        assert (halt.generation, halt.since, self._halted) == (group.number, self.kept, False)
        self._halted = True

    def _keep(self, keep: protocol.Keep) -> None:
        assert keep.delta.generation == self.world.group.number, "a stale delta was kept"
        assert keep.round > self.kept, "the trusted round went back"
        assert keep.delta.start <= self.kept, "the kept rounds have a gap"
        assert keep.delta.end == keep.round
        self.kept = keep.round

    def _relieve(self, relieve: protocol.Relieve) -> None:
        assert relieve.worker in self.present
        assert self.noted("worker_slow"), "a machine was asked for, and nobody is slow"

    def _release(self, release: protocol.Release) -> None:
        del self.present[release.worker]

    def _log(self, note: protocol.Log) -> None:
        self.notes.append(note)
        fields = vars(note.event)
        if note.event.kind == "halted":
            # A fault during a hand-over is news, so it is told although the run stood still.
            news = self._outage is None or (self._outage["planned"] and not fields["planned"])
            assert news, "one outage was announced twice"
            self._outage = fields
        elif note.event.kind == "resumed":
            assert self._outage, "a resume without a halt"
            assert not (fields["planned"] and fields["rounds_redone"]), "a hand-over redid a round"
            self._outage = None
        elif note.event.kind == "generation":
            assert self.world.group.formed, "a generation counts as running before it formed"
            self._formed = True
        elif note.event.kind == "worker_slow":
            assert any(self.world.fate.struck[kind] for kind in SLOWING), "nobody is slow"
        elif note.event.kind == "worker_lost":
            assert fields["worker"] in self._blows, "a healthy worker was given up"

    def _finish(self, finish: protocol.Finish) -> None:
        self.finishes.append(finish)
        assert not any(map(self._backups.get, self.present)), "a backup outlives its job"
        was_stopping, self._stopping = self._stopping, False
        if isinstance(finish.error, Stopped):
            assert was_stopping, "the stopping of an earlier job counted"
            group = self.world.group
            assert not group or group.hurt or not group.paused or self.kept == group.round
        job = self.world.job
        is_held = self.world.holds or (finish.error is None and getattr(job, "hold", False))
        assert is_held or not any(self.present.values()), "a matrix outlives its job"
        if finish.error is not None:
            assert self._is_deserved(finish.error), f"the run failed: {finish.error!r}"
            self._ending = self._outage = None
            return
        assert self._ending is None, "a job outlived its cancelling"
        assert self._outage is None, "a halt without a resume"
        if isinstance(job, protocol.TasksSubmitted):
            assert finish.results == {index: (job.job, index) for index in range(job.count)}
        elif job.hold:
            assert len(self._loaded_copies()) == job.ranks, "a load ended before its ranks"
        elif job.every_result:
            assert finish.results == dict.fromkeys(range(job.ranks), self.world.group)
        else:
            assert finish.results[0] is self.world.group
            assert self.kept == job.round + self.world.scenario.rounds

    def _is_deserved(self, error: BaseException) -> bool:
        world, scenario = self.world, self.world.scenario
        if isinstance(error, KeyboardInterrupt):
            assert self._ending is not None, "the cancelling of an earlier job counted"
        if isinstance(error, UserError) and "bad data" in str(error):
            assert self._ending is not None, "a load that nobody waited for ended the job"
        if isinstance(error, UserError | KeyboardInterrupt | Stopped):
            return True
        if isinstance(error, UserCodeError):
            return world.group.hung is not None
        if not isinstance(error, RecoveryError | ClusterError):
            return False
        if str(error).startswith("Gave up"):
            return self._faults() > scenario.max_failures
        if str(error).startswith("The data does not fit"):
            return world.group is None and self._room(self.present) < world.rank_job.ranks
        short = (
            len(self.present) < scenario.policy.minimum
            or self._room(self.present) < world.rank_job.ranks
        )
        return short and world.now >= self._last_start + scenario.policy.recovery.wait_seconds

    def _room(self, workers: Iterable[int]) -> float:
        scenario = self.world.scenario
        nodes = Counter(self.world.workers[worker].node for worker in workers)
        size = sum(min(scenario.node_bytes, n * scenario.worker_bytes) for n in nodes.values())
        return size / (self.world.rank_job.rank_bytes or 1)
