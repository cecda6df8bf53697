"""`regrow train`"""

from typing import Annotated

from cyclopts import Parameter

import regrow
from regrow.cli.flags import DATA, MODEL, DataFlags, ModelFlags, RunFlags
from regrow.cli.output import Output, echo
from regrow.cli.resuming import ResumeAdvice
from regrow.errors import ConfigError


def train(
    path: str,
    /,
    *,
    data: DataFlags = DataFlags(),
    evals: Annotated[list[str] | None, Parameter(name="--eval", group=DATA)] = None,
    eval_where: Annotated[str | None, Parameter(group=DATA)] = None,
    output: Annotated[str, Parameter(group=MODEL)] = "model.ubj",
    xgb_model: Annotated[str | None, Parameter(group=MODEL)] = None,
    model: ModelFlags = ModelFlags(),
    run: RunFlags = RunFlags(),
) -> None:
    """Train a model on the Ray cluster at RAY_ADDRESS, or else on this machine.

    Args:
        path: A file, a folder or a glob, as a path or a URL. Parquet, CSV, JSON Lines, ORC,
            Arrow IPC or LIBSVM.
        evals: Evaluation data. Repeat for more; the sets are named valid, valid2 and so on.
        eval_where: The condition for the --eval data. Left out, it is that of --where.
        output: The model file to write: JSON if it ends in .json, and otherwise UBJ.
        xgb_model: A model file to add the rounds to.
    """
    arguments = model.arguments() | run.arguments()
    file = Output(output)
    training, *others = data.parts(path)
    if eval_where is not None and not evals:
        raise ConfigError("--eval-where needs --eval.")
    others += [data.rows_of(source, eval_where or data.where) for source in evals or ()]
    sets = [(each, f"valid{n if n > 1 else ''}") for n, each in enumerate(others, 1)]
    with ResumeAdvice(run) as advice:
        result = regrow.train(
            data=training,
            evals=sets,
            xgb_model=xgb_model,
            on_event=run.tracked(advice),
            **arguments,
        )
    file.write(bytes(result.booster.save_raw("json" if file.suffix == ".json" else "ubj")))
    if result.stopped:
        echo(f"Wrote the model so far to {file.name}.")
    elif not run.quiet:
        echo(f"Wrote {file.name}.")
