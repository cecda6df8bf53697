"""Some rows of an input: as they are stored, and as XGBoost takes them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from regrow.errors import DataError


@dataclass(frozen=True)
class Batch:
    """Some rows. `features` is float32, dense with NaN for missing or CSR.

    `weight` has a value for each row, in ranking too. `qid` numbers the input's groups from 0.
    """

    features: Any
    label: np.ndarray | None = None
    weight: np.ndarray | None = None
    base_margin: np.ndarray | None = None
    qid: np.ndarray | None = None
    label_lower_bound: np.ndarray | None = None
    label_upper_bound: np.ndarray | None = None
    kept: pa.Table | None = None

    @property
    def rows(self) -> int:
        return int(self.features.shape[0])


@dataclass(frozen=True)
class Rows:
    """Rows as they are stored, and where they come from."""

    batch: pa.RecordBatch
    source: str
    first_row: int

    def error(self, index: int, problem: str) -> DataError:
        return DataError(f"Row {self.first_row + index + 1} of {self.source} has {problem}")
