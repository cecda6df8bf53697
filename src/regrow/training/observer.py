"""What follows a fit in the caller's own process: the display, `on_event` and Optuna."""

from __future__ import annotations

import copy
import io
import os
import pickle
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Protocol

from ray import cloudpickle
from xgboost.callback import TrainingCallback

from regrow.boosting.driver.request import FitRequest, check_function
from regrow.boosting.snapshot import extend_history
from regrow.config import check_kind, check_whole
from regrow.errors import ConfigError, UserCodeError
from regrow.journal import EventDict, JournalEvent, Listener, RankMessage, RoundDone
from regrow.report import Progress
from regrow.report.log import logger
from regrow.runtime.failure import user_code


class Follower(Protocol):
    """Needs more of a fit than its events tell."""

    def note(self, stored: EventDict) -> None: ...

    def end(self, outcome: Any) -> None:
        """Take the call's result, or what it is about to raise."""


@dataclass(frozen=True)
class CurrentFit:
    """The fit whose events `on_event` is getting. A handler may add a follower, under itself."""

    run_dir: str | os.PathLike[str] | None
    followers: dict[object, Follower] = field(default_factory=dict)


current_fit: ContextVar[CurrentFit | None] = ContextVar("regrow_fit", default=None)


class Observer:
    """Shows each event, and hands it to the user's code.

    Optuna's callback is taken out of the others and called here, since a worker would report to
    a copy of its trial.
    """

    def __init__(
        self,
        verbose_eval: bool | int | None,
        on_event: Callable[[EventDict], object] | None,
        callbacks: Sequence[TrainingCallback] | None,
    ) -> None:
        if not isinstance(verbose_eval, bool | None):
            check_whole("verbose_eval", verbose_eval, least=0)
        check_function("on_event", on_event)
        check_kind("callbacks", callbacks, list, tuple)
        self._verbose_eval = verbose_eval
        self._on_event = on_event
        self._optunas = [each for each in callbacks or () if _is_optunas(each)]
        self.for_workers = [each for each in callbacks or () if not _is_optunas(each)]
        self._is_pruned = False
        self._history: Any = {}

    def follow(self, request: FitRequest, fit: Callable[[Listener], Any]) -> Any:
        """Return the result of `fit`, which tells its events to the listener that it is given."""
        token = current_fit.set(current := CurrentFit(request.run_dir))
        try:
            with self:
                result = fit(self)
        except BaseException as error:
            for follower in current.followers.values():
                follower.end(error)
            raise
        finally:
            current_fit.reset(token)
        for follower in current.followers.values():
            follower.end(result)
        return result

    def __enter__(self) -> Observer:
        self._progress = Progress(self._verbose_eval)
        for each in self.for_workers:
            if "optuna" in sys.modules and _OptunaFinder.finds_in(each):
                logger.warning(
                    f"{type(each).__name__} runs on the workers, so it has only a copy of its "
                    "Optuna object. To prune, use on_event or XGBoostPruningCallback."
                )
        return self

    def __exit__(self, *_: object) -> None:
        self._progress.close()

    def __call__(self, event: JournalEvent) -> None:
        self._progress(event)
        # How many rounds follow a pruning is chance, and must not reach the study.
        if self._is_pruned:
            return
        try:
            self._tell(event)
        except UserCodeError as error:
            optuna = sys.modules.get("optuna")
            if not (optuna and isinstance(error.__cause__, optuna.TrialPruned)):
                raise
            self._is_pruned = True
            raise error.__cause__ from None

    def _tell(self, event: JournalEvent) -> None:
        if self._on_event is not None:
            with user_code("on_event"):
                told = copy.deepcopy(event.as_dict())
                if isinstance(event, RankMessage):
                    told["item"] = pickle.loads(event.item)
                self._on_event(told)
        if self._optunas and isinstance(event, RoundDone):
            self._tell_optuna(event)

    def _tell_optuna(self, event: RoundDone) -> None:
        extend_history(self._history, [event.metrics])
        for each in self._optunas:
            with user_code(f"{type(each).__name__}.after_iteration"):
                stops = each.after_iteration(None, event.round, self._history)
            if stops:
                raise ConfigError(
                    f"{type(each).__name__} runs in your process, where it can end a fit only by "
                    "raising TrialPruned. To stop early, use a callback of its own."
                )


class _OptunaFinder(cloudpickle.CloudPickler):
    """Sees all that would be sent with a callback, what its methods close over included."""

    has_found = False

    @classmethod
    def finds_in(cls, callback: TrainingCallback) -> bool:
        finder = cls(io.BytesIO())
        with suppress(Exception):  # Sending it fails in the same way, and says so.
            finder.dump(callback)  # type: ignore[no-untyped-call]
        return finder.has_found

    def persistent_id(self, value: object) -> bool | None:
        self.has_found = self.has_found or _is_optunas(value)
        return self.has_found or None  # With an id, a value is not looked into.


def _is_optunas(value: object) -> bool:
    packages = {kind.__module__.partition(".")[0] for kind in type(value).__mro__}
    return not packages.isdisjoint({"optuna", "optuna_integration"})
