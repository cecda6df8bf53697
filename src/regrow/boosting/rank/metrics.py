"""Scores the evaluation sets as a single machine would."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from xgboost import Booster, DMatrix, collective
from xgboost.core import XGBoostError

from regrow.boosting.plan import Evaluation, TrainingPlan, UserCode
from regrow.errors import ConfigError, DataError
from regrow.runtime.failure import user_code, user_data
from regrow.xgb import prediction_cache
from regrow.xgb.booster import Overrides, parse_scores
from regrow.xgb.communicator import LocalExecutor, from_rank_0, gather_trusted
from regrow.xgb.forest import Forest
from regrow.xgb.matrix import gather_labels

MOST_GATHERED = 20_000_000
"""The most rows of one set whose predictions are sent to rank 0 in each round."""
DIGITS = 13
"""The last digits of a sum depend on the number of threads, and must not decide a tie."""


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
        self._gathered = {
            index: gather_labels(matrices[index], plan.encoding.width)
            for index in sorted({each.matrix for each in plan.evaluations if each.gathered})
        }
        self._scorer: tuple[Overrides, Booster] | None = None

    def score(
        self, evaluation: Evaluation, booster: Booster, epoch: int, overrides: Overrides
    ) -> dict[str, float]:
        matrix = self._matrices[evaluation.matrix]
        if not evaluation.gathered:
            return self._score_apart(matrix, booster, epoch)
        return self.score_margins(evaluation, margins_of(booster, matrix), epoch, overrides)

    def score_margins(
        self, evaluation: Evaluation, margins: np.ndarray, epoch: int, overrides: Overrides
    ) -> dict[str, float]:
        """Unless the set is gathered, its matrix must have no features: it takes the margins."""
        if not evaluation.gathered:
            own = self._matrices[evaluation.matrix]
            scorer = self._executor(lambda: self._scorer_for(own, margins, overrides))
            return self._score_apart(own, scorer, epoch)
        whole, parts = self._gathered[evaluation.matrix], gather_trusted(margins.tobytes())

        def score() -> dict[str, float]:
            assert whole is not None
            scorer = self._scorer_for(whole, np.frombuffer(b"".join(parts), np.float32), overrides)
            return self._evaluate(scorer, whole, epoch)

        return from_rank_0(lambda: self._executor(score))

    def _score_apart(self, matrix: DMatrix, booster: Booster, epoch: int) -> dict[str, float]:
        values = self._evaluate(booster, matrix, epoch)
        if self._metric is None:
            return values
        # XGBoost has summed its own metrics over the ranks. This averages the custom ones too.
        sums = np.array([1, *values.values()]) * matrix.num_row()
        sums = collective.allreduce(sums, collective.Op.SUM)
        return dict(zip(values, sums[1:] / sums[0], strict=True))

    def _scorer_for(self, matrix: DMatrix, margins: np.ndarray, overrides: Overrides) -> Booster:
        """Give the matrix these margins, and return a booster that predicts just them."""
        if self._scorer is None or self._scorer[0] != overrides:
            self._scorer = overrides, self._treeless(matrix, overrides)
        if matrix.num_row():
            matrix.set_base_margin(margins.reshape(matrix.num_row(), -1))
        return self._scorer[1]

    def _treeless(self, matrix: DMatrix, overrides: Overrides) -> Booster:
        """A booster with no trees predicts the base margin, so it can score any margins."""
        config, start, threads = self._plan.booster_config, self._plan.start, self._plan.threads
        if start or config.blank:
            model = Forest(start.header).build() if start else None
            return config.booster(model, overrides, nthread=threads)
        # Every objective accepts this intercept, and the base margin takes its place.
        return config.untrained(matrix, overrides, nthread=threads, base_score=0.5)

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
            answer = metric(predictions, matrix)
            pairs = answer if isinstance(answer, list) else [answer]
            return [(name, float(value)) for name, value in pairs]

    return call
