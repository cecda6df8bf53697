"""`regrow.train`."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from typing import Any, Literal

from xgboost.callback import TrainingCallback

from regrow import remote
from regrow.boosting.driver.request import Request
from regrow.chaos import Fault
from regrow.config import Network, Recovery, Workers
from regrow.data import Data
from regrow.training.client import train_remotely
from regrow.training.result import Result
from regrow.training.run import TrainingRun
from regrow.xgb.booster import StartModel
from regrow.xgb.parameters import Params

__all__ = ["Result", "train"]


def train(
    params: Params,
    data: Data,
    num_boost_round: int = 10,
    *,
    evals: Sequence[tuple[Data, str]] | None = None,
    obj: Callable[..., Any] | None = None,
    custom_metric: Callable[..., Any] | None = None,
    maximize: bool | None = None,
    early_stopping_rounds: int | None = None,
    verbose_eval: bool | int | None = True,
    xgb_model: StartModel | None = None,
    callbacks: Sequence[TrainingCallback] | None = None,
    workers: int | Workers | None = None,
    recovery: Recovery | None = None,
    network: Network | None = None,
    run_dir: str | os.PathLike[str] | None = None,
    resume: Literal["auto", "never", "require"] = "auto",
    external_memory: bool | str | os.PathLike[str] = False,
    chaos: Sequence[Fault] | None = None,
    on_event: Callable[[dict[str, Any]], object] | None = None,
) -> Result:
    """Train on a Ray cluster, and return the model that an undisturbed run returns.

    The arguments that `xgboost.train` has mean what they mean there.

    Args:
        verbose_eval: `True` shows progress, a number also prints the metrics every so many
            rounds, and `False` leaves only faults and warnings.
        workers: A number, or a `Workers`. Left out, one worker on each node.
        recovery: How patient the run is.
        network: Addresses and ports, for clusters behind firewalls.
        run_dir: A path or URL for checkpoints and the journal. The same call resumes from it.
        resume: Whether `run_dir` may, must not or must hold this run already.
        external_memory: Keep the matrices on the workers' disks: in their temporary folder, or
            in the folder named.
        chaos: Faults to rehearse, from `regrow.chaos`.
        on_event: Called on this thread with each journal event, and with each item that a rank
            gives to `context().send`.

    Raises:
        RegrowError: Once training has begun, its `booster` is the model so far.
    """
    if remote.is_client():
        return train_remotely(**locals())
    return TrainingRun(Request(**locals())).train()
