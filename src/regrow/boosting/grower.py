"""One generation's booster on one rank."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable, Sequence
from typing import Any

from xgboost import Booster, DMatrix

from regrow.boosting.aside import aside
from regrow.boosting.forest import Forest, Layer
from regrow.boosting.gathering import fit_intercept
from regrow.boosting.plan import Plan
from regrow.boosting.recipe import override
from regrow.boosting.snapshot import Overrides

Objective = Callable[..., Any] | None


class Grower:
    def __init__(
        self,
        plan: Plan,
        so_far: Forest | None,
        matrices: Sequence[DMatrix],
        threads: int,
    ) -> None:
        self._plan = plan
        self._matrices = matrices
        # With a seed for each round, a round's samples do not depend on where the run resumed.
        self._settings: dict[str, Any] = {"nthread": threads, "seed_per_iteration": True}
        self._settings["device"] = plan.device
        self._overrides: Overrides = ()
        self._lock = threading.Lock()
        self._forest = so_far
        self.rounds = len(so_far.layers) if so_far else 0
        """In the whole model."""
        self.booster = self._make(self._hollow(so_far) if so_far and not plan.replays else so_far)

    def sketch(self, generation: int, obj: Objective) -> None:
        """Give a plain matrix the bins of round 0, wherever the generation begins.

        XGBoost keeps them in the matrix, so a survivor would skip the collective sketch that a
        newcomer waits for. Asking for another number of bins makes all ranks forget theirs.
        """
        start, other = self._plan.start, self._plan.traits.max_bin + 1 + generation
        self._make(start, max_bin=other, max_depth=1).update(self._matrices[0], 0)
        self._make(start).update(self._matrices[0], 0, obj)

    def follow(self, overrides: Overrides) -> None:
        if overrides != self._overrides:
            self._overrides = overrides
            aside(lambda: override(self.booster, overrides, **self._settings))

    def grow(self, epoch: int, obj: Objective) -> None:
        if self.rounds == 0 and self._plan.exact_intercept:
            plan, matrix = self._plan, self._matrices[0]
            intercept = fit_intercept(plan.recipe, self._overrides, matrix, plan.encoding.width)
            aside(lambda: override(self.booster, (("base_score", intercept),)))
        self.booster.update(self._matrices[0], epoch, obj)
        self.rounds += 1

    def mark(self) -> Callable[[], Forest]:
        """A way to get the whole model as it is now, later and from any thread."""
        if not self.rounds:
            untrained = functools.partial(
                self._plan.recipe.untrained, self._matrices[0], **self._settings
            )
            return functools.cache(lambda: Forest.of(aside(lambda: untrained().save_raw())))
        if self._plan.dropout:
            model = self.booster.save_raw()
            return functools.cache(lambda: Forest.of(model))
        return functools.partial(self._harvest, self.rounds)

    def _harvest(self, rounds: int) -> Forest:
        with self._lock:
            held = len(self._forest.layers) if self._forest else 0
            if held < rounds:
                later = Forest.of(aside(lambda: self.booster[held:rounds].save_raw()))
                self._forest = self._forest.then(later) if self._forest else later
            assert self._forest is not None
            return Forest(self._forest.head, self._forest.layers[:rounds])

    def _hollow(self, so_far: Forest) -> Forest:
        """As many rounds as the model has, since XGBoost seeds by their number, but no effect."""
        # XGBoost loads empty rounds only if the model has some tree.
        layers = (Layer((), ()),) * (self.rounds - 1) + (so_far.layers[-1].muted(),)
        return Forest(so_far.head, layers)

    def _make(self, forest: Forest | None, **settings: Any) -> Booster:
        settings |= self._settings
        if forest is None:
            return aside(lambda: self._plan.recipe.booster(None, (), self._matrices, **settings))
        return aside(lambda: self._plan.recipe.booster(forest.build(), **settings))
