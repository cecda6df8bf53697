"""The flags that `regrow train` and `regrow cv` share."""

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, Literal

from cyclopts import CycloptsError, Group, Parameter

import regrow
from regrow.chaos import AtRandom, Exit, Fault, Freeze, Kill
from regrow.cli.reading import parse_csv, parse_derive, parse_missing, split_and_sample
from regrow.data import open_input
from regrow.errors import ConfigError, DataError

DATA = Group("Data", sort_key=1)
MODEL = Group("Model", sort_key=3)
RUN = Group("Run", sort_key=4)


@Parameter(name="*", group=DATA)
@dataclass(frozen=True, kw_only=True)
class DataFlags:
    """What to read.

    Args:
        label: The column to predict. Only LIBSVM needs none.
        weight: The column of weights.
        qid: The column of query ids, for ranking.
        ignore: A column that is no feature. Repeat for more.
        categorical: A column of categories that look like numbers or ids. Repeat for more.
        csv: How to read CSV, as KEY=VALUE: delimiter, decimal, encoding, escape, skip_rows, or
            names with commas between them. Repeat for more.
        missing: A number that stands for a missing feature value, or a word that does in CSV.
        where: A SQL condition. Only the rows for which it is true are read.
        derive: A new column as NAME=SQL, such as 'weekday=dayofweek(day)'. Repeat for more.
        table_version: The snapshot of PATH, if it is a Delta or Iceberg table.
        split: Shares of PATH, such as 0.8,0.2. The first part trains. The others are the first
            evaluation sets of `train`, and `cv` leaves them out.
        sample: Train on this share of the rows, or with LABEL=SHARE, of one label's rows. Repeat
            for more labels.
        by: A column whose equal values stay together in a split, a sample or a fold.
        hash_seed: Another number gives another split or sample.
    """

    label: str | None = None
    weight: str | None = None
    qid: str | None = None
    ignore: list[str] | None = None
    categorical: list[str] | None = None
    csv: list[str] | None = None
    missing: str | None = None
    where: str | None = None
    derive: list[str] | None = None
    table_version: int | None = None
    split: str | None = None
    sample: list[str] | None = None
    by: str | None = None
    hash_seed: int = 0

    @property
    def divides(self) -> bool:
        return self.split is not None or bool(self.sample)

    def parts(self, path: str) -> list[regrow.Data]:
        """Return the training set, and then the other parts of the split."""
        if self.label is None:
            _require_own_label(self.rows_of(path, None))
        whole = replace(self.rows_of(path, self.where), version=self.table_version)
        return split_and_sample(whole, self.split, self.sample or (), self.by, self.hash_seed)

    def rows_of(self, path: str, where: str | None) -> regrow.Data:
        return regrow.Data(
            path,
            label=self.label,
            weight=self.weight,
            qid=self.qid,
            ignore=self.ignore or (),
            categorical=self.categorical or (),
            csv=parse_csv(self.csv or ()),
            missing=parse_missing(self.missing),
            where=where,
            derive=parse_derive(self.derive or ()),
        )


@Parameter(name="*", group=MODEL)
@dataclass(frozen=True, kw_only=True)
class ModelFlags:
    """What to train.

    Args:
        param: An XGBoost parameter as NAME=VALUE. Repeat for more.
        rounds: The number of boosting rounds.
        early_stopping_rounds: Stop once the last metric has not improved for this many rounds, on
            the last evaluation set or in the mean of the folds.
    """

    param: list[str] | None = None
    rounds: int = 10
    early_stopping_rounds: int | None = None

    def arguments(self) -> dict[str, Any]:
        """Return the flags as arguments of `regrow.train` and `regrow.cv`."""
        return {
            "params": parse_params(self.param or ()),
            "num_boost_round": self.rounds,
            "early_stopping_rounds": self.early_stopping_rounds,
        }


@Parameter(name="*", group=RUN)
@dataclass(frozen=True, kw_only=True)
class RunFlags:
    """Where and how to train.

    Args:
        workers: The number of workers. Left out, it fits the cluster.
        min_workers: Go on with as few as this. Left out, training halts until all are back.
        cpus_per_worker: Left out, an even share of the cluster.
        run_dir: A path or URL for checkpoints and the journal. The same command resumes from it.
        resume: Whether the run directory may, must not or must hold this run already.
        chaos: A fault to rehearse: kill, exit or freeze, then :RANK@ROUND, :RANK@PHASE, or
            @SECONDSs for random times with that mean, such as kill:2@14. Repeat for more.
        quiet: Show no progress. Faults and warnings are still printed.
    """

    workers: int | None = None
    min_workers: int | None = None
    cpus_per_worker: float | None = None
    run_dir: str | None = None
    resume: Literal["auto", "never", "require"] = "auto"
    chaos: list[str] | None = None
    quiet: bool = False

    def arguments(self) -> dict[str, Any]:
        """Return the flags as arguments of `regrow.train` and `regrow.cv`."""
        return {
            "workers": self._workers(),
            "run_dir": self.run_dir,
            "resume": self.resume,
            "chaos": [parse_fault(text) for text in self.chaos or ()],
            "verbose_eval": not self.quiet,
        }

    def _workers(self) -> regrow.Workers | None:
        if self.workers is not None:
            return regrow.Workers(self.workers, minimum=self.min_workers, cpus=self.cpus_per_worker)
        if self.min_workers is not None or self.cpus_per_worker is not None:
            raise ConfigError("--min-workers and --cpus-per-worker need --workers.")
        return None


def parse_params(pairs: Iterable[str]) -> dict[str, Any]:
    """A value is JSON if it reads as JSON, and otherwise text. Only `eval_metric` may repeat."""
    params: dict[str, Any] = {}
    for pair in pairs:
        name, _, text = (part.strip() for part in pair.partition("="))
        if not name or not text:
            raise ConfigError(f"--param takes NAME=VALUE, such as max_depth=6, not {pair!r}.")
        value = _value(text)
        if name == "eval_metric":
            params.setdefault(name, []).extend(value if isinstance(value, list) else [value])
        elif name in params:
            raise ConfigError(f"--param {name} is given twice. Drop one.")
        else:
            params[name] = value
    return params


def parse_fault(text: str) -> Fault:
    kinds = {kind.action: kind for kind in (Kill, Exit, Freeze)}
    found: Any = re.fullmatch(r"(kill|exit|freeze)(?::(\d+)@(\w+)|@(\d+(?:\.\d+)?)s)", text)
    if not found:
        raise ConfigError(
            f"--chaos takes a fault such as kill:2@14, freeze:0@loading or kill@20s, not {text!r}."
        )
    action, rank, moment, seconds = found.groups()
    if seconds:
        return AtRandom(float(seconds), actions=[action])
    if moment.isdigit():
        return kinds[action](int(rank), round=int(moment))
    return kinds[action](int(rank), phase=moment)


def _value(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        return text


def _require_own_label(data: regrow.Data) -> None:
    try:
        open_input(data)
    except DataError as error:
        raise CycloptsError(
            msg=f"--label is required, unless the input is LIBSVM. {error}"
        ) from None
