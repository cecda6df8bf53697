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

from regrow.boosting.plan import TrainingPlan, UserCode
from regrow.boosting.rank.booster import RankBooster
from regrow.boosting.rank.callbacks import Callbacks
from regrow.boosting.rank.executor import LocalExecutor, run_locally
from regrow.boosting.rank.margins import SNAPSHOT_EVERY, MarginCache
from regrow.boosting.rank.metrics import Evaluator
from regrow.boosting.rank.view import ModelView
from regrow.boosting.snapshot import (
    CallbackState,
    History,
    RoundResult,
    Scores,
    Snapshot,
    extend_history,
)
from regrow.cluster import connection
from regrow.runtime.failure import user_code, user_data
from regrow.runtime.worker.channel import RankChannel
from regrow.xgb.forest import Forest


@dataclass(frozen=True)
class FinalModel:
    """Rank 0's result."""

    model: bytearray
    """As the callbacks left it, which may be cut back to its best round."""
    callback_state: CallbackState
    stopped: bool


class RoundLoop:
    """One rank's work in one generation."""

    def __init__(
        self,
        plan: TrainingPlan,
        margin_caches: Sequence[MarginCache],
        channel: RankChannel,
        state: Snapshot,
    ) -> None:
        self._plan = plan
        self._margin_caches = margin_caches
        self._matrices = [each.matrix for each in margin_caches]
        self._channel = channel
        self._state = state
        self._threads: tuple[int, ...] = ()
        self._history = state.history()
        self._scores: list[Scores] = []
        """Of this generation's rounds."""
        with user_code("Loading the callbacks, obj and custom_metric on a worker"):
            self._code: UserCode = plan.user_code.get()

    def run(self, *, plain: bool) -> FinalModel | None:
        xgboost.set_config(nthread=self._plan.threads)
        with LocalExecutor() as executor:
            return self._run(executor, plain)

    def _run(self, executor: LocalExecutor, plain: bool) -> FinalModel | None:
        plan, state = self._plan, self._state
        so_far = state.forest(plan.start)
        stopped = state.stopped
        if not self._matrices:
            assert so_far is not None
            view, callbacks = self._start_callbacks(so_far_as=lambda: so_far)
            view.show(len(so_far.layers), lambda: so_far)
        else:
            rank_booster = RankBooster(plan, so_far, self._matrices, executor)
            if plain:
                with self._blame_objective():
                    rank_booster.sketch(self._channel.generation, self._code.obj)
            view, callbacks = self._start_callbacks(so_far_as=(forest := rank_booster.mark()))
            view.show(rank_booster.rounds, forest)
            stopped = stopped or self._train(rank_booster, view, callbacks, executor)
            if not rank_booster.rounds:
                with user_data():
                    untrained = rank_booster.without_rounds()
                view.show(0, lambda: untrained)
        callback_state = CallbackState(view.overrides, view.attributes(), callbacks.states())
        model = callbacks.after_training()
        return (
            FinalModel(run_locally(model.save_raw), callback_state, stopped)
            if self._channel.rank == 0
            else None
        )

    def _start_callbacks(self, so_far_as: Callable[[], Forest]) -> tuple[ModelView, Callbacks]:
        """Show the callbacks the start of training, then put them where the run stands."""
        start = self._plan.start
        view = ModelView(
            self._plan, len(start.layers) if start else 0, lambda: start or Forest(so_far_as().head)
        )
        callbacks = Callbacks(self._code.callbacks, view)
        callbacks.before_training()
        if callback_state := self._state.callback_state(self._channel.rank):
            view.restore(callback_state)
            callbacks.restore(callback_state.callbacks)
            callbacks.may_differ |= len(self._state.callback_states) > 1
        if self._state.round > self._plan.first_round:
            self._channel.unsend()
        return view, callbacks

    def _train(
        self,
        rank_booster: RankBooster,
        view: ModelView,
        callbacks: Callbacks,
        executor: LocalExecutor,
    ) -> bool:
        """Returns whether a callback stopped it."""
        plan, channel, history = self._plan, self._channel, self._history
        self._threads = self._count_threads()
        evaluator = Evaluator(plan, self._code, self._matrices, executor)
        for epoch in range(self._state.round, plan.rounds):
            lengths = _lengths(history)
            stop = callbacks.before_iteration(epoch, history)
            if callbacks.may_stop_before and channel.anyone(stop):
                return True
            rank_booster.follow(view.overrides)
            with self._blame_objective():
                rank_booster.grow(epoch, self._code.obj)
            extend_history(history, [evaluator.score(rank_booster.booster, epoch, view.overrides)])
            view.show(rank_booster.rounds, forest := rank_booster.mark())
            stop = callbacks.after_iteration(epoch, history)
            self._scores.append(_added(history, lengths))
            if self._commit(rank_booster, view, callbacks, forest, stop):
                return True
        return False

    def _commit(
        self,
        rank_booster: RankBooster,
        view: ModelView,
        callbacks: Callbacks,
        forest: Callable[[], Forest],
        stop: bool,
    ) -> bool:
        channel, done = self._channel, self._state.round + len(self._scores)
        callback_state = CallbackState(view.overrides, view.attributes(), callbacks.states())
        if channel.leader:
            # Now, since a halt may ask for this round while the booster is stuck in the next.
            forest()
        agreed = channel.agree(stop=stop, share=callbacks.may_differ, payload=callback_state)
        if done % SNAPSHOT_EVERY == 0 and not self._plan.replays:
            for each in self._margin_caches:
                each.save(rank_booster.booster, done, channel.generation)
        capture = partial(
            self._capture, done, forest, agreed.payloads or (callback_state,), agreed.stop
        )
        channel.trust(done, capture, last=agreed.stop or done == self._plan.rounds)
        return agreed.stop

    def _capture(
        self,
        done: int,
        forest: Callable[[], Forest],
        callback_states: tuple[CallbackState, ...],
        stopped: bool,
        since: int,
    ) -> Snapshot:
        whole, first = forest(), self._state.round
        layers = whole.layers[since - done :]
        scores = self._scores[since - first : done - first]
        steps = (
            RoundResult(*pair, self._channel.generation)
            for pair in zip(layers, scores, strict=True)
        )
        return Snapshot(since, tuple(steps), whole.head, callback_states, stopped, self._threads)

    def _count_threads(self) -> tuple[int, ...]:
        counts = np.zeros(self._channel.world_size, np.int32)
        counts[self._channel.rank] = min(self._plan.threads, connection.cores())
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
