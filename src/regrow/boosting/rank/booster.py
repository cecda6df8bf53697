"""One generation's booster on one rank."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from xgboost import Booster, DMatrix

from regrow.boosting.plan import TrainingPlan
from regrow.xgb import version
from regrow.xgb.booster import Overrides, override, setting
from regrow.xgb.communicator import LocalExecutor, from_rank_0, run_locally
from regrow.xgb.forest import Forest
from regrow.xgb.matrix import gather_labels

Objective = Callable[..., Any] | None


class RankBooster:
    """A rank's booster, which holds only the trees of this generation where it can."""

    def __init__(
        self,
        plan: TrainingPlan,
        so_far: Forest | None,
        matrices: Sequence[DMatrix],
        executor: LocalExecutor,
        labels: DMatrix | None = None,
    ) -> None:
        """`labels` has the rows that it trains on, unless those are all of the first matrix."""
        self._labels = matrices[0] if labels is None else labels
        self._executor = executor
        self._plan = plan
        self._matrices = matrices
        # With a seed for each round, a round's samples do not depend on where the run resumed.
        self._settings: dict[str, Any] = {"nthread": plan.threads, "seed_per_iteration": True}
        self._settings["device"] = plan.device
        self._overrides: Overrides = ()
        self._forest = so_far
        self.rounds = len(so_far.rounds) if so_far else 0
        """The number of rounds in the whole model."""
        self.booster = self._make(so_far.placeholder() if so_far and plan.uses_margins else so_far)

    def sketch(self, generation: int, obj: Objective) -> None:
        """Give a plain matrix the bins of round 0, wherever the generation begins.

        XGBoost keeps them in the matrix, so a survivor would skip the collective sketch that a
        newcomer waits for. Asking for another number of bins makes all ranks forget theirs.
        """
        start, other = self._plan.start, self._plan.resolved.max_bin + 1 + generation
        self._make(start, max_bin=other, max_depth=1).update(self._matrices[0], 0)
        self._make(start).update(self._matrices[0], 0, obj)

    def apply(self, overrides: Overrides) -> None:
        if overrides != self._overrides:
            self._overrides = overrides
            self._executor(lambda: override(self.booster, overrides, **self._settings))

    def grow(self, epoch: int, obj: Objective) -> None:
        self._fix_intercept()
        self.booster.update(self._matrices[0], epoch, obj)
        self.rounds += 1

    def without_rounds(self) -> Forest:
        """Return the model of a run that ends before its first round. It is a collective call."""
        if not version.MAKES_MODEL_LATE:
            return self.forest_getter()()
        self._fix_intercept()
        return Forest.of(self.booster.reset().save_raw())  # That fits the intercept, if need be.

    def _fix_intercept(self) -> None:
        """Use the intercept that one machine finds. A sum over ranks is off in the last bit."""
        plan = self._plan
        if self.rounds or not plan.exact_intercept:
            return
        labels = gather_labels(self._labels, plan.encoding.width)

        def fit() -> str:
            assert labels is not None
            booster = plan.booster_config.booster(None, self._overrides, [labels], nthread=1)
            booster.update(labels, 0)
            return setting(booster, "base_score")

        # A new booster, since setting one parameter makes XGBoost 3.5 forget `updater`.
        self.booster = self._make(None, base_score=from_rank_0(lambda: run_locally(fit)))
        self._executor(lambda: override(self.booster, self._overrides, **self._settings))

    def forest_getter(self) -> Callable[[], Forest]:
        """Return a function that gives the model as of this round.

        Its first call uses the booster, so it must not overlap a round. Any thread may repeat it.
        """
        if not self.rounds:
            return functools.cache(lambda: Forest.of(self._executor(self._untrained)))
        if self._plan.dropout:
            model = self.booster.save_raw()
            return functools.cache(lambda: Forest.of(model))
        return functools.cache(functools.partial(self._slice_rounds, self.rounds))

    def _untrained(self) -> bytearray:
        return self._plan.booster_config.untrained(self._matrices[0], **self._settings).save_raw()

    def _slice_rounds(self, rounds: int) -> Forest:
        held = len(self._forest.rounds) if self._forest else 0
        if held < rounds:
            later = Forest.of(self._executor(lambda: self.booster[held:rounds].save_raw()))
            self._forest = self._forest.then(later) if self._forest else later
        assert self._forest is not None
        return Forest(self._forest.header, self._forest.rounds[:rounds])

    def _make(self, forest: Forest | None, **settings: Any) -> Booster:
        settings |= self._settings
        model, matrices = (None, self._matrices) if forest is None else (forest.build(), ())
        return self._executor(
            lambda: self._plan.booster_config.booster(model, (), matrices, **settings)
        )
