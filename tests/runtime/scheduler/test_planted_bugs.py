"""The simulation earns its keep: with one line of the scheduler spoilt, the right check fails."""

import inspect
import re
import sys
import textwrap
from typing import NamedTuple

import pytest

from regrow.runtime.scheduler.backups import Backups
from regrow.runtime.scheduler.holding import HoldJob
from regrow.runtime.scheduler.hosting import Copies, ShardPlanner
from regrow.runtime.scheduler.job import FailureBudget
from regrow.runtime.scheduler.machine import Scheduler
from regrow.runtime.scheduler.placement import Space
from regrow.runtime.scheduler.ranks import RankJob
from regrow.runtime.scheduler.tasks import TaskJob
from tests.runtime.scheduler.scenario import HOLDING, draw
from tests.runtime.scheduler.world import simulate


class Bug(NamedTuple):
    owner: type
    method: str
    right: str
    wrong: str
    complaint: str
    first_seed: int = 0
    """Where the search begins, for a bug that few seeds show."""


BUGS = {
    "backups stay after their job": Bug(
        RankJob, "settle", "self._backups.end()", "pass", "a backup outlives"
    ),
    "backups stay on their rank's node": Bug(
        Backups, "_partners", "max(on_node.values())", "1", "die with its node"
    ),
    "a fit starts before its ranks are fitted to it": Bug(
        ShardPlanner, "ready", "None if any(stale) else hosts", "hosts", "another job's", HOLDING
    ),
    "lost ranks are not loaded between fits": Bug(
        HoldJob, "settle", "planner.rescue(0)", "pass", "left unloaded|left idle|uneven", HOLDING
    ),
    "ranks do not move between fits": Bug(
        HoldJob, "settle", "planner.improve(0)", "pass", "left idle|still there|copies", HOLDING
    ),
    "any failed load ends the job": Bug(
        ShardPlanner, "survives", "if not is_spare or", "if True or", "interrupted|no store|nobody"
    ),
    "old generations are heard": Bug(
        RankJob, "handle", "event.generation == generation.number", "True", "stale"
    ),
    "any delta is kept": Bug(
        RankJob, "_trust", " and event.round > self.round", "", "the trusted round went back"
    ),
    "rounds handed in at a halt are ignored": Bug(
        RankJob,
        "_trust",
        "event.delta is not None",
        "event.delta and generation.phase is GenerationPhase.RUNNING",
        "round was lost|lost a round",
    ),
    "the first answer ends a halt": Bug(
        RankJob, "_count_halted", "discard(event.worker)", "clear()", "round was lost|garbage"
    ),
    "a heartbeat proves that all have connected": Bug(
        RankJob, "_trust", " and event.round > generation.first_round", "", "before it formed"
    ),
    "an error that follows its broken links is ignored": Bug(
        RankJob,
        "_hear",
        "generation.timed_out)",
        "generation.phase is GenerationPhase.HALTING)",
        "the user's error was retried",
        1100,
    ),
    "garbage after a death is the user's error": Bug(
        RankJob, "_conclude", " and not generation.deaths", "", "garbage"
    ),
    "any death halts training": Bug(
        RankJob, "lose", " and worker in generation.hosts", "", "healthy workers were interrupted"
    ),
    "a move need not wait for progress": Bug(
        RankJob, "_steer", " and self.round > generation.first_round", "", "before any progress"
    ),
    "a planned move is charged": Bug(
        RankJob,
        "_blame",
        'self.interrupt(generation.move or "", moved, generation.since, planned=True)',
        'self.charge([FaultRecord("moved", 0)])',
        "a charge without a fault|Gave up",
    ),
    "a stuck round is waited for": Bug(
        RankJob,
        "expire",
        "self._break(generation, cause)",
        "pass",
        "a deadline passed unheeded",
    ),
    "matrices are kept after the job": Bug(
        RankJob, "settle", "self.planner.copies.keep_only(())", "pass", "outlives its job"
    ),
    "ranks start while they load": Bug(
        ShardPlanner, "ready", "loaded=True", "loaded=False", "no host that has it loaded"
    ),
    "standbys are not used": Bug(
        ShardPlanner, "rescue", "loaded[rank] or ", "", "ready elsewhere|a survivor reloads"
    ),
    "a giver frees its rank too soon": Bug(
        ShardPlanner, "improve", "*enumerate(hosts), ", "", "dropped while it trains"
    ),
    "newcomers are left idle": Bug(
        RankJob, "_steer", "self._consider_move(generation)", "pass", "left idle|still there|uneven"
    ),
    "the answer to a dropped load counts": Bug(
        Copies, "arrive", " or copy.ticket != event.ticket", "", "no host that has it loaded", 1550
    ),
    "neighbours' memory is not counted": Bug(
        Space, "fits", " and node_has_room", "", "node is out of memory"
    ),
    "each death is an incident": Bug(
        FailureBudget,
        "charge",
        "{FIRST_WORKERS, *present}",
        "set()",
        "charged twice|without a fault",
    ),
    "a preemption is charged": Bug(
        FailureBudget, "charge", " if not fault.announced", "", "announced preemption|Gave up"
    ),
    "a lost task is forgotten": Bug(
        TaskJob, "lose", "sorted(undone, reverse=True)", "()", "a wait has no deadline"
    ),
    "the wait for machines is endless": Bug(
        Scheduler,
        "_watch_shortage",
        "self._short_since = run.now",
        "pass",
        "a wait has no deadline",
    ),
    "heartbeats are ignored": Bug(
        Scheduler, "_hear", "member.heard = now", "pass", "a healthy worker was given up"
    ),
    "a cancel is lost": Bug(
        Scheduler,
        "_handle",
        "self._cancels[event.job] = event",
        "pass",
        "slow to come|outlived its cancelling",
    ),
    "a late cancel stops the next job": Bug(
        Scheduler,
        "_handle",
        "self._cancels[event.job]",
        "self._cancels[self.job.number if self.job else event.job + 1]",
        "cancelling of an earlier job|healthy workers were interrupted",
    ),
    "workers outlive the run": Bug(
        Scheduler, "_handle", "[Release(worker) for worker in run.roster]", "[]", "left behind"
    ),
}


def plant(bug, monkeypatch):
    source = textwrap.dedent(inspect.getsource(getattr(bug.owner, bug.method)))
    assert source.count(bug.right) == 1, "the line to spoil has changed"
    made = {}
    exec(source.replace(bug.right, bug.wrong), vars(sys.modules[bug.owner.__module__]), made)
    monkeypatch.setattr(bug.owner, bug.method, made[bug.method])


def search(first_seed):
    for seed in range(first_seed, first_seed + 2000):
        simulate(draw(seed))


@pytest.mark.parametrize("name", BUGS)
def test_the_simulation_notices_when(name, monkeypatch):
    plant(BUGS[name], monkeypatch)

    with pytest.raises(AssertionError) as caught:
        search(BUGS[name].first_seed)

    # The notes on the error tell the whole story, so match on its first line alone.
    assert re.search(BUGS[name].complaint, str(caught.value).splitlines()[0])
