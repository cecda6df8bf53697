"""`regrow predict`"""

from typing import Literal

import regrow
from regrow.cli.output import echo
from regrow.cli.reading import parse_csv, parse_derive, parse_missing, split_and_sample
from regrow.errors import ConfigError


def predict(
    model: str,
    path: str,
    /,
    *,
    output: str,
    keep: list[str] | None = None,
    csv: list[str] | None = None,
    missing: str | None = None,
    where: str | None = None,
    derive: list[str] | None = None,
    table_version: int | None = None,
    split: str | None = None,
    part: int | None = None,
    sample: float | None = None,
    by: str | None = None,
    hash_seed: int = 0,
    kind: Literal["value", "margin", "leaf", "contribs", "interactions"] = "value",
    workers: int | None = None,
) -> None:
    """Predict on the Ray cluster at RAY_ADDRESS, or else on this machine.

    Args:
        model: An XGBoost model file.
        path: A file, a folder or a glob, as a path or a URL. Parquet, CSV, JSON Lines, ORC,
            Arrow IPC or LIBSVM.
        output: A new or empty folder for the Parquet files: a path or a URL.
        keep: An input column to write beside the predictions. Repeat for more.
        csv: How to read CSV, as KEY=VALUE: delimiter, decimal, encoding, escape, skip_rows, or
            names with commas between them. Repeat for more.
        missing: A number that stands for a missing feature value, or a word that does in CSV.
        where: A SQL condition. Only the rows for which it is true are read.
        derive: A new column as NAME=SQL, such as 'weekday=dayofweek(day)'. Repeat for more.
        table_version: The snapshot of PATH, if it is a Delta or Iceberg table.
        split: Shares of PATH, such as 0.8,0.2, as in training.
        part: Which part of the split to predict, counted from 1.
        sample: Predict this share of the rows.
        by: A column whose equal values stay together in a split or sample.
        hash_seed: Another number gives another split or sample.
        kind: The model's output, raw margins, leaf indices, or SHAP contributions or interactions.
        workers: The number of workers. Left out, it fits the cluster.
    """
    data = regrow.Data(
        path,
        csv=parse_csv(csv or ()),
        missing=parse_missing(missing),
        where=where,
        derive=parse_derive(derive or ()),
        version=table_version,
    )
    if (split is None) != (part is None):
        raise ConfigError("Give both --split and --part, or neither.")
    samples = [] if sample is None else [str(sample)]
    chosen, *_ = split_and_sample(data, split, samples, by, hash_seed, 1 if part is None else part)
    regrow.predict(
        model,
        chosen,
        output=output,
        keep=keep or (),
        workers=workers,
        output_margin=kind == "margin",
        pred_leaf=kind == "leaf",
        pred_contribs=kind == "contribs",
        pred_interactions=kind == "interactions",
    )
    echo(f"Wrote the predictions to {output}.")
