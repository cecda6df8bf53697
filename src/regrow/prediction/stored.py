"""`regrow.read_run`. It needs XGBoost, and neither Ray nor the data."""

from __future__ import annotations

import logging
import os
from dataclasses import dataclass, field

from xgboost import Booster

from regrow.errors import RunDirError
from regrow.prediction.returned import returned_model
from regrow.rundir.model import newest_model
from regrow.rundir.reader import RunReader
from regrow.xgb.booster import open_model


@dataclass(frozen=True)
class StoredResult:
    """The model and the metrics of a finished run, as in `Result`."""

    booster: Booster
    history: dict[str, dict[str, list[float]]] = field(repr=False)


def read_run(run_dir: str | os.PathLike[str]) -> StoredResult:
    """Return the `booster` and `history` of the finished run in a directory: a path or a URL.

    It needs neither Ray nor the data, and refuses a cross-validation. A checkpoint holds the model
    from before the callbacks' `after_training`. This call repeats the cut of `--save-best` or
    `EarlyStopping(save_best=True)`, and no other change that they made there.

    Raises:
        RunDirError: If the run has not finished, the error's `booster` is the model so far.
    """
    reader = RunReader(run_dir)
    stored = newest_model(reader, logging.getLogger("regrow").warning)
    checkpoint = stored.checkpoint
    model, _ = returned_model(stored, reader.name)
    booster = open_model(model)
    if not stored.is_final:
        error = RunDirError(
            f"{reader.name} holds {checkpoint.round:,} of the run's {stored.rounds_wanted:,} "
            "rounds. `regrow status` tells where the run stands. The model so far is this "
            "error's `booster`."
        )
        error.booster = booster
        raise error
    return StoredResult(booster, checkpoint.state["history"])
