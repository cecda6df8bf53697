"""Finds a classifier's classes, and numbers them from 0 as XGBoost needs."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from sklearn.utils.multiclass import type_of_target

from regrow import remote
from regrow.cluster import connection
from regrow.data import Data, LocalRunner, materialized, needs_ray, open_input
from regrow.data.arrays import cast_column
from regrow.data.columns.schema import Columns
from regrow.data.opening import column_names
from regrow.data.sources.base import PART_ROWS, ColumnRequest
from regrow.errors import DataError


def numbered(data: Data, classes: np.ndarray | None) -> tuple[Data, np.ndarray]:
    """The data with numbered labels, and the classes: those given, or else the labels' own."""
    if data.label is None:
        raise DataError("A classifier requires y to be passed, but the target y is None.")
    if len(names := column_names(data.label)) == 1 and isinstance(data.label, list | tuple):
        data = replace(data, label=names[0]) if _names_columns(data) else data
    if isinstance(data.label, str | int):
        return _numbered_column(data, classes)
    if column_names(data.label) and _names_columns(data):
        return data, np.arange(2)
    labels = np.asarray(data.label.toarray() if hasattr(data.label, "toarray") else data.label)
    labels = labels[:, 0] if labels.shape[1:] == (1,) else labels
    classes = _classes(labels) if classes is None else classes
    return replace(data, label=_codes(labels, classes)), classes


def are_codes(classes: np.ndarray) -> bool:
    """Whether the classes are 0, 1, 2 and so on already."""
    return classes.dtype.kind in "biuf" and np.array_equal(classes, np.arange(len(classes)))


def _names_columns(data: Data) -> bool:
    """Whether a list of words is the columns of several labels, and not a label for each row."""
    source = data.source
    if isinstance(source, list) and source and isinstance(source[0], list | tuple):
        return False
    return getattr(source, "shape", (None,))[0] != len(data.label)


def _numbered_column(data: Data, classes: np.ndarray | None) -> tuple[Data, np.ndarray]:
    if classes is not None and are_codes(classes):
        return data, classes
    data = materialized(data)
    read = partial(_read_column, data, classes)
    codes, classes = remote.call(read) if remote.is_client() else read()
    if codes is None:
        return data, classes
    return replace(data, label=codes, ignore=(*data.ignore, str(data.label))), classes


def _read_column(data: Data, classes: np.ndarray | None) -> tuple[np.ndarray | None, np.ndarray]:
    """Return the labels' codes and the classes. If the labels are codes already, hold none."""
    name = str(data.label)
    if needs_ray(data):
        connection.connect()
    only = replace(data, features=[name], categorical=(), missing=None, base_margin=None)
    source = open_input(only, need_label=False).source
    contents = source.scan(LocalRunner(pa.cpu_count()), ColumnRequest(only=frozenset([name])))
    columns = Columns(contents.schemas)
    columns.require(name, "the label")
    kind = columns.type(name)

    def labels() -> Iterator[pa.Array]:
        for part in contents.parts:
            for batch in part.read([name], PART_ROWS):
                yield cast_column(batch, name, kind)

    if classes is None:
        distinct = pc.unique(pa.chunked_array(map(pc.unique, labels()), kind))
        classes = _classes(distinct.to_numpy(zero_copy_only=False))
    if are_codes(classes):
        return None, classes
    codes = [_codes(some.to_numpy(zero_copy_only=False), classes) for some in labels()]
    return np.concatenate([np.empty(0, np.float32), *codes]), classes


def _classes(labels: np.ndarray) -> np.ndarray:
    try:
        classes: np.ndarray = np.unique(labels)
        kind = type_of_target(np.repeat(classes.tolist(), 3)) if len(classes) else "binary"
    except (TypeError, ValueError) as error:
        raise DataError(f"Some labels are missing, or they mix types: {error}") from None
    if kind not in ("binary", "multiclass"):
        raise DataError(f"Unknown label type: {kind}. Give classes, or use a regressor.")
    if labels.ndim > 1 and len(classes) > 2:
        raise DataError("With several labels a row, each can have only two classes.")
    return classes


def _codes(labels: Any, classes: np.ndarray) -> np.ndarray:
    if not (known := np.isin(labels, classes)).all():
        raise DataError(
            f"The label {labels[~known].tolist()[0]!r} is not among the training classes."
        )
    return np.asarray(np.searchsorted(classes, labels), np.float32)
