"""One call of `train`, from its first event to its last."""

from __future__ import annotations

import copy
import dataclasses
import math
import os
import pickle
import uuid
from contextlib import ExitStack, closing, suppress

from regrow.boosting.devices import device_of
from regrow.boosting.plan import UserCode
from regrow.boosting.rounds import Ending
from regrow.boosting.scratch import Scratch
from regrow.boosting.snapshot import Snapshot
from regrow.cluster import trial
from regrow.cluster.objects import Shared
from regrow.cluster.shape import Shape, shape_for
from regrow.cluster.termination import exit_on_sigterm
from regrow.config import Network, Recovery, as_workers
from regrow.errors import RegrowError
from regrow.gang.crew import Crew, check_network
from regrow.gang.failure import user_code
from regrow.gang.jobs import Ranks, share_code
from regrow.gang.journal import Journal
from regrow.phrases import count
from regrow.recovery.policy import default_ranks
from regrow.report import Metrics, Progress
from regrow.rundir import Event
from regrow.training.preparation import Preparation, open_inputs
from regrow.training.record import Record
from regrow.training.request import Request
from regrow.training.result import Recovered, Result
from regrow.xgb import version


class Run:
    def __init__(self, request: Request) -> None:
        self._request = request
        self._recovery = request.recovery or Recovery()
        self._network = check_network(request.network or Network())
        self._workers = as_workers(request.workers)
        self._journal = Journal([self._count_recovery], stored=request.run_dir is not None)
        self._recoveries: list[Recovered] = []
        self._record: Record | None = None
        self._done = 0
        self._threads_changed = False

    @exit_on_sigterm()
    def train(self) -> Result:
        request, journal = self._request, self._journal
        name = os.fspath(request.run_dir) if request.run_dir else uuid.uuid4().hex[:8]
        with closing(Progress(request.verbose_eval)) as progress, closing(Metrics(name)) as gauges:
            journal.listeners += [progress, gauges, self._tell_user, trial.Reporter()]
            try:
                result = self._train()
                journal.note("finished", rounds=self._done)
            except BaseException as error:
                self._note_failure(error)
                self._close_record()
                with suppress(RegrowError):  # The first error is the one to raise.
                    journal.deliver()
                raise
            self._close_record()
            try:
                journal.deliver()
            except RegrowError as error:
                error.booster = result.booster
                raise
        return result

    def _train(self) -> Result:
        request, journal = self._request, self._journal
        opened = open_inputs(request)
        shape = shape_for(self._workers)
        workers = self._workers = shape.workers
        code = share_code(request.user_code, "the callbacks, obj and custom_metric")
        journal.note(
            "started",
            rounds=request.rounds,
            workers=workers.count,
            minimum=workers.minimum or workers.count,
            params=request.params_by_name(),
        )
        ranks, threads = self._open_record(shape)
        if request.traits.sampling and not version.REPEATS_SAMPLES:
            journal.warn(
                "With row or column sampling, XGBoost 3.2 gives a slightly different model after "
                "a fault. Upgrade XGBoost, or leave sampling out."
            )
        with ExitStack() as stack:
            scratch = self._scratch(stack)
            shape = dataclasses.replace(shape, workers=dataclasses.replace(workers, ranks=ranks))
            crew = Crew(shape, self._recovery, self._network, journal, request.faults)
            stack.enter_context(crew)
            preparation = Preparation(request, opened, crew, ranks)
            return self._boost(crew, preparation, code, ranks, threads, scratch)

    def _boost(
        self,
        crew: Crew,
        preparation: Preparation,
        code: Shared[UserCode],
        ranks: int,
        threads: int,
        scratch: Scratch | None,
    ) -> Result:
        journal, record = self._journal, self._record
        state, basis = Snapshot(), preparation.basis()
        journal.note(
            "data",
            rows=preparation.train.rows,
            features=preparation.encoding.width,
            evals={name: each.rows for name, each in preparation.evals.items()},
            ranks=ranks,
        )
        if record:
            state, basis = record.take_up(basis, preparation.start)
        plan = preparation.plan(code, state.round, device_of(self._workers), threads, journal.warn)
        program, rank_bytes = preparation.program(plan, state, basis.foreign_rounds, scratch)

        def on_keep(old: Snapshot, new: Snapshot) -> None:
            for round_ in range(old.round, new.round):
                journal.note("round", round=round_, metrics=new.steps[round_].scores)
            self._watch_threads(old, new)
            if record:
                record.save(plan, basis, new)

        job = Ranks(program, state, ranks, on_keep)
        job.on_letter = lambda rank, item: journal.mention("message", rank=rank, item=item)
        ending: Ending | None = None
        try:
            ending = crew.run(job, rank_bytes=rank_bytes)[0]
        except RegrowError as error:
            error.booster = plan.model_so_far(job.state)
            raise
        finally:
            state = job.state
            if ending and ending.stopped and not state.stopped:  # Before a round, not after one.
                state = dataclasses.replace(state, memos=(ending.memo,), stopped=True)
            if record:
                record.save(plan, basis, state, now=True)
        assert ending is not None
        self._done = state.round
        booster = plan.recipe.booster(ending.model, ending.memo.overrides)
        rows = preparation.train.rows
        return Result(booster, state.history(), rows, ranks, self._recoveries, job.messages())

    def _open_record(self, shape: Shape) -> tuple[int, int]:
        """Return the ranks and the threads of each, which a run directory may have fixed."""
        workers, asked = shape.workers, self._request.traits.threads
        ranks = workers.ranks or default_ranks(workers)
        threads = _rank_threads(shape, ranks, asked)
        if self._request.run_dir is None:
            return ranks, threads
        seconds = self._recovery.checkpoint_seconds
        self._record = record = Record(self._request, ranks, threads, seconds, self._journal)
        record.look()
        if workers.ranks not in (None, record.ranks):
            self._journal.warn(f"The run keeps the {record.ranks} ranks that it began with.")
        if _rank_threads(shape, record.ranks, asked) > record.threads or (
            asked and threads != record.threads
        ):
            kept = count(record.threads, "thread")
            self._journal.warn(f"Each rank keeps the {kept} that it began with.")
        return record.ranks, record.threads

    def _watch_threads(self, old: Snapshot, new: Snapshot) -> None:
        for rank, (before, now) in enumerate(zip(old.threads, new.threads, strict=False)):
            if before != now and not self._threads_changed:
                self._threads_changed = True
                self._journal.warn(
                    f"Rank {rank} went from {count(before, 'thread')} to {now}, since a machine "
                    "has fewer cores than a rank has threads. The model may differ from an "
                    "undisturbed run's."
                )

    def _close_record(self) -> None:
        if self._record:
            self._record.close()

    def _scratch(self, stack: ExitStack) -> Scratch | None:
        folder = self._request.external_memory
        if not folder:
            return None
        scratch = Scratch(None if isinstance(folder, bool) else os.path.abspath(folder))
        stack.callback(scratch.sweep)
        return scratch

    def _note_failure(self, error: BaseException) -> None:
        if isinstance(error, Exception):
            self._journal.note("failed", error=type(error).__name__, message=str(error))
        else:
            self._journal.note("interrupted")

    def _count_recovery(self, event: Event) -> None:
        if event["kind"] == "resumed" and not event["planned"]:
            fields = (event[field.name] for field in dataclasses.fields(Recovered))
            self._recoveries.append(Recovered(*fields))

    def _tell_user(self, event: Event) -> None:
        if self._request.on_event is not None:
            with user_code("on_event"):
                event = copy.deepcopy(event)
                if event["kind"] == "message":
                    event["item"] = pickle.loads(event["item"])
                self._request.on_event(event)


def _rank_threads(shape: Shape, ranks: int, asked: int | None) -> int:
    """Return the threads that fill a worker's CPUs even when the run is at its largest."""
    if asked:
        return min(asked, shape.threads)
    most = shape.workers.maximum or shape.workers.count
    return math.ceil(shape.threads / max(1, ranks // most))
