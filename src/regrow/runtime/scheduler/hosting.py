"""Which workers hold or load which ranks, and the steps toward a better placement."""

from __future__ import annotations

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from regrow import journal
from regrow.runtime.protocol import Drop, Load, Loaded, LoadFailed
from regrow.runtime.scheduler import placement
from regrow.runtime.scheduler.job import SchedulerState


@dataclass
class Copy:
    """One rank's shard on one worker, loaded or not."""

    asked: float
    background: bool
    loaded: bool = False
    round: int = 0
    """The round that it was last brought up to."""
    ticket: int | None = None
    """Names the `Load` under way, so that the answer to one since dropped is not mistaken."""
    stale: bool = False
    """Whether it was loaded for an earlier job, and is still being fitted to this one."""


class Copies:
    """Every worker's copies of ranks."""

    def __init__(self, run: SchedulerState) -> None:
        self._run = run
        self._copies: defaultdict[int, dict[int, Copy]] = defaultdict(dict)
        self.load_seconds = math.inf
        """The quickest load so far. Slower ones have queued, or had a slow worker."""

    def on(self, worker: int) -> Mapping[int, Copy]:
        return self._copies.get(worker, {})

    def holders(self, *, loaded: bool) -> defaultdict[int, set[int]]:
        """The workers of each rank. Unless `loaded`, those still loading it count too."""
        holders = defaultdict(set)
        for worker, copies in self._copies.items():
            for rank, copy in copies.items():
                if copy.loaded or not loaded:
                    holders[rank].add(worker)
        return holders

    def is_working(self, worker: int) -> bool:
        return any(copy.ticket is not None for copy in self.on(worker).values())

    def is_reading(self, worker: int) -> bool:
        return not all(copy.loaded for copy in self.on(worker).values())

    def load(self, worker: int, rank: int, round_: int, *, background: bool) -> None:
        if not self.is_working(worker):
            self._run.roster[worker].progressed = self._run.now
        if rank not in self._copies[worker]:
            self._copies[worker][rank] = Copy(self._run.now, background)
            self._run.note(journal.RankLoading(worker, rank, background))
        copy = self._copies[worker][rank]
        copy.round, copy.ticket = round_, next(self._run.tickets)
        self._run.commands.append(Load(worker, rank, copy.ticket, background))

    def renew(self, round_: int, *, only_unfinished: bool) -> None:
        """Have the copies that an earlier job has left fitted to the next."""
        for worker, copies in self._copies.items():
            for rank, copy in copies.items():
                if copy.ticket is not None or not only_unfinished:
                    self._run.roster[worker].progressed = self._run.now
                    copy.stale = copy.loaded
                    self.load(worker, rank, round_, background=copy.background and not copy.loaded)

    def arrive(self, event: Loaded) -> bool:
        """Returns whether there is now a usable copy where there was none."""
        copy = self.on(event.worker).get(event.rank)
        if copy is None or copy.ticket != event.ticket:
            return False
        copy.ticket = None
        was_stale, copy.stale = copy.stale, False
        if copy.loaded:
            return was_stale
        copy.loaded = True
        seconds = self._run.now - copy.asked
        self.load_seconds = min(self.load_seconds, seconds)
        self._run.note(journal.RankLoaded(event.worker, event.rank, copy.background, seconds))
        return True

    def drop(self, worker: int, rank: int) -> None:
        del self._copies[worker][rank]
        self._run.commands.append(Drop(worker, rank))

    def keep_only(self, wanted: Collection[tuple[int, int]]) -> None:
        """Drop every copy but the wanted pairs of rank and worker."""
        for worker, copies in self._copies.items():
            for rank in [rank for rank in copies if (rank, worker) not in wanted]:
                self.drop(worker, rank)

    def forget(self, worker: int) -> Mapping[int, Copy]:
        return self._copies.pop(worker, {})


CATCH_UP_ROUNDS = 8
"""How far an idle copy may fall behind. Catching up sends a number for each row and output."""
REST_SECONDS = 10
"""The pause after a worker's first failed load. It doubles with each further one."""


class ShardPlanner:
    """Steers the copies of the ranks toward a balanced placement, with standbys if asked for."""

    def __init__(self, run: SchedulerState, ranks: int, rank_bytes: int) -> None:
        self._run = run
        self._ranks = ranks
        self.rank_bytes = rank_bytes
        self.base_bytes = 0
        self._candidates: list[placement.Candidate] = []
        self._chosen: list[placement.Candidate] = []
        self._standby: dict[int, int] = {}
        self._standby_ready = False
        self._planned_for: object = None
        self.copies = Copies(run)
        self.hosts: tuple[int, ...] = ()
        """Each rank's worker in the latest generation, or since."""
        self.target: dict[int, int] = {}
        self.room = 0
        """How many ranks fit on the workers that may train."""
        self.resting: dict[int, float] = {}
        """The workers whose load has failed, and until when they get none in the background."""
        self._failures: Counter[int] = Counter()

    def plan(self) -> None:
        """Choose the target, starting from the hosts."""
        run, policy, hosts = self._run, self._run.policy, self.hosts
        self._candidates = run.roster.candidates(
            self._ranks, self.rank_bytes, self.base_bytes, run.now
        )
        if self._planned_for == (situation := (self._candidates, hosts, run.roster.coming)):
            return
        self._planned_for = situation
        self._chosen, self.target = self._place(self._candidates)
        self.room = placement.capacity(self._chosen)
        if policy.standby:
            staying = [
                candidate
                for candidate in self._candidates
                if not run.roster[candidate.worker].draining
            ]
            holders = self.copies.holders(loaded=False)
            self._standby = placement.standbys(staying, self.target, holders)

    def preview(self, speeds: Mapping[int, float]) -> dict[int, int]:
        """The target that the workers would get at these speeds."""
        return self._place([replace(c, speed=speeds[c.worker]) for c in self._candidates])[1]

    def _place(
        self, candidates: Sequence[placement.Candidate]
    ) -> tuple[list[placement.Candidate], dict[int, int]]:
        run, policy = self._run, self._run.policy
        previous = {
            rank: worker
            for rank, worker in (*self.target.items(), *enumerate(self.hosts))
            if worker in run.roster and rank in self.copies.on(worker)
        }
        if not self.hosts:
            previous = self._readers() | previous
        chosen = placement.choose_candidates(
            candidates, self._ranks, previous, minimum=policy.minimum, maximum=policy.maximum
        )
        if not policy.may_crowd(self._ranks):
            chosen[: self._ranks] = [replace(each, speed=1) for each in chosen[: self._ranks]]
        expected = min(policy.maximum, max(policy.minimum, len(chosen) + run.roster.coming))
        holders = self.copies.holders(loaded=False)
        empty = expected - len(chosen)
        return chosen, placement.balance(chosen, self._ranks, previous, holders, empty)

    def _readers(self) -> dict[int, int]:
        """For each rank, the worker that has fetched the rows in its middle."""
        run = self._run
        middles = ((2 * n + 1) * len(run.readers) // (2 * self._ranks) for n in range(self._ranks))
        readers = enumerate(map(run.readers.get, middles))
        return {rank: who for rank, who in readers if who is not None and who in run.roster}

    def ready(self) -> tuple[int, ...] | None:
        """The best placement that could start now."""
        holders = self.copies.holders(loaded=True)
        hosts = placement.nearest(self._ranks, holders, self.target, dict(enumerate(self.hosts)))
        stale = (self.copies.on(worker)[rank].stale for rank, worker in enumerate(hosts or ()))
        return None if any(stale) else hosts

    def drained(self) -> list[int]:
        """The workers with a preemption notice that nothing needs any more."""
        draining = [worker for worker, member in self._run.roster.items() if member.draining]
        needed = {*self.hosts, *self.target.values()} if draining else set()
        return [worker for worker in draining if worker not in needed]

    def rescue(self, round_: int) -> None:
        """While training stands still, load only the ranks that have no copy, and lose none."""
        loaded, held = self.copies.holders(loaded=True), self.copies.holders(loaded=False)
        space = self._space()
        for rank, worker in self.target.items():
            if loaded[rank] or worker in held[rank]:
                continue
            others = () if held[rank] else (candidate.worker for candidate in self._chosen)
            for host in itertools.chain([worker], others):
                if space.fits(host) or self._make_room(host, space):
                    space.take(host)
                    self.copies.load(host, rank, round_, background=False)
                    break

    def improve(self, round_: int) -> None:
        """While training runs, prepare moves and standbys, one read at a time on each worker."""
        hosts, wanted = self.hosts, [*self.target.items(), *self._standby.items()]
        self.copies.keep_only({*enumerate(hosts), *wanted})
        space = self._space()
        behind = round_ - max(CATCH_UP_ROUNDS, round_ // 32)
        for rank, worker in wanted:
            copy = self.copies.on(worker).get(rank)
            if copy is None:
                is_free = not (self.copies.is_reading(worker) or worker in self.resting)
                if is_free and space.fits(worker):
                    space.take(worker)
                    self.copies.load(worker, rank, round_, background=True)
            elif hosts[rank] == worker:
                copy.round = round_
            elif copy.ticket is None and copy.round <= behind:
                self.copies.load(worker, rank, round_, background=True)
        self._report_standby()

    def survives(self, event: LoadFailed, running: Sequence[int]) -> bool:
        """Drop the copy whose load failed, unless the job must fail with it."""
        run, worker, rank = self._run, event.worker, event.rank
        copy = self.copies.on(worker).get(rank)
        if copy is None or copy.ticket != event.ticket:
            return True
        # A background load that is needed by now gets a try of its own as an urgent one.
        is_spare = copy.background and not copy.loaded
        is_spare |= bool(self.copies.holders(loaded=True)[rank] - {worker})
        if not is_spare or (running and running[rank] == worker):
            return False
        self.copies.drop(worker, rank)
        self._standby_ready = False
        if not (failures := self._failures[worker]):
            message = f"Worker {worker} could not load rank {rank}, and will try again later"
            run.note(journal.Warned(f"{message}: {event.error}"))
        self._failures[worker] += 1
        self.resting[worker] = run.now + REST_SECONDS * 2 ** min(failures, 6)
        return True

    def wake(self) -> bool:
        """Returns whether a worker's rest has ended."""
        before, now = len(self.resting), self._run.now
        self.resting = {worker: until for worker, until in self.resting.items() if until > now}
        return len(self.resting) < before

    def _report_standby(self) -> None:
        loaded = self.copies.holders(loaded=True)
        ready = bool(self._standby) and all(len(loaded[rank]) > 1 for rank in range(self._ranks))
        if ready and not self._standby_ready:
            self._run.note(journal.StandbyReady())
        self._standby_ready = ready

    def lose(self, worker: int) -> Mapping[int, bool]:
        """Forget the worker. Returns the ranks of which it had the best copy, and if loaded."""
        gone = self.copies.forget(worker)
        self._standby_ready &= not gone
        loaded, held = self.copies.holders(loaded=True), self.copies.holders(loaded=False)
        return {
            rank: copy.loaded
            for rank, copy in gone.items()
            if not (loaded if copy.loaded else held)[rank]
        }

    def _space(self) -> placement.Space:
        taken = (
            candidate.worker
            for candidate in self._candidates
            for _ in self.copies.on(candidate.worker)
        )
        return placement.Space(self._candidates, taken)

    def _make_room(self, worker: int, space: placement.Space) -> bool:
        """Drop second copies from the worker, then from its node, until one more fits there."""
        held = self.copies.holders(loaded=False)
        candidate = space.candidates[worker]
        neighbours = [other.worker for other in self._candidates if other.node == candidate.node]
        for holder in (worker, *neighbours):
            if holder != worker and space.held[worker] >= candidate.room:
                break
            for rank in list(self.copies.on(holder)):
                if holder != self._best_holder(rank, held[rank]):
                    self.copies.drop(holder, rank)
                    space.take(holder, -1)
                    if space.fits(worker):
                        return True
        return False

    def _best_holder(self, rank: int, holders: Iterable[int]) -> int:
        copies = {w: copy for w in holders if (copy := self.copies.on(w).get(rank))}
        return max(copies, key=lambda w: (copies[w].loaded, w == self.target.get(rank), w))
