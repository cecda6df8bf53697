"""`regrow predict`"""

from typing import Literal

import regrow
from regrow.cli.output import echo
from regrow.cli.reading import parse_csv, parse_derive, parse_missing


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
    regrow.predict(
        model,
        data,
        output=output,
        keep=keep or (),
        workers=workers,
        output_margin=kind == "margin",
        pred_leaf=kind == "leaf",
        pred_contribs=kind == "contribs",
        pred_interactions=kind == "interactions",
    )
    echo(f"Wrote the predictions to {output}.")
