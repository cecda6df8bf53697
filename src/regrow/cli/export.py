"""`regrow export`"""

from collections.abc import Callable
from typing import Literal

from pyarrow.fs import FileType

import regrow
from regrow.cli.output import Output, echo
from regrow.errors import ConfigError
from regrow.phrases import count
from regrow.prediction.returned import returned_model
from regrow.rundir import RunReader
from regrow.rundir.model import newest_model
from regrow.storage import Location, errors_as, retry


def export(
    source: str, /, *, output: str | None = None, format: Literal["portable", "onnx"] | None = None
) -> None:
    """Write the newest model of a run, or files that serve a model without regrow.

    Args:
        source: A run directory, even of a failed or running run. With --format, also a model file.
        output: With --format, a new or empty folder. Otherwise a UBJ file, by default model.ubj.
        format: portable writes model.ubj, inputs.sql and inputs.json. onnx adds model.onnx.
    """
    is_model = _is_file(Location(source))
    if format is None:
        if is_model:
            raise ConfigError("To export a model file, add --format portable or --format onnx.")
        file = Output(output or "model.ubj")
        if file.suffix == ".json":
            raise ConfigError(
                "The exported model is UBJ, which XGBoost cannot load from a file named .json. "
                "End --output in .ubj."
            )
        _export_run(source, file.write, file.name)
    elif output is None:
        raise ConfigError("--format needs --output, the folder to write.")
    elif is_model:
        regrow.export(source, output, format)
        echo(f"Wrote the model to {Location(output)}.")
    else:
        _export_run(
            source, lambda model: regrow.export(model, output, format), Location(output).name
        )


def _is_file(place: Location) -> bool:
    with errors_as(ConfigError, f"Cannot read {place}", "Check the path or URL."):
        filesystem, path = place.connect()
        return bool(retry(lambda: filesystem.get_file_info(path), place.name).type == FileType.File)


def _export_run(run_dir: str, write: Callable[[bytes], object], place: str) -> None:
    reader = RunReader(run_dir)
    stored = newest_model(reader, echo)
    model, cut_to = returned_model(stored, reader.name)
    write(model)
    rounds = f"{stored.checkpoint.round:,} of {count(stored.rounds_wanted, 'round')}"
    echo(f"Wrote the model after {rounds} to {place}.")
    if cut_to:
        echo(f"It is cut to {count(cut_to, 'round')}, as the run returned it.")
    elif stored.stopped_early:
        echo("The run stopped early, so this is its final model.")
    elif not stored.is_final:
        echo("This is not the final model. `regrow status` tells where the run stands.")
