"""`regrow cv`"""

import csv
import io
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Annotated, Any

from cyclopts import Group, Parameter

import regrow
from regrow.cli.data_flags import DataFlags
from regrow.cli.flags import ModelFlags, RunFlags
from regrow.cli.output import Output, echo
from regrow.cli.predict import PREDICTIONS, PredictionFlags
from regrow.cli.resuming import ResumeAdvice
from regrow.errors import ConfigError
from regrow.phrases import count
from regrow.storage import Location
from regrow.xgb.best import best_of

_FOLDS = Group("Folds", sort_key=2)

History = Mapping[str, Sequence[float]]


@Parameter(name="*", group=_FOLDS)
@dataclass(frozen=True, kw_only=True)
class FoldFlags:
    """Which rows each fold trains on, and which it holds out.

    Args:
        folds: The number of folds, by default 5. Or a column that holds each row's fold, or -1 to
            never hold it out, and is no feature.
        time: A column by which each fold trains on the past, and is scored on the next span.
        gap: How long before that span the training rows end, such as 7d or 12h, or a number in the
            column's units.
        fold_train: A SQL condition for one fold's training rows. Repeat for each fold.
        fold_test: The condition for that fold's held-out rows.
        stratified: Balance the labels over random folds.
        seed: Chooses random folds.
    """

    folds: str | None = None
    time: str | None = None
    gap: float | timedelta | None = None
    fold_train: list[str] | None = None
    fold_test: list[str] | None = None
    stratified: bool = False
    seed: int = 0

    def arguments(self, data: DataFlags) -> dict[str, Any]:
        """Return the flags as arguments of `regrow.cv`."""
        text, trains, tests = self.folds or "5", self.fold_train or [], self.fold_test or []
        if len(trains) != len(tests) or (trains and self.folds):
            raise ConfigError("Give one --fold-test for each --fold-train, and then no --folds.")
        folds = list(zip(trains, tests, strict=True)) or (int(text) if text.isdecimal() else text)
        is_random = isinstance(folds, int) and not self.time
        return {
            "folds": folds,
            "time": self.time,
            "gap": self.gap,
            "by": data.by if is_random or not data.divides else None,
            "stratified": self.stratified,
            "seed": self.seed,
        }


def cv(
    path: str,
    /,
    *,
    data: DataFlags = DataFlags(),
    dealing: FoldFlags = FoldFlags(),
    output: Annotated[str | None, Parameter(group=_FOLDS)] = None,
    predictions: Annotated[str | None, Parameter(group=PREDICTIONS)] = None,
    written: PredictionFlags = PredictionFlags(),
    model: ModelFlags = ModelFlags(),
    run: RunFlags = RunFlags(),
) -> None:
    """Cross-validate, and print the scores of the round whose last held-out metric is best.

    Args:
        path: A file, a folder, a glob or a table, as for `regrow train`.
        output: A CSV file to write, with each round's means and deviations.
        predictions: A new or empty folder for each row's prediction by the model that held it
            out: a path or a URL. For the round that is printed, add --iteration-range best.
    """
    arguments = model.arguments() | run.arguments() | dealing.arguments(data)
    file = None if output is None else Output(output)
    training, *_ = (data if data.divides else replace(data, by=None)).parts(path)
    options = written.arguments() | run.cluster.arguments()
    if predictions is not None:
        from regrow.prediction.calls import check_output

        check_output(training, predictions, **options)
    with regrow.keep_workers() if predictions else nullcontext():
        with ResumeAdvice(run) as advice:
            result = regrow.cv(data=training, on_event=run.tracked(advice), **arguments)
        if result.starts:
            print(f"The folds are scored from {', '.join(map(_shown, result.starts))}")
        if result.history:
            rounds = _print_best(result.history, model)
            if options["iteration_range"] == "best":
                options["iteration_range"] = 0, rounds
        if file:
            file.write(_as_csv(result.history))
            if not run.quiet:
                echo(f"Wrote {file.name}.")
        if predictions is not None and result.stopped:
            echo("Wrote no predictions, since the models are unfinished.")
        elif predictions is not None:
            result.predict(output=predictions, **options)
            if not run.quiet:
                echo(f"Wrote the held-out predictions to {Location(predictions)}.")


def _shown(time: object) -> str:
    return str(time).removesuffix(" 00:00:00")


def _print_best(history: History, model: ModelFlags) -> int:
    """Return the rounds whose scores it printed."""
    names = [column.removesuffix("-std") for column in history if column.endswith("-std")]
    last = history[f"{names[-1]}-mean"]
    if model.custom_metric and model.maximize is None and not model.early_stopping_rounds:
        rounds = len(last)
        print(f"After {count(rounds, 'round')}. For the best, pass --maximize or --maximize=false.")
    else:
        rounds = best_of(names[-1].removeprefix("test-"), last, model.maximize).rounds
        print(f"Best after {count(rounds, 'round')}")
    for name in names:
        mean, deviation = (history[f"{name}-{each}"][rounds - 1] for each in ("mean", "std"))
        print(f"{name:{max(map(len, names))}}  {mean:.6g} +/- {deviation:.3g}")
    return rounds


def _as_csv(history: History) -> bytes:
    text = io.StringIO()
    rows = [(n, *row) for n, row in enumerate(zip(*history.values(), strict=True), 1)]
    csv.writer(text, lineterminator="\n").writerows([("rounds", *history), *rows])
    return text.getvalue().encode()
