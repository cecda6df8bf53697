"""`regrow export`"""

from regrow.cli.output import Output, echo
from regrow.errors import ConfigError, RunDirError
from regrow.phrases import count
from regrow.rundir import Checkpoint, RunReader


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
    reader = RunReader(run_dir)
    checkpoint = reader.latest(warn=echo)
    if checkpoint and "other_folds" in checkpoint.state:
        raise RunDirError(
            f"{reader.name} holds a cross-validation, which has a model for each fold and none "
            "for all rows. The same call of regrow.cv returns them."
        )
    if checkpoint is None:
        raise RunDirError(
            f"{reader.name} holds no good checkpoint, so there is no model to export. "
            "`regrow status` tells how far the run is."
        )
    wanted = _rounds_wanted(reader, checkpoint)
    file.write(checkpoint.model)
    echo(f"Wrote the model after {checkpoint.round:,} of {count(wanted, 'round')} to {file.name}.")
    if checkpoint.state.get("stopped"):
        echo("The run stopped early, so this is its final model.")
    elif checkpoint.round < wanted:
        echo("This is not the final model. `regrow status` tells where the run stands.")


def _rounds_wanted(reader: RunReader, checkpoint: Checkpoint) -> int:
    """A later driver may have asked for more rounds than the checkpoint's did."""
    asked = [event.get("rounds", 0) for event in reader.new_events() if event["kind"] == "started"]
    if asked and asked[-1] > checkpoint.round:
        return int(asked[-1])
    return int(checkpoint.state.get("rounds", checkpoint.round))
