"""`RayParams`, and what it means to regrow."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import regrow
from regrow.tune import resources
from xgboost_ray.callback import DistributedCallback


@dataclass
class RayParams:
    """How many actors a run has, what each reserves, and how many deaths it survives."""

    num_actors: int = 0
    cpus_per_actor: int = 0
    gpus_per_actor: int = -1
    resources_per_actor: dict[str, float] | None = None
    elastic_training: bool = False
    max_failed_actors: int = 0
    max_actor_restarts: int = 0
    checkpoint_frequency: int = 5
    distributed_callbacks: list[DistributedCallback] | None = None
    verbose: bool | None = None
    placement_options: dict[str, Any] | None = None

    def get_tune_resources(self) -> Any:
        """What to give Tune as `resources_per_trial`."""
        if self.num_actors <= 0 or self.cpus_per_actor <= 0:
            raise ValueError("For Tune, num_actors and cpus_per_actor must both be above 0.")
        return resources(workers(self, placement="pack"))


def checked(ray_params: RayParams | Mapping[str, Any] | None) -> RayParams:
    if isinstance(ray_params, Mapping | None):
        ray_params = RayParams(**(ray_params or {}))
    if not isinstance(ray_params, RayParams):
        raise ValueError(f"ray_params must be a RayParams or a dict, not {ray_params!r}.")
    if ray_params.num_actors <= 0:
        raise ValueError("num_actors must be above 0. Pass ray_params=RayParams(num_actors=2).")
    for name in ("max_failed_actors", "max_actor_restarts") if ray_params.elastic_training else ():
        if not getattr(ray_params, name):
            raise ValueError(f"elastic_training needs {name} above 0, or -1 for no limit.")
    return ray_params


def workers(params: RayParams, *, wants_gpu: bool = False, placement: str = "") -> regrow.Workers:
    count = params.num_actors
    gpus = int(wants_gpu) if params.gpus_per_actor < 0 else params.gpus_per_actor
    minimum = None
    if params.elastic_training and not gpus:
        minimum = 1 if params.max_failed_actors < 0 else max(1, count - params.max_failed_actors)
    spread = os.environ.get("RXGB_USE_SPREAD_STRATEGY", "1") != "0"
    placement = placement or ("spread" if spread else "pack")
    custom = dict(params.resources_per_actor or {})
    return regrow.Workers(
        count,
        minimum=minimum,
        ranks=count,
        cpus=params.cpus_per_actor if params.cpus_per_actor > 0 else None,
        gpus=gpus,
        memory=custom.pop("memory", None),
        resources=custom,
        placement=(params.placement_options or {}).get("strategy", placement).lower(),
    )


def restarts(params: RayParams) -> int:
    return sys.maxsize if params.max_actor_restarts < 0 else params.max_actor_restarts


def recovery(params: RayParams) -> regrow.Recovery:
    seconds = os.environ.get("RXGB_PLACEMENT_GROUP_TIMEOUT_S", regrow.Recovery.wait_seconds)
    return regrow.Recovery(max_failures=restarts(params), wait_seconds=float(seconds))
