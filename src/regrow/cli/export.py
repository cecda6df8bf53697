"""`regrow export`"""

from regrow.cli.output import Output
from regrow.cli.terminal import tell
from regrow.errors import ConfigError, RunDirError
from regrow.phrases import count
from regrow.rundir import RunReader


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
    checkpoint = reader.latest(warn=tell)
    if checkpoint is None:
        raise RunDirError(
            f"{reader.name} holds no good checkpoint, so there is no model to export. "
            "`regrow status` tells how far the run is."
        )
    file.write(checkpoint.model)
    tell(f"Wrote the model after {count(checkpoint.round, 'round')} to {file.name}.")
