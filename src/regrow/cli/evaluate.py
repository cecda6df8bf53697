"""`regrow evaluate`"""

import math
from json import dumps
from typing import Annotated

from cyclopts import Parameter

import regrow
from regrow.cli.cluster_flags import WorkerFlags
from regrow.cli.flags import DATA, RowFlags
from regrow.cli.predict import parse_range
from regrow.cli.reading import one_or_all

_ROLE = Parameter(group=DATA)


def evaluate(
    model: str,
    path: str,
    /,
    *,
    metric: list[str],
    iteration_range: str | None = None,
    json: bool = False,
    label: Annotated[list[str] | None, _ROLE] = None,
    weight: Annotated[str | None, _ROLE] = None,
    qid: Annotated[str | None, _ROLE] = None,
    label_lower_bound: Annotated[str | None, _ROLE] = None,
    label_upper_bound: Annotated[str | None, _ROLE] = None,
    rows: RowFlags = RowFlags(),
    cluster: WorkerFlags = WorkerFlags(),
) -> None:
    """Score a model on the Ray cluster at RAY_ADDRESS, or else on this machine.

    Args:
        model: An XGBoost model file.
        path: A file, a folder, a glob or a table, as for `regrow train`.
        metric: One of XGBoost's metrics, such as auc. Repeat for more.
        iteration_range: The rounds to use: best, or 0,100 for the first hundred. Left out, all.
        json: Print one JSON object on one line. A value that is not finite is null.
        label: The column of labels. Only LIBSVM needs none. Repeat for several outputs.
        weight: The column of weights.
        qid: The column of query ids, for ranking.
        label_lower_bound: The column of lower bounds, for survival:aft.
        label_upper_bound: The column of upper bounds, for survival:aft.
    """
    data = rows.rows_of(
        path,
        label=one_or_all(label),
        weight=weight,
        qid=qid,
        label_lower_bound=label_lower_bound,
        label_upper_bound=label_upper_bound,
    )
    rounds = parse_range(iteration_range)
    scores = regrow.evaluate(model, data, metric, iteration_range=rounds, **cluster.arguments())
    if json:
        print(dumps({name: each if math.isfinite(each) else None for name, each in scores.items()}))
        return
    for name, value in scores.items():
        print(f"{name:{max(map(len, scores))}}  {value:.6g}")
