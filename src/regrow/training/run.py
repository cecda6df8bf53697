"""One call of `train`, from its first event to its last."""

from __future__ import annotations

import copy
import dataclasses
import math
import os
import pickle
import uuid
from contextlib import ExitStack, closing, suppress

from regrow import journal as events
from regrow.boosting.devices import device_of
from regrow.boosting.driver.checkpoints import CheckpointManager
from regrow.boosting.driver.preparation import Preparation, open_inputs
from regrow.boosting.driver.request import Request
from regrow.boosting.plan import UserCode
from regrow.boosting.rank.cache_folders import CacheFolders
from regrow.boosting.rank.rounds import FinalModel
from regrow.boosting.snapshot import Snapshot
from regrow.cluster import trial
from regrow.cluster.objects import Shared
from regrow.cluster.resources import ResourceSpec, resolve_resources
from regrow.cluster.termination import exit_on_sigterm
from regrow.config import Network, Recovery, as_workers
from regrow.data import Tables
from regrow.errors import RegrowError
from regrow.phrases import count
from regrow.report import Metrics, Progress
from regrow.runtime.driver.group import WorkerGroup, check_network
from regrow.runtime.driver.journal import Journal
from regrow.runtime.driver.submissions import RankSubmission, share_code
from regrow.runtime.failure import user_code
from regrow.runtime.scheduler.roster import default_ranks
from regrow.training.result import Recovered, Result
from regrow.xgb import version


class TrainingRun:
    """One call of `train`."""

    def __init__(self, request: Request) -> None:
        self._request = request
        self._recovery = request.recovery or Recovery()
        self._network = check_network(request.network or Network())
        self._workers = as_workers(request.workers)
        self._journal = Journal([self._count_recovery], stored=request.run_dir is not None)
        self._recoveries: list[Recovered] = []
        self._record: CheckpointManager | None = None
        self._done = 0
        self._threads_changed = False

    @exit_on_sigterm()
    def train(self) -> Result:
        request, journal = self._request, self._journal
        name = os.fspath(request.run_dir) if request.run_dir else uuid.uuid4().hex[:8]
        with closing(Progress(request.verbose_eval)) as progress, closing(Metrics(name)) as gauges:
            journal.listeners += [progress, gauges, self._tell_user, trial.Reporter()]
            try:
                with journal.waiting_out_outages(self._recovery.wait_seconds):
                    result = self._train()
                journal.note(events.RunFinished(self._done))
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
        opened = open_inputs(request, tables := Tables())
        spec = resolve_resources(self._workers)
        workers = self._workers = spec.workers
        code = share_code(request.user_code, "the callbacks, obj and custom_metric")
        least = workers.minimum or workers.count
        journal.note(events.Started(request.rounds, workers.count, least, request.params_by_name()))
        ranks, threads = self._open_record(spec)
        for warning in tables.warnings:
            journal.warn(warning)
        if request.resolved.sampling and not version.REPEATS_SAMPLES:
            journal.warn(
                "With row or column sampling, XGBoost 3.2 gives a slightly different model after "
                "a fault. Upgrade XGBoost, or leave sampling out."
            )
        with ExitStack() as stack:
            cache_folders = self._cache_folders(stack)
            spec = dataclasses.replace(spec, workers=dataclasses.replace(workers, ranks=ranks))
            cache_share = 1 / 8 if cache_folders else 1 / 2  # The matrices need that disk more.
            group = WorkerGroup(
                spec,
                self._recovery,
                self._network,
                journal,
                request.faults,
                cache_share=cache_share,
            )
            stack.enter_context(group)
            preparation = Preparation(request, opened, group, ranks)
            return self._boost(group, preparation, code, ranks, threads, cache_folders)

    def _boost(
        self,
        group: WorkerGroup,
        preparation: Preparation,
        code: Shared[UserCode],
        ranks: int,
        threads: int,
        cache_folders: CacheFolders | None,
    ) -> Result:
        journal, record = self._journal, self._record
        state, fingerprint = Snapshot(), preparation.fingerprint()
        rows, evals = preparation.train.rows, preparation.evals.items()
        eval_rows = {name: each.rows for name, each in evals}
        journal.note(events.DataRead(rows, preparation.encoding.width, eval_rows, ranks))
        if record:
            state, fingerprint = record.take_up(fingerprint, preparation.start)
        plan = preparation.plan(code, state.round, device_of(self._workers), threads, journal.warn)
        program, rank_bytes = preparation.program(
            plan, state, fingerprint.foreign_rounds, cache_folders
        )

        def on_keep(old: Snapshot, new: Snapshot) -> None:
            for round_ in range(old.round, new.round):
                journal.note(events.RoundDone(round_, new.results[round_].scores))
            self._watch_threads(old, new)
            if record:
                record.save(plan, fingerprint, new)

        job = RankSubmission(program, state, ranks, on_keep, rank_bytes=rank_bytes)
        job.on_message = lambda rank, item: journal.note(events.RankMessage(rank, item))
        ending: FinalModel | None = None
        try:
            ending = group.run(job)[0]
        except RegrowError as error:
            error.booster = plan.model_so_far(job.state)
            raise
        finally:
            state = job.state
            if ending and ending.stopped and not state.stopped:  # Before a round, not after one.
                state = dataclasses.replace(
                    state, callback_states=(ending.callback_state,), stopped=True
                )
            if record:
                record.save(plan, fingerprint, state, now=True)
        assert ending is not None
        self._done = state.round
        booster = plan.booster_config.booster(ending.model, ending.callback_state.overrides)
        return Result(booster, state.history(), rows, ranks, self._recoveries, job.messages())

    def _open_record(self, spec: ResourceSpec) -> tuple[int, int]:
        """Return the ranks and the threads of each, which a run directory may have fixed."""
        workers, asked = spec.workers, self._request.resolved.threads
        ranks = workers.ranks or default_ranks(workers)
        threads = _rank_threads(spec, ranks, asked)
        if self._request.run_dir is None:
            return ranks, threads
        seconds = self._recovery.checkpoint_seconds
        self._record = record = CheckpointManager(
            self._request, ranks, threads, seconds, self._journal
        )
        record.look()
        if workers.ranks not in (None, record.ranks):
            self._journal.warn(f"The run keeps the {record.ranks} ranks that it began with.")
        if _rank_threads(spec, record.ranks, asked) > record.threads or (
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

    def _cache_folders(self, stack: ExitStack) -> CacheFolders | None:
        folder = self._request.external_memory
        if not folder:
            return None
        cache_folders = CacheFolders(None if isinstance(folder, bool) else os.path.abspath(folder))
        stack.callback(cache_folders.sweep)
        return cache_folders

    def _note_failure(self, error: BaseException) -> None:
        if isinstance(error, Exception):
            self._journal.note(events.RunFailed(type(error).__name__, str(error)))
        else:
            self._journal.note(events.RunInterrupted())

    def _count_recovery(self, event: events.JournalEvent) -> None:
        if isinstance(event, events.RunResumed) and not event.planned:
            fields = (getattr(event, field.name) for field in dataclasses.fields(Recovered))
            self._recoveries.append(Recovered(*fields))

    def _tell_user(self, event: events.JournalEvent) -> None:
        if self._request.on_event is not None:
            with user_code("on_event"):
                told = copy.deepcopy(event.as_dict())
                if isinstance(event, events.RankMessage):
                    told["item"] = pickle.loads(event.item)
                self._request.on_event(told)


def _rank_threads(spec: ResourceSpec, ranks: int, asked: int | None) -> int:
    """Return the threads that fill a worker's CPUs even when the run is at its largest."""
    if asked:
        return min(asked, spec.threads)
    most = spec.workers.maximum or spec.workers.count
    return math.ceil(spec.threads / max(1, ranks // most))
