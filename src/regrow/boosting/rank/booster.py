"""One generation's booster on one rank."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from xgboost import Booster, DMatrix

from regrow.boosting.config import override
from regrow.boosting.plan import TrainingPlan
from regrow.boosting.rank.executor import LocalExecutor
from regrow.boosting.rank.gathering import fit_intercept
from regrow.boosting.snapshot import Overrides
from regrow.xgb import version
from regrow.xgb.forest import Forest, Layer

Objective = Callable[..., Any] | None


class RankBooster:
    """A rank's booster, which holds only the trees of this generation where it can."""

    def __init__(
        self,
        plan: TrainingPlan,
        so_far: Forest | None,
        matrices: Sequence[DMatrix],
        executor: LocalExecutor,
    ) -> None:
        self._executor = executor
        self._plan = plan
        self._matrices = matrices
        # With a seed for each round, a round's samples do not depend on where the run resumed.
        self._settings: dict[str, Any] = {"nthread": plan.threads, "seed_per_iteration": True}
        self._settings["device"] = plan.device
        self._overrides: Overrides = ()
        self._forest = so_far
        self.rounds = len(so_far.layers) if so_far else 0
        """In the whole model."""
        self.booster = self._make(
            self._placeholder(so_far) if so_far and not plan.replays else so_far
        )

    def sketch(self, generation: int, obj: Objective) -> None:
        """Give a plain matrix the bins of round 0, wherever the generation begins.

        XGBoost keeps them in the matrix, so a survivor would skip the collective sketch that a
        newcomer waits for. Asking for another number of bins makes all ranks forget theirs.
        """
        start, other = self._plan.start, self._plan.resolved.max_bin + 1 + generation
        self._make(start, max_bin=other, max_depth=1).update(self._matrices[0], 0)
        self._make(start).update(self._matrices[0], 0, obj)

    def follow(self, overrides: Overrides) -> None:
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
            return self.mark()()
        self._fix_intercept()
        return Forest.of(self.booster.reset().save_raw())  # That fits the intercept, if need be.

    def _fix_intercept(self) -> None:
        plan = self._plan
        if self.rounds == 0 and plan.exact_intercept:
            found = fit_intercept(
                plan.booster_config, self._overrides, self._matrices[0], plan.encoding.width
            )
            # A new booster, since setting one parameter makes XGBoost 3.5 forget `updater`.
            self.booster = self._make(None, base_score=found)
            self._executor(lambda: override(self.booster, self._overrides, **self._settings))

    def mark(self) -> Callable[[], Forest]:
        """Return a function that gives the model as of this round.

        Its first call uses the booster, so it must not overlap a round. Any thread may repeat it.
        """
        if not self.rounds:
            untrained = functools.partial(
                self._plan.booster_config.untrained, self._matrices[0], **self._settings
            )
            return functools.cache(
                lambda: Forest.of(self._executor(lambda: untrained().save_raw()))
            )
        if self._plan.dropout:
            model = self.booster.save_raw()
            return functools.cache(lambda: Forest.of(model))
        return functools.cache(functools.partial(self._slice_rounds, self.rounds))

    def _slice_rounds(self, rounds: int) -> Forest:
        held = len(self._forest.layers) if self._forest else 0
        if held < rounds:
            later = Forest.of(self._executor(lambda: self.booster[held:rounds].save_raw()))
            self._forest = self._forest.then(later) if self._forest else later
        assert self._forest is not None
        return Forest(self._forest.head, self._forest.layers[:rounds])

    def _placeholder(self, so_far: Forest) -> Forest:
        """Return a model of empty rounds, as many as `so_far` has.

        XGBoost seeds sampling by the round number, so a resumed booster must count the same.
        """
        # XGBoost loads empty rounds only if the model has some tree.
        layers = (Layer((), ()),) * (self.rounds - 1) + (so_far.layers[-1].muted(),)
        return Forest(so_far.head, layers)

    def _make(self, forest: Forest | None, **settings: Any) -> Booster:
        settings |= self._settings
        model, matrices = (None, self._matrices) if forest is None else (forest.build(), ())
        return self._executor(
            lambda: self._plan.booster_config.booster(model, (), matrices, **settings)
        )
