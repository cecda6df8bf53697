"""Scores the evaluation sets as a single machine would."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from xgboost import Booster, DMatrix, collective
from xgboost.core import XGBoostError

from regrow.boosting.plan import Evaluation, TrainingPlan, UserCode
from regrow.boosting.rank.executor import LocalExecutor
from regrow.boosting.rank.gathering import from_rank_0, gather_labels, gather_trusted
from regrow.boosting.snapshot import Overrides, Scores
from regrow.errors import ConfigError, DataError
from regrow.runtime.failure import user_code, user_data
from regrow.xgb.forest import Forest

MOST_GATHERED = 20_000_000
"""The most rows of one set whose predictions are sent to rank 0 in each round."""
DIGITS = 13
"""The last digits of a sum depend on the number of threads, and must not decide a tie."""

_ADDITIVE = re.compile(
    r"(rmse|rmsle|mae|mape|mphe|quantile|expectile|m?error|m?logloss|gamma-deviance"
    r"|(poisson|gamma|tweedie|aft|normal)-nloglik|interval-regression-accuracy)(@.*)?"
)


def inexact(metrics: Sequence[str], *, custom: bool) -> list[str]:
    """The metrics that cannot be put together from each rank's own value."""
    others = [name for name in metrics if not _ADDITIVE.fullmatch(name)]
    return [*others, *(["the custom metric"] if custom else [])]


class Evaluator:
    """Makes collective calls, the same on every rank."""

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
        self._wholes = {
            index: gather_labels(matrices[index], plan.encoding.width)
            for index in sorted({each.matrix for each in plan.evaluations if each.gathered})
        }
        self._scoring_booster: tuple[Overrides, Booster] | None = None

    def score(self, booster: Booster, epoch: int, overrides: Overrides) -> Scores:
        scores = {}
        for each in self._plan.evaluations:
            if each.gathered:
                values = self._score_gathered(each, booster, epoch, overrides)
            else:
                values = self._score_apart(self._matrices[each.matrix], booster, epoch)
            if values:
                scores[each.name] = {name: float(f"{v:.{DIGITS}g}") for name, v in values.items()}
        return scores

    def _score_apart(self, matrix: DMatrix, booster: Booster, epoch: int) -> dict[str, float]:
        values = self._evaluate(booster, matrix, epoch)
        if self._metric is None:
            return values
        # XGBoost has summed its own metrics over the ranks. This averages the custom ones too.
        sums = np.array([1, *values.values()]) * matrix.num_row()
        sums = collective.allreduce(sums, collective.Op.SUM)
        return dict(zip(values, sums[1:] / sums[0], strict=True))

    def _score_gathered(
        self, evaluation: Evaluation, booster: Booster, epoch: int, overrides: Overrides
    ) -> dict[str, float]:
        matrix, whole = self._matrices[evaluation.matrix], self._wholes[evaluation.matrix]
        with user_data():
            own = booster.predict(matrix, output_margin=True).tobytes() if matrix.num_row() else b""
        parts = gather_trusted(own)
        return from_rank_0(
            lambda: self._executor(lambda: self._score_whole(whole, parts, epoch, overrides))
        )

    def _score_whole(
        self, whole: DMatrix | None, parts: list[memoryview], epoch: int, overrides: Overrides
    ) -> dict[str, float]:
        """A booster with no trees predicts the base margin, so it can score any margins."""
        assert whole is not None
        if self._scoring_booster is None or self._scoring_booster[0] != overrides:
            booster_config, start, threads = (
                self._plan.booster_config,
                self._plan.start,
                self._plan.threads,
            )
            if start or booster_config.blank:
                model = Forest(start.head).build() if start else None
                scoring_booster = booster_config.booster(model, overrides, nthread=threads)
            else:  # Every objective accepts this intercept, and the base margin takes its place.
                scoring_booster = booster_config.untrained(
                    whole, overrides, nthread=threads, base_score=0.5
                )
            self._scoring_booster = overrides, scoring_booster
        whole.set_base_margin(
            np.frombuffer(b"".join(parts), np.float32).reshape(whole.num_row(), -1)
        )
        return self._evaluate(self._scoring_booster[1], whole, epoch)

    def _evaluate(self, booster: Booster, matrix: DMatrix, epoch: int) -> dict[str, float]:
        try:
            with user_data():
                line = booster.eval_set([(matrix, "")], epoch, self._metric, self._output_margin)
        except ValueError as error:
            if isinstance(error, XGBoostError | DataError):
                raise
            raise ConfigError(f"XGBoost refused the name of a custom metric: {error}.") from None
        pairs = (item.rpartition(":") for item in line.split("\t-")[1:])
        return {name: float(value) for name, _, value in pairs}


def _guarded(metric: Callable[..., Any]) -> Callable[..., Any]:
    def call(predictions: np.ndarray, matrix: DMatrix) -> list[tuple[str, float]]:
        with user_code("custom_metric"):
            answer = metric(predictions, matrix)
            pairs = answer if isinstance(answer, list) else [answer]
            return [(name, float(value)) for name, value in pairs]

    return call
