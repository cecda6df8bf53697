"""What a simulated run asks for, and what befalls it. A seed decides both."""

from __future__ import annotations

import math
import random
from dataclasses import dataclass, replace

from regrow.config import Recovery, Workers
from regrow.runtime.protocol import RanksSubmitted, TasksSubmitted
from regrow.runtime.scheduler.roster import Policy, default_ranks

RECOVERY = {"wait_seconds": 60, "silence_seconds": 6}

# The name of each blow is a method of `Fate`.
BLOWS = {
    "kill": 8,
    "kill_newest": 4,
    "kill_all": 1,
    "lose_node": 3,
    "freeze": 3,
    "freeze_node": 1,
    "break_link": 2,
    "block_link": 1,
    "block_start": 1,
    "hiccup": 3,
    "flap": 1.5,
    "stall_reads": 1,
    "spoil_start": 2,
    "drain": 5,
    "arrive": 4,
    "raise_in_rank": 0.6,
    "hang_in_rank": 1.2,
    "spoil_data": 0.3,
    "spoil_background": 3,
    "cancel": 0.6,
}
PACE_BLOWS = {
    "slow": 8,
    "slow_cores": 3,
    "stutter": 2,
    "recover": 2,
    "slow_all": 1,
    "slow_round": 2,
    "give_way": 1,
    "stop": 1,
}
"""Only scenarios that are `paced` have these."""
MOMENTS = {
    "Admitted": 1,
    "Joined": 2,
    "RunTask": 1,
    "Load": 4,
    "Loaded": 2,
    "Start": 3,
    "Keep": 8,
    "Pause": 3,
    "Halt": 3,
    "Release": 2,
    "last round": 1,
    "Finish": 1,
}


@dataclass(frozen=True)
class Blow:
    """Strikes `delay` seconds after the `nth` `moment` since the blow before it."""

    kind: str
    moment: str = "Keep"
    nth: int = 1
    delay: float = 0


@dataclass(frozen=True)
class Scenario:
    workers: Workers
    jobs: tuple[TasksSubmitted | RanksSubmitted, ...]
    blows: tuple[Blow, ...] = ()
    seed: int = 0
    impatient: bool = False
    """Whether a blow strikes anyway when its moment is long in coming."""
    rounds: int = 20
    max_failures: int = 5
    per_node: int = 1
    node_bytes: float = 2**60
    worker_bytes: float = math.inf
    supply_seconds: tuple[float, ...] = (1,)
    """How long a replacement may take to come. Infinity is never."""
    notice_seconds: tuple[float, ...] = (0.5, 3, 30)
    """How long a node may live on after its preemption notice."""
    flap_seconds: float = 2
    """About how long a worker lives on a flapping node."""
    pause_seconds: tuple[float, ...] = (0.01, 0.01, 1.5)
    """How long the caller may take to submit its next job."""
    work: tuple[float, ...] = (1,)
    """The ranks' work in a round, relative to the usual. It repeats."""
    load_seconds: float = 1.5
    """The longest that a read takes."""
    has_room: bool = True
    """Whether the cluster has a node for a slow worker's relief."""
    avoid_stragglers: bool = True
    round_seconds: float = 20

    @property
    def policy(self) -> Policy:
        workers = self.workers
        return Policy(
            count=workers.count,
            minimum=workers.minimum or workers.count,
            maximum=workers.maximum or workers.count,
            standby=workers.standby,
            threads=2,
            worker_bytes=self.worker_bytes,
            recovery=Recovery(
                max_failures=self.max_failures,
                round_seconds=self.round_seconds,
                avoid_stragglers=self.avoid_stragglers,
                **RECOVERY,
            ),
            spares=workers.spares,
            gpus=bool(workers.gpus),
        )


def training(workers: Workers, *blows: Blow, rank_bytes: int = 0, **options) -> Scenario:
    ranks = workers.ranks or default_ranks(workers)
    job = RanksSubmitted(0, ranks, rank_bytes=rank_bytes, backs_up=True)
    return Scenario(workers, (job,), blows, **options)


def paced(scenario: Scenario) -> Scenario:
    """The scenario with rounds that take as long as their slowest worker needs."""

    def pace(job):
        if isinstance(job, TasksSubmitted) or job.every_result or job.hold:
            return job
        return replace(job, last_round=job.round + scenario.rounds, threads=2)

    return replace(scenario, jobs=tuple(map(pace, scenario.jobs)), round_seconds=300)


PACED = 2 * 10**6
"""From this seed on, runs are long, and workers slow down."""
ON_GPUS = 3 * 10**6
"""From this seed on, the workers have GPUs."""
HOLDING = 10**6
"""From this seed on, a run loads its ranks once and then fits on them several times."""


def draw(seed: int) -> Scenario:
    if seed >= ON_GPUS:
        scenario = draw(seed % 2 * HOLDING + seed - ON_GPUS)
        count, spares = scenario.workers.count, scenario.workers.spares
        jobs = (replace(j, ranks=count) if hasattr(j, "ranks") else j for j in scenario.jobs)
        workers = Workers(count, spares=spares, gpus=1)
        return replace(scenario, seed=seed, workers=workers, jobs=tuple(jobs))
    if seed >= PACED:
        return _draw_paced(seed)
    scenario = _draw(seed)
    if seed < HOLDING:
        return scenario
    rng, ranks = random.Random(-seed), scenario.jobs[-1].ranks
    fit = RanksSubmitted(0, ranks, rank_bytes=1, backs_up=True)
    kinds = [fit, fit, fit, replace(fit, round=9), TasksSubmitted(0, 3)]
    jobs = [replace(fit, hold=True), *rng.choices(kinds, k=rng.randint(2, 5))]
    return replace(
        scenario,
        jobs=tuple(replace(job, job=number) for number, job in enumerate(jobs)),
        blows=tuple(replace(b, moment=rng.choice([b.moment, "Finish"])) for b in scenario.blows),
        rounds=rng.choice([1, 3, 12]),
        pause_seconds=(0.01, 0.01, 0.3, 1.5, 8, 40),
    )


def _draw_paced(seed: int) -> Scenario:
    rng = random.Random(seed)
    scenario = draw((seed % 4 == 0) * HOLDING + seed - PACED)
    kinds = rng.choices(list(PACE_BLOWS), list(PACE_BLOWS.values()), k=rng.randint(1, 3))
    blows = [Blow(kind, delay=rng.choice([0, 5, 20])) for kind in kinds]
    for blow in scenario.blows[: rng.randrange(3)]:
        blows.insert(rng.randint(0, len(blows)), replace(blow, delay=rng.uniform(0, 25)))
    options = {"work": rng.choice([(1,), (1,), (1, 2.5, 1)]), "has_room": rng.random() < 0.6}
    rounds = 60 if len(scenario.jobs) > 2 else 150
    return paced(replace(scenario, seed=seed, blows=tuple(blows), rounds=rounds, **options))


def _draw(seed: int) -> Scenario:
    rng = random.Random(seed)
    workers = _draw_workers(rng)
    ranks = workers.ranks or default_ranks(workers)
    per_node = rng.choice([1, 1, 2, 3])
    share = math.ceil(ranks / workers.count)
    memory = rng.choice(
        [
            {},
            {},
            {"worker_bytes": share + rng.randrange(3)},
            {"node_bytes": share * per_node + rng.randrange(4)},
        ]
    )
    return Scenario(
        workers,
        _draw_jobs(rng, ranks, 2 * workers.count),
        tuple(_draw_blow(rng) for _ in range(rng.randint(1, 6))),
        seed,
        impatient=True,
        rounds=rng.choices([3, 12, 30, 90], [4, 4, 3, 1])[0],
        max_failures=rng.choice([0, 1, 5, 5, 5, 5]),
        per_node=per_node,
        supply_seconds=rng.choice([(0.1,), (0.1, 2), (1, 4, 15), (1, 1, math.inf)]),
        flap_seconds=rng.choice([0.3, 2, 5]),
        **memory,
    )


def _draw_workers(rng: random.Random) -> Workers:
    count = rng.randint(1, 4)
    elastic = rng.random() < 0.55
    return Workers(
        count,
        minimum=rng.randint(1, count) if elastic else None,
        maximum=count + rng.randrange(3) if elastic else None,
        spares=rng.choice([0, 0, 0, 1, 2]),
        standby=count > 1 and rng.random() < 0.35,
        ranks=rng.randint(1, 7) if rng.random() < 0.2 else None,
    )


def _draw_jobs(
    rng: random.Random, ranks: int, threads: int
) -> tuple[TasksSubmitted | RanksSubmitted, ...]:
    tasks = [TasksSubmitted(0, rng.randrange(7)) for _ in range(rng.randrange(3))]
    tasks = [TasksSubmitted(0, threads, shares=True) if task.count > 4 else task for task in tasks]
    train = RanksSubmitted(0, ranks, round=rng.choice([0, 0, 9]), rank_bytes=1, backs_up=True)
    call = RanksSubmitted(0, ranks, rank_bytes=1, every_result=True)
    rest = rng.choices([[train], [call] * 3, [train, *tasks, train], [call, train]], [7, 1, 1, 1])
    return tuple(replace(job, job=number) for number, job in enumerate([*tasks, *rest[0]]))


def _draw_blow(rng: random.Random) -> Blow:
    (kind,) = rng.choices(list(BLOWS), list(BLOWS.values()))
    (moment,) = rng.choices(list(MOMENTS), list(MOMENTS.values()))
    return Blow(kind, moment, rng.choice([1, 1, 1, 2, 3]), rng.choice([0, 0, 0.03, 0.2, 1]))
