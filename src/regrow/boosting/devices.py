"""Training on GPUs. Only the ranks' boosters are on a device: the driver may have none."""

from __future__ import annotations

import re
import warnings
from importlib import import_module
from typing import Any

import numpy as np
from xgboost import Booster, DMatrix

from regrow.config import Workers
from regrow.errors import ClusterError, ConfigError
from regrow.xgb.booster import setting

CPU = "cpu"
GPU = "cuda:0"
"""Ray shows each worker its own GPU, and no other."""


def device_of(workers: Workers | None) -> str:
    return GPU if workers and workers.gpus else CPU


def check_parameter(asked: object, workers: Workers | None) -> None:
    """Refuse a `device` parameter that would leave a GPU idle, or take one that is not reserved."""
    if asked is None:
        return
    if not re.fullmatch(r"cpu|(cuda|gpu)(:0)?", str(asked)):
        raise ConfigError(f"device must be 'cpu' or 'cuda', not {asked!r}. Ray assigns the GPUs.")
    if asked == CPU and device_of(workers) == GPU:
        raise ConfigError("device='cpu' would leave the workers' GPUs idle. Leave one of them out.")
    if asked != CPU and device_of(workers) == CPU:
        raise ConfigError(f"device={asked!r} needs GPUs: pass workers=Workers(count, gpus=1).")


def require(device: str) -> None:
    """On a worker, refuse a GPU that does not work. XGBoost would warn, and use the CPUs."""
    if device == CPU:
        return
    row = DMatrix(np.zeros((1, 1)))
    with warnings.catch_warnings(action="ignore"):
        used = setting(Booster({"device": device}, [row]), "device")
    if used == CPU:
        raise ClusterError(
            "Ray gave a worker a GPU, but XGBoost cannot use it. Check the node's CUDA driver, "
            "and that it has the xgboost package, not xgboost-cpu."
        )


def to_device(features: Any, device: str) -> Any:
    """Dense rows on the device, if CuPy is installed. Otherwise XGBoost bins them on the CPUs."""
    if device == CPU or not isinstance(features, np.ndarray):
        return features
    try:
        return import_module("cupy").asarray(features)
    except ImportError:
        return features
