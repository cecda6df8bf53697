"""Turns a request and its prepared inputs into the job that the ranks run."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from regrow.boosting.driver.checkpoints import DataFingerprint
from regrow.boosting.driver.request import Request
from regrow.boosting.plan import Evaluation, TrainingPlan, UserCode
from regrow.boosting.rank import metrics
from regrow.boosting.rank.cache_folders import CacheFolders
from regrow.boosting.rank.matrices import matrix_bytes
from regrow.boosting.rank.program import Boosting
from regrow.boosting.snapshot import Snapshot
from regrow.cluster import connection
from regrow.cluster.objects import Shared
from regrow.config import Recovery
from regrow.data import (
    Data,
    Input,
    Opened,
    Runner,
    Tables,
    check_choices,
    needs_ray,
    open_input,
    pinned_together,
    prepare,
)
from regrow.data.bins.scan import WHOLE_ROWS
from regrow.errors import ConfigError
from regrow.xgb import parameters
from regrow.xgb.categories import model_encoding
from regrow.xgb.forest import Forest


def open_inputs(request: Request, tables: Tables) -> list[Opened]:
    """The training set, then each evaluation set. One `Data` is opened once."""
    named = {"data": request.data} | {f"evals.{n}": data for n, data in request.eval_sets.items()}
    if any(map(needs_ray, named.values())):
        connection.connect()
    seconds = (request.recovery or Recovery()).wait_seconds
    named = dict(zip(named, pinned_together(list(named.values())), strict=True))
    opened: dict[Data, Opened] = {}
    for name, data in named.items():
        if data not in opened:
            recorded = request.tables.get(name)
            opened[data] = open_input(data, wait_seconds=seconds, tables=tables, recorded=recorded)
    if not request.start:
        check_choices(opened[named["data"]])
    request.tables = {n: found for n, data in named.items() if (found := opened[data].snapshot)}
    return [opened[data] for data in named.values()]


class Preparation:
    """The scanned inputs of a request, from which the plan and the program are made."""

    def __init__(
        self, request: Request, opened: Sequence[Opened], runner: Runner, ranks: int
    ) -> None:
        self._request = request
        known = model_encoding(request.start) if request.start else None
        self._prepared = prepare(opened, runner, max_bin=request.resolved.max_bin, known=known)
        self.encoding = self._prepared.encoding
        self.train, *evals = self._prepared.inputs
        self.evals = dict(zip(request.eval_sets, evals, strict=True))
        self._inputs: list[Input] = list({id(i): i for i in self._prepared.inputs}.values())
        self._partitions = [each.split(ranks) for each in self._inputs]
        self._config = parameters.with_positions(
            request.booster_config, self.encoding.names, self.encoding.width
        )
        self.start = None
        if request.start:
            # Parameters such as base_score change the model that they are given with.
            intercept = dict(self._config.params).get("base_score")
            start = self._config.booster(request.start.save_raw(), base_score=intercept)
            forest = Forest.of(start.save_raw())
            self.start, blank = (forest, None) if forest.rounds else (None, bytes(forest.build()))
            # Its old configuration would not fit it, if the parameters name another objective.
            self._config = replace(self._config, config=start.save_config(), blank=blank)

    def fingerprint(self) -> DataFingerprint:
        # These names are keys in stored checkpoints, as well as words in an error.
        named = {"the training set": self.train}
        named |= {f"the evaluation set {name!r}": each for name, each in self.evals.items()}
        data = {
            name: {"rows": each.rows, "fingerprint": each.fingerprint}
            for name, each in named.items()
        }
        return DataFingerprint(data, self._prepared.reference.digest)

    def plan(
        self,
        code: Shared[UserCode],
        first_round: int,
        device: str,
        threads: int,
        warn: Callable[[str], None],
    ) -> TrainingPlan:
        request = self._request
        return TrainingPlan(
            booster_config=self._config,
            resolved=request.resolved,
            encoding=self.encoding,
            evaluations=[self._evaluation(name, warn) for name in self.evals],
            user_code=code,
            rounds=request.rounds,
            first_round=first_round,
            start=self.start,
            start_attributes=request.start.attributes() if request.start else {},  # type: ignore[arg-type]
            exact_intercept=self.train.rows <= WHOLE_ROWS
            and request.obj is None
            and "base_score" not in dict(self._config.params),
            device=device,
            threads=threads,
        )

    def program(
        self,
        plan: TrainingPlan,
        state: Snapshot,
        foreign_rounds: int,
        cache_folders: CacheFolders | None,
    ) -> tuple[Boosting, int]:
        """The program, and the bytes that its largest rank needs."""
        foreign = self.start
        if foreign_rounds:
            foreign = Snapshot(0, state.results[:foreign_rounds], state.header).forest(self.start)
        # Dropout predicts with the earlier trees in every round, so margins cannot stand in.
        plain = plan.resolved.approx or (plan.dropout and foreign is not None)
        if plain and cache_folders:
            raise ConfigError("external_memory cannot continue a model with dropout.")
        finished = state.round and (state.stopped or state.round == plan.rounds)
        by_rank = [[] if finished else list(each) for each in zip(*self._partitions, strict=True)]
        label = self.train.layout.roles.get("label")
        size = partial(
            matrix_bytes,
            encoding=self.encoding,
            max_bin=plan.resolved.max_bin,
            plain=plain,
            external=bool(cache_folders),
            outputs=max(plan.resolved.outputs, label.width if label else 1),
        )
        rank_bytes = max(sum(map(size, partitions)) for partitions in by_rank)
        shared = [Shared(partitions) for partitions in by_rank]
        reference = self._prepared.reference
        program = Boosting(plan, reference, shared, foreign, foreign_rounds, plain, cache_folders)
        return program, rank_bytes

    def _evaluation(self, name: str, warn: Callable[[str], None]) -> Evaluation:
        request, rows = self._request, self.evals[name].rows
        matrix = next(n for n, each in enumerate(self._inputs) if each is self.evals[name])
        inexact = request.resolved.inexact_metrics
        if request.custom_metric is not None:
            inexact.append("the custom metric")
        too_large = rows > metrics.MOST_GATHERED
        if inexact and too_large:
            warn(
                f"The evaluation set {name!r} has over {metrics.MOST_GATHERED:,} rows, so "
                f"{' and '.join(inexact)} will be an average over the ranks, and not exact."
            )
        sparse = not all(partition.rows for partition in self._partitions[matrix])
        return Evaluation(name, matrix, gathered=bool(inexact or sparse) and not too_large)
