"""Builds a rank's matrix from its partition of an input, alone and with the frozen bins."""

from __future__ import annotations

import os
import shutil
import socket
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
import xgboost

from regrow.boosting import devices
from regrow.data import Batch, Encoding, Partition, Reference, release_memory
from regrow.data.arrays import stack
from regrow.data.spec import ROLES
from regrow.errors import ClusterError
from regrow.phrases import in_units
from regrow.runtime.failure import user_data
from regrow.xgb.categories import without_categories

_SPARE_PAGES = 8


class Bins:
    """The frozen bins in XGBoost's form. Build it outside any communicator."""

    @user_data()
    def __init__(
        self, reference: Reference, encoding: Encoding, *, max_bin: int, threads: int
    ) -> None:
        self.encoding = encoding
        self.max_bin = max_bin
        self.matrix = xgboost.QuantileDMatrix(
            reference.features,
            weight=reference.weight,
            group=reference.group,
            feature_types=encoding.types,
            enable_categorical=True,
            max_bin=max_bin,
            nthread=threads,
        )


@user_data()
def build_matrix(
    partition: Partition,
    bins: Bins,
    *,
    threads: int,
    device: str = devices.CPU,
    plain: bool = False,
    cache_dir: str | os.PathLike[str] | None = None,
    start_model: xgboost.Booster | None = None,
    on_batch: Callable[[], object] = lambda: None,
) -> xgboost.DMatrix:
    """Read the partition into a matrix. Call it outside any communicator.

    Args:
        plain: Keep the raw values, as `approx` needs.
        cache_dir: An existing folder in which to keep the matrix, instead of memory.
        start_model: Its margins, predicted from the raw rows, become the base margin.
        on_batch: Called for each batch read. What it raises ends the build.
    """
    reader = _Reader(partition, _predictor(start_model, threads))
    types = bins.encoding.types
    options: dict[str, Any] = {"nthread": threads, "enable_categorical": True}
    frozen: dict[str, Any] = {"ref": bins.matrix, "max_bin": bins.max_bin, **options}
    matrix: xgboost.DMatrix
    if plain:
        matrix = xgboost.DMatrix(_whole(reader, on_batch), feature_types=types, **options)
    elif cache_dir is not None and partition.rows:
        prefix = os.path.join(cache_dir, "matrix")
        check = _disk_check(cache_dir, partition, bins, on_batch)
        with closing(_Feed(reader.features, types, check, prefix)) as feed:
            matrix = xgboost.ExtMemQuantileDMatrix(feed, **frozen)
    else:
        with (
            partition.rereading(reader.features) as read,
            closing(_Feed(read, types, on_batch, device=device)) as feed,
        ):
            matrix = xgboost.QuantileDMatrix(feed, **frozen)
    matrix.set_info(feature_names=bins.encoding.names, **reader.take_row_fields())
    if partition.feature_weights is not None:
        matrix.set_info(feature_weights=partition.feature_weights)
    release_memory()
    return matrix


def matrix_bytes(
    partition: Partition,
    encoding: Encoding,
    *,
    max_bin: int,
    plain: bool,
    external: bool,
    outputs: int,
) -> int:
    """An estimate of the memory that training on the partition takes."""
    entry = _entry_bytes(partition, encoding, max_bin)
    if plain:
        entry += 16  # the raw values with their positions, by row and by column
    elif external:
        entry = 0
    row = 24 + 20 * outputs  # offsets and partitions; labels, gradients and predictions
    bins = min(encoding.width * max_bin, partition.entries + encoding.width)
    histograms = 16 * bins * 32  # a gradient pair for each bin, in each node of a deep level
    return partition.entries * entry + partition.rows * row + histograms


def _entry_bytes(partition: Partition, encoding: Encoding, max_bin: int) -> int:
    most_bins = max([max_bin, *map(len, encoding.categories.values())])
    code = 1 if most_bins <= 256 else 2 if most_bins <= 65_536 else 4
    # XGBoost keeps the bins by row, in four bytes once any value is missing, and by column,
    # where a sparse matrix needs their row numbers too.
    return (code if partition.complete else 4) + code + 8 * partition.sparse


def _disk_check(
    folder: str | os.PathLike[str], partition: Partition, bins: Bins, on_batch: Callable[[], object]
) -> Callable[[], None]:
    """Return `on_batch` with a check for room, since XGBoost aborts when it cannot write."""
    need = (
        partition.entries * _entry_bytes(partition, bins.encoding, bins.max_bin)
        + 8 * partition.rows
    )
    # Other workers may be writing to the same disk, so a few pages must stay free to the end.
    margin = min(need, _SPARE_PAGES * need * partition.layout.batch_rows // partition.rows)

    def check() -> None:
        on_batch()
        written = sum(entry.stat().st_size for entry in os.scandir(folder))
        free = shutil.disk_usage(folder).free
        if free < max(need - written, margin):
            raise ClusterError(
                f"The disk of {Path(folder).parents[1]} on {socket.gethostname()} is too full for "
                f"external_memory: a rank needs about {in_units(need + margin)} there, and has "
                f"{in_units(free + written)}. Make room, or name a folder on a larger disk."
            )

    return check


def _predictor(model: xgboost.Booster | None, threads: int) -> xgboost.Booster | None:
    if model is not None:
        model = without_categories(model)
        model.set_param({"nthread": threads})
    return model


class _Reader:
    """Reads the features as often as asked, and keeps everything else from the first pass."""

    def __init__(self, partition: Partition, start_model: xgboost.Booster | None) -> None:
        self._partition = partition
        self._start_model = start_model
        self._fields: dict[str, list[np.ndarray]] = {}
        self._noted = 0  # batches

    def features(self) -> Iterator[Any]:
        for number, batch in enumerate(self._partition.batches()):
            if number == self._noted:
                self._note(batch)
            yield batch.features

    def take_row_fields(self) -> dict[str, Any]:
        fields = {name: np.concatenate(self._fields.pop(name)) for name in list(self._fields)}
        if (qid := fields.pop("qid", None)) is not None:
            _, starts, fields["group"] = np.unique(qid, return_index=True, return_counts=True)
            if "weight" in fields:
                fields["weight"] = fields["weight"][starts]
        return fields

    def _note(self, batch: Batch) -> None:
        fields = {name: getattr(batch, name) for name in ROLES}
        if self._start_model is not None and batch.rows:
            fields["base_margin"] = self._start_model.inplace_predict(
                batch.features,
                predict_type="margin",
                base_margin=batch.base_margin,
                validate_features=False,
            )
        for name, values in fields.items():
            if values is not None:
                self._fields.setdefault(name, []).append(values)
        self._noted += 1


def _whole(reader: _Reader, on_batch: Callable[[], object]) -> Any:
    batches = []
    for features in reader.features():
        on_batch()
        batches.append(features)
    return stack(batches)


class _Feed(xgboost.DataIter):
    """The iterator from which XGBoost reads a matrix's batches."""

    def __init__(
        self,
        read: Callable[[], Iterator[Any]],
        types: list[str] | None,
        on_batch: Callable[[], object],
        cache_prefix: str | None = None,
        device: str = devices.CPU,
    ) -> None:
        super().__init__(cache_prefix, on_host=False)
        self._read = read
        self._device = device
        self._types = types
        self._on_batch = on_batch
        self._batches: Iterator[Any] | None = None
        self._error: BaseException | None = None

    def reset(self) -> None:
        self._batches = None

    def next(self, input_data: Callable[..., None]) -> bool:
        self._batches = self._batches or self._read()
        try:
            if self._error is None and (features := next(self._batches, None)) is not None:
                self._on_batch()
                input_data(data=devices.moved(features, self._device), feature_types=self._types)
                return True
        except BaseException as error:  # XGBoost crashes on one that is not an Exception
            self._error = error
        return False

    def close(self) -> None:
        self.reset()
        self._temporary_data = None  # XGBoost asserts this when the iterator is freed
        if self._error is not None:
            raise self._error from self._error.__cause__
