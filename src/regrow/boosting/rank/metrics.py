"""Scores the evaluation sets as a single machine would."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from xgboost import Booster, DMatrix
from xgboost.core import XGBoostError

from regrow.boosting.plan import Evaluation, ScoringMethod, TrainingPlan
from regrow.boosting.rank.curves import CURVES, Curves
from regrow.boosting.user_code import UserCode
from regrow.data import Layout
from regrow.errors import ConfigError, DataError
from regrow.runtime.failure import user_code, user_data
from regrow.xgb import prediction_cache, version
from regrow.xgb.booster import Overrides, leave_out_metrics, parse_scores
from regrow.xgb.communicator import LocalExecutor, from_rank_0, gather_trusted, vote
from regrow.xgb.forest import Forest
from regrow.xgb.matrix import RowFields, fields_digest, gather_labels
from regrow.xgb.parameters import is_additive_over_queries

MOST_UNTHINNED = 20_000_000
"""In a larger set, AUC and AUCPR merge neighbouring rows before the ranks exchange them."""
LEAST_SHARED = 50_000
"""Rank 0 scores a smaller set sooner than the ranks can share the work."""
DIGITS = 13
"""The last digits of a sum depend on the number of threads, and must not decide a tie."""


def scoring_method(
    inexact: Sequence[str], rows: int, layout: Layout, *, custom: bool
) -> ScoringMethod:
    """The cheapest way to score a set. `inexact` are its metrics that are not means over rows."""
    if custom:
        return "gathered"
    if not inexact:
        return "sums"
    if rows < LEAST_SHARED:
        return "gathered"
    if layout.qid is not None:
        return "sums" if all(map(is_additive_over_queries, inexact)) else "gathered"
    labels = layout.width_of("label")
    has_curves = labels and (labels == 1 or version.AVERAGES_AREAS_OF_LABELS)
    if has_curves and set(inexact) <= set(CURVES):
        return "curves" if rows <= MOST_UNTHINNED else "thinned curves"
    return "gathered"


class Evaluator:
    """Scores each round. All its methods are collective calls, so every rank must make them."""

    def __init__(
        self,
        plan: TrainingPlan,
        code: UserCode,
        matrices: Sequence[DMatrix],
        executor: LocalExecutor,
    ) -> None:
        self._plan = plan
        self._matrices = matrices
        self._executor = executor
        self._metric = None if code.custom_metric is None else _guarded(code.custom_metric)
        # The drop-in for xgboost_ray asks for margins, which XGBoost once gave to `feval`.
        self._output_margin = code.obj is not None or hasattr(code.custom_metric, "takes_margins")
        self._shared: dict[int, tuple[DMatrix, Curves]] = {}
        self._gathered: dict[int, DMatrix | None] = {}
        self._scorers: dict[bool, tuple[Overrides, Booster]] = {}
        self._methods = {each.matrix: each.method for each in plan.evaluations}
        self._has_objective = code.obj is not None
        self._digests: dict[int, int] = {}
        for index in self._methods:
            self._copy_fields(index)

    def follow_edits(self, index: int) -> None:
        """Score this matrix by any labels or weights that a custom objective has written to it."""
        if (
            self._has_objective
            and index in self._digests
            and vote(fields_digest(self._matrices[index]) != self._digests[index])[0]
        ):
            self._copy_fields(index)

    def _copy_fields(self, index: int) -> None:
        matrix, method = self._matrices[index], self._methods[index]
        if method == "sums":
            return
        self._shared.pop(index, None)
        if method != "gathered" and (own := self._share(matrix, exact=method == "curves")):
            self._shared[index] = own
        else:
            self._gathered[index] = gather_labels(matrix, self._plan.schema.width)
        self._digests[index] = fields_digest(matrix)

    def _share(self, matrix: DMatrix, *, exact: bool) -> tuple[DMatrix, Curves] | None:
        """Labels that are neither between 0 and 1 nor classes are left to XGBoost, on rank 0."""
        fields = RowFields.of(matrix)
        labels, classes = fields.values["label"], self._plan.resolved.outputs
        most = max(1, classes - 1) if labels.ndim == 1 else 1
        suits = len(labels) == fields.rows and 0 <= labels.min() <= labels.max() <= most
        if vote(not suits)[0]:
            return None
        own = fields.featureless(self._plan.schema.width)
        return own, Curves(labels, fields.values["weight"], exact=exact)

    def score(
        self, evaluation: Evaluation, booster: Booster, epoch: int, overrides: Overrides
    ) -> dict[str, float]:
        matrix = self._matrices[evaluation.matrix]
        if evaluation.method == "sums":
            return self._evaluate(booster, matrix, epoch)
        return self.score_margins(evaluation, margins_of(booster, matrix), epoch, overrides)

    def score_margins(
        self, evaluation: Evaluation, margins: np.ndarray, epoch: int, overrides: Overrides
    ) -> dict[str, float]:
        """If XGBoost scores the set by itself, its matrix takes the margins: it has no features."""
        if shared := self._shared.get(evaluation.matrix):
            return self._score_together(*shared, margins, epoch, overrides)
        if evaluation.method == "sums":
            own = self._matrices[evaluation.matrix]
            scorer = self._executor(lambda: self._scorer_for(own, margins, overrides))
            return self._evaluate(scorer, own, epoch)
        whole, parts = self._gathered[evaluation.matrix], gather_trusted(margins.tobytes())

        def score() -> dict[str, float]:
            assert whole is not None
            scorer = self._scorer_for(whole, np.frombuffer(b"".join(parts), np.float32), overrides)
            return self._evaluate(scorer, whole, epoch)

        return from_rank_0(lambda: self._executor(score))

    def _score_together(
        self, own: DMatrix, curves: Curves, margins: np.ndarray, epoch: int, overrides: Overrides
    ) -> dict[str, float]:
        names = self._plan.resolved.metrics
        scorer = self._executor(lambda: self._scorer_for(own, margins, overrides, curves=False))
        with user_data():
            chances = scorer.predict(own, validate_features=False)
        values = curves.score(chances, [name for name in CURVES if name in names])
        if set(names) == values.keys():
            return {name: values[name] for name in names}
        others = iter(self._evaluate(scorer, own, epoch).items())
        return dict((n, values[n]) if n in values else next(others) for n in names)

    def _scorer_for(
        self, matrix: DMatrix, margins: np.ndarray, overrides: Overrides, *, curves: bool = True
    ) -> Booster:
        """Give the matrix these margins, and return a booster that predicts just them."""
        if curves not in self._scorers or self._scorers[curves][0] != overrides:
            plan = self._plan
            header = Forest(plan.start.header).build() if plan.start else None
            scorer = plan.booster_config.scorer(matrix, header, overrides, nthread=plan.threads)
            if not curves:
                leave_out_metrics(scorer, CURVES)
            self._scorers[curves] = overrides, scorer
        if matrix.num_row():
            matrix.set_base_margin(margins.reshape(matrix.num_row(), -1))
        return self._scorers[curves][1]

    def _evaluate(self, booster: Booster, matrix: DMatrix, epoch: int) -> dict[str, float]:
        try:
            with user_data():
                line = booster.eval_set([(matrix, "")], epoch, self._metric, self._output_margin)
        except ValueError as error:
            if isinstance(error, XGBoostError | DataError):
                raise
            raise ConfigError(f"XGBoost refused the name of a custom metric: {error}.") from None
        return parse_scores(line)


@user_data()
def margins_of(booster: Booster, matrix: DMatrix) -> np.ndarray:
    return prediction_cache.margins_of(booster, matrix)


def rounded(values: Mapping[str, float]) -> dict[str, float]:
    return {name: float(f"{value:.{DIGITS}g}") for name, value in values.items()}


def _guarded(metric: Callable[..., Any]) -> Callable[..., Any]:
    def call(predictions: np.ndarray, matrix: DMatrix) -> list[tuple[str, float]]:
        with user_code("custom_metric"):
            before = fields_digest(matrix)
            answer = metric(predictions, matrix)
            if fields_digest(matrix) != before:
                raise ValueError(
                    "It changed its matrix's labels, weights or groups. That matrix is a copy, "
                    "which training does not see and a fault renews. Change copies of the arrays."
                )
            return named_scores(answer)

    return call


def named_scores(answer: Any) -> list[tuple[str, float]]:
    """A custom metric's answer, which is one pair or a list of them."""
    pairs = answer if isinstance(answer, list) else [answer]
    if not all(isinstance(pair, tuple | list) and len(pair) == 2 for pair in pairs):
        raise TypeError(
            f"It must return a name and a value, as in ('cost', 0.5), not {answer!r:.60}."
        )
    return [(name, float(value)) for name, value in pairs]
