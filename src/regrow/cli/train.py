"""`regrow train`"""

import json
import re
from collections.abc import Iterable
from functools import partial
from typing import Annotated, Any, Literal

from cyclopts import CycloptsError, Group, Parameter

import regrow
from regrow.chaos import AtRandom, Exit, Fault, Freeze, Kill
from regrow.cli.output import Output, echo
from regrow.cli.reading import parse_csv, parse_derive, parse_missing, split_and_sample
from regrow.data import open_input
from regrow.errors import ConfigError, DataError

_DATA = Parameter(group=Group("Data", sort_key=1))
_MODEL = Parameter(group=Group("Model", sort_key=2))
_RUN = Parameter(group=Group("Run", sort_key=3))


def train(
    path: str,
    /,
    *,
    label: Annotated[str | None, _DATA] = None,
    weight: Annotated[str | None, _DATA] = None,
    qid: Annotated[str | None, _DATA] = None,
    ignore: Annotated[list[str] | None, _DATA] = None,
    categorical: Annotated[list[str] | None, _DATA] = None,
    csv: Annotated[list[str] | None, _DATA] = None,
    missing: Annotated[str | None, _DATA] = None,
    where: Annotated[str | None, _DATA] = None,
    derive: Annotated[list[str] | None, _DATA] = None,
    table_version: Annotated[int | None, _DATA] = None,
    split: Annotated[str | None, _DATA] = None,
    sample: Annotated[list[str] | None, _DATA] = None,
    by: Annotated[str | None, _DATA] = None,
    hash_seed: Annotated[int, _DATA] = 0,
    evals: Annotated[list[str] | None, _DATA, Parameter(name="--eval")] = None,
    eval_where: Annotated[str | None, _DATA] = None,
    output: Annotated[str, _MODEL] = "model.ubj",
    param: Annotated[list[str] | None, _MODEL] = None,
    rounds: Annotated[int, _MODEL] = 10,
    early_stopping_rounds: Annotated[int | None, _MODEL] = None,
    workers: Annotated[int | None, _RUN] = None,
    min_workers: Annotated[int | None, _RUN] = None,
    cpus_per_worker: Annotated[float | None, _RUN] = None,
    run_dir: Annotated[str | None, _RUN] = None,
    resume: Annotated[Literal["auto", "never", "require"], _RUN] = "auto",
    chaos: Annotated[list[str] | None, _RUN] = None,
    quiet: Annotated[bool, _RUN] = False,
) -> None:
    """Train a model on the Ray cluster at RAY_ADDRESS, or else on this machine.

    Args:
        path: A file, a folder or a glob, as a path or a URL. Parquet, CSV, JSON Lines, ORC,
            Arrow IPC or LIBSVM.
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
        split: Shares of PATH, such as 0.8,0.2. The first part trains, and the others are the
            first evaluation sets.
        sample: Train on this share of the rows, or with LABEL=SHARE, of one label's rows. Repeat
            for more labels.
        by: A column whose equal values stay together in a split or sample.
        hash_seed: Another number gives another split or sample.
        evals: Evaluation data. Repeat for more; the sets are named valid, valid2 and so on.
        eval_where: The condition for the --eval data. Left out, it is that of --where.
        output: The model file to write: JSON if it ends in .json, and otherwise UBJ.
        param: An XGBoost parameter as NAME=VALUE. Repeat for more.
        rounds: The number of boosting rounds.
        early_stopping_rounds: Stop once the last metric of the last evaluation set has not
            improved for this many rounds.
        workers: The number of workers. Left out, it fits the cluster.
        min_workers: Go on with as few as this. Left out, training halts until all are back.
        cpus_per_worker: Left out, an even share of the cluster.
        run_dir: A path or URL for checkpoints and the journal. The same command resumes from it.
        resume: Whether the run directory may, must not or must hold this run already.
        chaos: A fault to rehearse: kill, exit or freeze, then :RANK@ROUND, :RANK@PHASE, or
            @SECONDSs for random times with that mean, such as kill:2@14. Repeat for more.
        quiet: Show no progress. Faults and warnings are still printed.
    """
    params = parse_params(param or ())
    wanted = _workers(workers, min_workers, cpus_per_worker)
    faults = [parse_fault(text) for text in chaos or ()]
    file = Output(output)
    data = partial(
        regrow.Data,
        label=label,
        weight=weight,
        qid=qid,
        ignore=ignore or (),
        categorical=categorical or (),
        csv=parse_csv(csv or ()),
        missing=parse_missing(missing),
        derive=parse_derive(derive or ()),
    )
    if label is None:
        _require_own_label(data(path))
    whole = data(path, where=where, version=table_version)
    training, *others = split_and_sample(whole, split, sample or (), by, hash_seed)
    if eval_where is not None and not evals:
        raise ConfigError("--eval-where needs --eval.")
    others += [data(source, where=eval_where or where) for source in evals or ()]
    result = regrow.train(
        params,
        training,
        rounds,
        evals=[(each, f"valid{n if n > 1 else ''}") for n, each in enumerate(others, 1)],
        early_stopping_rounds=early_stopping_rounds,
        verbose_eval=not quiet,
        workers=wanted,
        run_dir=run_dir,
        resume=resume,
        chaos=faults,
    )
    file.write(bytes(result.booster.save_raw("json" if file.suffix == ".json" else "ubj")))
    if not quiet:
        echo(f"Wrote {file.name}.")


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


def _workers(count: int | None, minimum: int | None, cpus: float | None) -> regrow.Workers | None:
    if count is not None:
        return regrow.Workers(count, minimum=minimum, cpus=cpus)
    if minimum is not None or cpus is not None:
        raise ConfigError("--min-workers and --cpus-per-worker need --workers.")
    return None
