"""`regrow predict`"""

from typing import Literal

import regrow
from regrow.cli.output import echo
from regrow.cli.reading import parse_csv, parse_missing


def predict(
    model: str,
    path: str,
    /,
    *,
    output: str,
    keep: list[str] | None = None,
    csv: list[str] | None = None,
    missing: str | None = None,
    kind: Literal["value", "margin", "leaf", "contribs", "interactions"] = "value",
    workers: int | None = None,
) -> None:
    """Predict on the Ray cluster at RAY_ADDRESS, or else on this machine.

    Args:
        model: An XGBoost model file.
        path: Parquet or CSV: a file, a folder or a glob, as a path or a URL.
        output: A new or empty folder for the Parquet files: a path or a URL.
        keep: An input column to write beside the predictions. Repeat for more.
        csv: How to read CSV, as KEY=VALUE: delimiter, decimal, encoding, skip_rows, or names
            with commas between them. Repeat for more.
        missing: A number that stands for a missing feature value, or a word that does in CSV.
        kind: The model's output, raw margins, leaf indices, or SHAP contributions or interactions.
        workers: The number of workers. Left out, it fits the cluster.
    """
    regrow.predict(
        model,
        regrow.Data(path, csv=parse_csv(csv or ()), missing=parse_missing(missing)),
        output=output,
        keep=keep or (),
        workers=workers,
        output_margin=kind == "margin",
        pred_leaf=kind == "leaf",
        pred_contribs=kind == "contribs",
        pred_interactions=kind == "interactions",
    )
    echo(f"Wrote the predictions to {output}.")
