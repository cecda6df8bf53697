"""The round loop: `xgboost.train`, made able to start at any round."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from numbers import Real

import numpy as np
import xgboost
from xgboost import collective

from regrow.boosting.aside import Aside, aside
from regrow.boosting.callbacks import Callbacks
from regrow.boosting.forest import Forest
from regrow.boosting.grower import Grower
from regrow.boosting.margins import NOTE_EVERY, Margined
from regrow.boosting.metrics import Scorer
from regrow.boosting.plan import Plan, UserCode
from regrow.boosting.snapshot import History, Memo, Scores, Snapshot, Step, extend_history
from regrow.boosting.view import ModelView
from regrow.cluster import connection
from regrow.gang.failure import user_code, user_data
from regrow.gang.link import Link


@dataclass(frozen=True)
class Ending:
    model: bytearray
    """As the callbacks left it, which may be cut back to its best round."""
    memo: Memo
    stopped: bool


class Rounds:
    """One rank's work in one generation."""

    def __init__(
        self, plan: Plan, margined: Sequence[Margined], link: Link, state: Snapshot
    ) -> None:
        self._plan = plan
        self._margined = margined
        self._matrices = [each.matrix for each in margined]
        self._link = link
        self._state = state
        self._threads: tuple[int, ...] = ()
        self._history = state.history()
        self._scores: list[Scores] = []
        """Of this generation's rounds."""
        with user_code("Loading the callbacks, obj and custom_metric on a worker"):
            self._code: UserCode = plan.user_code.get()

    def run(self, *, plain: bool) -> Ending | None:
        xgboost.set_config(nthread=self._plan.threads)
        with Aside() as thread:
            return self._run(thread, plain)

    def _run(self, thread: Aside, plain: bool) -> Ending | None:
        plan, state = self._plan, self._state
        so_far = state.forest(plan.start)
        stopped = state.stopped
        if not self._matrices:
            assert so_far is not None
            view, callbacks = self._greet(so_far_as=lambda: so_far)
            view.show(len(so_far.layers), lambda: so_far)
        else:
            grower = Grower(plan, so_far, self._matrices, thread)
            if plain:
                with self._blame_objective():
                    grower.sketch(self._link.generation, self._code.obj)
            view, callbacks = self._greet(so_far_as=(forest := grower.mark()))
            view.show(grower.rounds, forest)
            stopped = stopped or self._train(grower, view, callbacks, thread)
            if not grower.rounds:
                with user_data():
                    untrained = grower.without_rounds()
                view.show(0, lambda: untrained)
        memo = Memo(view.overrides, view.attributes(), callbacks.states())
        model = callbacks.after_training()
        return Ending(aside(model.save_raw), memo, stopped) if self._link.rank == 0 else None

    def _greet(self, so_far_as: Callable[[], Forest]) -> tuple[ModelView, Callbacks]:
        """Show the callbacks the start of training, then put them where the run stands."""
        start = self._plan.start
        view = ModelView(
            self._plan, len(start.layers) if start else 0, lambda: start or Forest(so_far_as().head)
        )
        callbacks = Callbacks(self._code.callbacks, view)
        callbacks.before_training()
        if memo := self._state.memo(self._link.rank):
            view.restore(memo)
            callbacks.restore(memo.callbacks)
            callbacks.may_differ |= len(self._state.memos) > 1
        if self._state.round > self._plan.first_round:
            self._link.unsend()
        return view, callbacks

    def _train(self, grower: Grower, view: ModelView, callbacks: Callbacks, thread: Aside) -> bool:
        """Returns whether a callback stopped it."""
        plan, link, history = self._plan, self._link, self._history
        self._threads = self._count_threads()
        scorer = Scorer(plan, self._code, self._matrices, thread)
        for epoch in range(self._state.round, plan.rounds):
            lengths = _lengths(history)
            stop = callbacks.before_iteration(epoch, history)
            if callbacks.may_stop_before and link.anyone(stop):
                return True
            grower.follow(view.overrides)
            with self._blame_objective():
                grower.grow(epoch, self._code.obj)
            extend_history(history, [scorer.score(grower.booster, epoch, view.overrides)])
            view.show(grower.rounds, forest := grower.mark())
            stop = callbacks.after_iteration(epoch, history)
            self._scores.append(_added(history, lengths))
            if self._commit(grower, view, callbacks, forest, stop):
                return True
        return False

    def _commit(
        self,
        grower: Grower,
        view: ModelView,
        callbacks: Callbacks,
        forest: Callable[[], Forest],
        stop: bool,
    ) -> bool:
        link, done = self._link, self._state.round + len(self._scores)
        memo = Memo(view.overrides, view.attributes(), callbacks.states())
        if link.scribe:
            # Now, since a halt may ask for this round while the booster is stuck in the next.
            forest()
        agreed = link.agree(stop=stop, share=callbacks.may_differ, parcel=memo)
        if done % NOTE_EVERY == 0 and not self._plan.replays:
            for each in self._margined:
                each.note(grower.booster, done, link.generation)
        capture = partial(self._capture, done, forest, agreed.parcels or (memo,), agreed.stop)
        link.trust(done, capture, last=agreed.stop or done == self._plan.rounds)
        return agreed.stop

    def _capture(
        self,
        done: int,
        forest: Callable[[], Forest],
        memos: tuple[Memo, ...],
        stopped: bool,
        since: int,
    ) -> Snapshot:
        whole, first = forest(), self._state.round
        layers = whole.layers[since - done :]
        scores = self._scores[since - first : done - first]
        steps = (Step(*pair, self._link.generation) for pair in zip(layers, scores, strict=True))
        return Snapshot(since, tuple(steps), whole.head, memos, stopped, self._threads)

    def _count_threads(self) -> tuple[int, ...]:
        counts = np.zeros(self._link.world_size, np.int32)
        counts[self._link.rank] = min(self._plan.threads, connection.cores())
        return tuple(collective.allreduce(counts, collective.Op.SUM).tolist())

    def _blame_objective(self) -> AbstractContextManager[None]:
        # A gradient of the wrong shape fails inside XGBoost, and is still the objective's fault.
        return user_data() if self._code.obj is None else user_code("obj")


def _lengths(history: History) -> dict[tuple[str, str], int]:
    return {(name, key): len(each[key]) for name, each in history.items() for key in each}


def _added(history: History, lengths: dict[tuple[str, str], int]) -> Scores:
    """The round's scores, with any that callbacks have put beside them."""
    scores: Scores = {}
    for (name, key), length in _lengths(history).items():
        if length > lengths.get((name, key), 0) and isinstance(history[name][key][-1], Real):
            scores.setdefault(name, {})[key] = float(history[name][key][-1])
    return scores
