"""Brings all ranks' labels to rank 0, for what XGBoost would otherwise average over ranks."""

from __future__ import annotations

import json
import pickle
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from scipy import sparse
from xgboost import DMatrix, collective

from regrow.boosting.config import BoosterConfig
from regrow.boosting.rank.executor import run_locally
from regrow.boosting.snapshot import Overrides
from regrow.xgb import communicator

T = TypeVar("T")

_ROW_FIELDS = ("label", "weight", "label_lower_bound", "label_upper_bound")


def gather_trusted(part: bytes) -> list[memoryview]:
    parts = communicator.gather(part)
    communicator.vote()
    return parts


def from_rank_0(work: Callable[[], T]) -> T:
    """Rank 0 does the work, and every rank gets the result."""
    own = pickle.dumps(work()) if collective.get_rank() == 0 else b""
    result: T = pickle.loads(communicator.gather(own)[0])
    return result


def gather_labels(matrix: DMatrix, width: int) -> DMatrix | None:
    """On rank 0, a matrix with all ranks' labels, weights and groups, and no features."""
    own = {field: matrix.get_float_info(field) for field in _ROW_FIELDS}
    own |= {"base_margin": matrix.get_base_margin(), "rows": np.array([matrix.num_row()])}
    own["group"] = np.diff(matrix.get_uint_info("group_ptr"))[: matrix.num_row()]
    parts = gather_trusted(pickle.dumps(own))
    if collective.get_rank() != 0:
        return None
    ranks = [pickle.loads(part) for part in parts]
    fields = {field: np.concatenate([rank[field] for rank in ranks]) for field in own}
    return run_locally(lambda: _featureless(fields, width))


def fit_intercept(
    booster_config: BoosterConfig, overrides: Overrides, matrix: DMatrix, width: int
) -> str:
    """The `base_score` that one machine finds. A sum over ranks is off in the last bit."""
    whole = gather_labels(matrix, width)

    def fit() -> str:
        assert whole is not None
        booster = booster_config.booster(None, overrides, [whole], nthread=1)
        booster.update(whole, 0)
        return str(
            json.loads(booster.save_config())["learner"]["learner_model_param"]["base_score"]
        )

    return from_rank_0(lambda: run_locally(fit))


def _featureless(fields: dict[str, np.ndarray], width: int) -> DMatrix:
    rows, given_margin = int(fields.pop("rows").sum()), fields.pop("base_margin")
    if fields["label"].size > rows:
        fields["label"] = fields["label"].reshape(rows, -1)
    info: dict[str, Any] = {field: values for field, values in fields.items() if values.size}
    matrix = DMatrix(sparse.csr_matrix((rows, width), dtype=np.float32), **info)
    matrix.get_base_margin = lambda: given_margin  # type: ignore[method-assign]
    return matrix
