"""`regrow export`"""

from regrow.cli.output import Output, echo
from regrow.errors import ConfigError
from regrow.phrases import count
from regrow.rundir import RunReader
from regrow.rundir.model import newest_model


def export(run_dir: str, /, *, output: str = "model.ubj") -> None:
    """Write the newest model of a run, even a failed or running one. Needs no cluster.

    Args:
        run_dir: The run directory: a path or a URL.
        output: The model file to write, in XGBoost's UBJ format.
    """
    file = Output(output)
    if file.suffix == ".json":
        raise ConfigError(
            "The exported model is UBJ, which XGBoost cannot load from a file named .json. "
            "End --output in .ubj."
        )
    stored = newest_model(RunReader(run_dir), echo)
    file.write(stored.checkpoint.model)
    rounds = f"{stored.checkpoint.round:,} of {count(stored.rounds_wanted, 'round')}"
    echo(f"Wrote the model after {rounds} to {file.name}.")
    if stored.stopped_early:
        echo("The run stopped early, so this is its final model.")
    elif not stored.is_final:
        echo("This is not the final model. `regrow status` tells where the run stands.")
