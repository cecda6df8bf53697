"""A fit on the driver: its request and the surveyed inputs become the job that the ranks run."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from regrow.boosting.driver.checkpoints import DataFingerprint
from regrow.boosting.driver.footprint import FitShape, Footprint
from regrow.boosting.driver.preparation import SurveyedInputs
from regrow.boosting.driver.request import FitRequest
from regrow.boosting.plan import Evaluation, Folds, TrainingPlan
from regrow.boosting.rank import metrics
from regrow.boosting.rank.program import Boosting
from regrow.boosting.snapshot import Snapshot
from regrow.boosting.user_code import UserCode
from regrow.cluster.objects import Shared
from regrow.data import (
    WHOLE_ROWS,
    Assignment,
    FoldSpec,
    Input,
    Runner,
    Schema,
    Sides,
    assign,
    format_1_fingerprint,
)
from regrow.errors import ConfigError
from regrow.rundir import manifest
from regrow.xgb import parameters
from regrow.xgb.categories import model_schema
from regrow.xgb.forest import Forest


class FitPlanner:
    """Makes a fit's plan and program. If the matrices are `held`, it refuses what needs others."""

    def __init__(
        self, request: FitRequest, data: SurveyedInputs, runner: Runner, *, held: bool
    ) -> None:
        self._request = request
        self._data = data
        self._held = held
        if data.train.groups is None:
            scored = request.resolved.metrics if request.eval_names else ()
            parameters.refuse_ranking(request.resolved.objective, *scored)
        self.schema = self.check_on_held(request, data) if held else data.schema
        self.assignment: Assignment | None = None
        self._sides: Sides | None = None
        if request.folds:
            self.assignment, self._sides = self._assign(request.folds, runner)
        self._config = parameters.with_positions(
            request.booster_config, self.schema.names, self.schema.width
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

    def fingerprint(self, format: int = manifest.FORMAT) -> DataFingerprint:
        """What a run directory of this format knows the data by."""
        train, start = self._data.train, self._request.start

        def key(found: Input) -> tuple[int, str]:
            if format > 1:
                return found.rows, found.fingerprint
            max_bin = self._data.spec.max_bin if found is train else None
            known = model_schema(start) if start and not self._held else None
            return found.rows, format_1_fingerprint(found, known, max_bin)

        # These names are keys in stored checkpoints, as well as words in an error.
        named = {"the training set": key(train)}
        if self.assignment:
            named["the choice of folds"] = train.rows, self.assignment.sides.digest()
        else:
            for name, each in self._data.evals.items():
                named[f"the evaluation set {name!r}"] = key(each)
        data = {name: {"rows": rows, "fingerprint": own} for name, (rows, own) in named.items()}
        layout = None if self._request.shows_features else self._data.spec.gap_free
        return DataFingerprint(
            data,
            self._data.bins,
            layout=layout.get().reference.digest if layout else None,
            format=format,
        )

    def plan(
        self, code: Shared[UserCode], first_round: int, threads: int, warn: Callable[[str], None]
    ) -> TrainingPlan:
        request, folds = self._request, None
        if self._sides:
            by_rank = [self._sides.cut(each.start, each.rows) for each in self._data.partitions[0]]
            folds = Folds(len(self._sides), [Shared(each) for each in by_rank])
            counts = zip(*(each.counts() for each in by_rank), strict=True)
            sets = [(request.eval_names[n % 2], n, list(rows)) for n, rows in enumerate(counts)]
        else:
            sets = list(self._eval_sets())
        evaluations = [self._evaluation(*each) for each in sets]
        for warning in self.schema.departures(model_schema(request.start)) if request.start else ():
            warn(warning)
        return TrainingPlan(
            booster_config=self._config,
            resolved=request.resolved,
            schema=self.schema,
            evaluations=evaluations,
            user_code=code,
            rounds=request.rounds,
            first_round=first_round,
            start=self.start,
            start_attributes=request.start_attributes,
            exact_intercept=self._data.train.rows <= WHOLE_ROWS
            and request.obj is None
            and "base_score" not in dict(self._config.params),
            device=self._data.spec.device,
            threads=threads,
            folds=folds,
            shows_matrices=bool(request.obj or request.custom_metric),
        )

    def program(
        self, plan: TrainingPlan, state: Snapshot, basis: DataFingerprint
    ) -> tuple[Boosting, Footprint]:
        """The program, and what it takes of a worker. A resumed run has its stored `basis`."""
        foreign_rounds = basis.foreign_rounds
        earlier = state.until(foreign_rounds) if foreign_rounds else Snapshot()
        foreign = [f for model in range(plan.models) if (f := earlier.forest(self.start, model))]
        # Dropout predicts with the earlier trees in every round, so margins cannot stand in.
        plain = plan.resolved.approx or (plan.dropout and bool(foreign))
        if plain and self._data.spec.cache_folders:
            raise ConfigError("external_memory cannot continue a model with dropout.")
        if plain and (self._held or plan.folds):
            raise _needs_raw_rows("Continuing a model with dropout")
        finished = bool(state.round) and (state.stopped or state.round == plan.rounds)
        # It takes the labels to compare an objective or metric with the stored one.
        finished &= not plan.shows_matrices
        gap_free = self._data.spec.gap_free if basis.layout and not plain else None
        spec = replace(self._data.spec, plain=plain, gap_free=gap_free)
        program = Boosting(spec, plan, () if plain else foreign, foreign_rounds, finished)
        shape = FitShape.of(
            plan.resolved,
            plain=plain,
            folds=plan.models if plan.folds else 0,
            scoring={each.method for each in plan.evaluations},
            any_depth=self._data.is_bounded,
            keeps_gaps=not gap_free,
        )
        needs_memory = self._held or not finished
        return program, self._data.footprint(shape) if needs_memory else Footprint(0, 0, 0)

    @staticmethod
    def check_on_held(request: FitRequest, data: SurveyedInputs) -> Schema:
        """Refuse a fit that needs other matrices. Return the schema of its model."""
        max_bin = data.spec.max_bin
        if request.resolved.approx:
            raise _needs_raw_rows("tree_method='approx'")
        if request.resolved.max_bin != max_bin:
            raise ConfigError(
                f"This fit has max_bin={request.resolved.max_bin}, and the data was binned with "
                f"{max_bin}. Pass max_bin to regrow.load, and load again for another."
            )
        return data.schema_for(request.start) if request.start else data.schema

    def _assign(self, spec: FoldSpec, runner: Runner) -> tuple[Assignment, Sides]:
        train = self._data.train
        if spec.method == "column" and spec.folds in (self.schema.names or ()):
            raise ConfigError(
                f"The column of folds was loaded as a feature. Add {spec.folds!r} to Data's ignore."
            )
        return assign(spec, train, runner)

    def _eval_sets(self) -> Iterator[tuple[str, int, list[int]]]:
        """Yield each one's name, its place among a rank's matrices, and its rows on each rank."""
        for name, each in self._data.evals.items():
            matrix = self._data.inputs.index(each)
            yield name, matrix, [partition.rows for partition in self._data.partitions[matrix]]

    def _evaluation(self, name: str, matrix: int, rows: Sequence[int]) -> Evaluation:
        inexact, custom = self._request.resolved.inexact_metrics, self._request.custom_metric
        layout = (self._data.train if self.assignment else self._data.inputs[matrix]).layout
        method = metrics.scoring_method(inexact, sum(rows), layout, custom=custom is not None)
        return Evaluation(name, matrix, method if all(rows) or self._can_stand_in() else "gathered")

    def _can_stand_in(self) -> bool:
        """Whether a rank that has none of a fold's side can score a row of no weight instead.

        XGBoost refuses a metric of rows where query groups have weights.
        """
        resolved, data = self._request.resolved, self._data
        is_mixed = data.train.groups and len(resolved.inexact_metrics) < len(resolved.metrics)
        return bool(self._sides) and all(each.rows for each in data.partitions[0]) and not is_mixed


def _needs_raw_rows(what: str) -> ConfigError:
    return ConfigError(
        f"{what} needs the raw rows, and these matrices hold only their bins. Use regrow.train."
    )
