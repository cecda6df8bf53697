"""What regrow needs of XGBoost's matrices: their iterator, their row fields and their size."""

from __future__ import annotations

import pickle
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from scipy import sparse
from xgboost import DataIter, DMatrix, collective

from regrow.xgb.communicator import gather_trusted, run_locally

_ROW_FIELDS = ("label", "weight", "label_lower_bound", "label_upper_bound")


class BatchIterator(DataIter):
    """Feeds XGBoost the batches that `read` yields. Closing it raises what `read` raised."""

    def __init__(
        self, read: Callable[[], Iterator[Any]], types: list[str] | None, cache: str | None = None
    ) -> None:
        super().__init__(cache, on_host=False)
        self._read = read
        self._types = types
        self._batches: Iterator[Any] | None = None
        self._error: BaseException | None = None

    def reset(self) -> None:
        self._batches = None

    def next(self, input_data: Callable[..., None]) -> bool:
        self._batches = self._batches or self._read()
        try:
            if self._error is None and (features := next(self._batches, None)) is not None:
                input_data(data=features, feature_types=self._types)
                return True
        except BaseException as error:  # XGBoost crashes on one that is not an Exception
            self._error = error
        return False

    def close(self) -> None:
        self.reset()
        self._temporary_data = None  # XGBoost asserts this when the iterator is freed
        if self._error is not None:
            raise self._error from self._error.__cause__


def entry_bytes(bins: int, *, complete: bool, is_sparse: bool) -> int:
    """The memory that one value takes in a quantised matrix."""
    code = 1 if bins <= 256 else 2 if bins <= 65_536 else 4
    # XGBoost keeps the bins by row, in four bytes once any value is missing, and by column,
    # where a sparse matrix needs their row numbers too.
    return (code if complete else 4) + code + 8 * is_sparse


def pin_base_margin(matrix: DMatrix, given: np.ndarray) -> None:
    """Show objectives and metrics the user's base margin, whatever regrow puts in its place."""
    matrix.get_base_margin = lambda: given  # type: ignore[method-assign]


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
    rows, given_margin = int(fields.pop("rows").sum()), fields.pop("base_margin")
    if fields["label"].size > rows:
        fields["label"] = fields["label"].reshape(rows, -1)
    info: dict[str, Any] = {field: values for field, values in fields.items() if values.size}
    whole = run_locally(lambda: DMatrix(sparse.csr_matrix((rows, width), dtype=np.float32), **info))
    pin_base_margin(whole, given_margin)
    return whole
