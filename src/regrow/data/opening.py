"""The first look at an input, on the driver, while the cluster's CPUs are still free."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa

from regrow.config import Recovery
from regrow.data.arrays import dense_column
from regrow.data.columns.schema import require_column
from regrow.data.sources.base import Source
from regrow.data.sources.columnar import ColumnarSource, IpcReader, OrcReader
from regrow.data.sources.csv import CsvSource
from regrow.data.sources.formats import format_of
from regrow.data.sources.jsonl import JsonSource
from regrow.data.sources.libsvm import LibsvmSource
from regrow.data.sources.listing import Listing, list_files
from regrow.data.sources.memory import MemorySource, as_array, is_instance, numbers
from regrow.data.sources.parquet import ParquetSource
from regrow.data.sources.tables.address import SnapshotId
from regrow.data.sources.tables.opening import Tables
from regrow.data.sources.tables.source import TableSource
from regrow.data.spec import ROLES, Data, base_folders
from regrow.errors import DataError


@dataclass(frozen=True, eq=False)
class Opened:
    """An input whose source has been found, and not yet read."""

    data: Data
    source: Source
    roles: Mapping[str, tuple[str, ...]]  # the columns of each role that is in use
    arrays: Mapping[str, pa.Array]  # roles that were given as arrays, under made-up column names
    snapshot: SnapshotId | None = None  # of a table


def needs_ray(data: Data) -> bool:
    """Whether Ray must be connected before `open_input`."""
    return _is_dataset(data.source) or _all(_items(data.source), _is_reference)


def materialized(data: Data) -> Data:
    """The data with its Ray Dataset, if it has one, run once and in order, to be read again."""
    if not _is_dataset(data.source):
        return data
    from regrow.data.sources import objects

    return replace(data, source=objects.materialize(data.source))


def open_input(
    data: Data,
    *,
    need_label: bool = True,
    wait_seconds: float = Recovery.wait_seconds,
    tables: Tables | None = None,
    recorded: SnapshotId | None = None,
) -> Opened:
    """List the files, check what is cheap to check, and pin what cannot be read twice.

    Without `need_label` the input is for prediction, and of the roles only `base_margin` is read.
    `wait_seconds` is how long to wait for the next object reference to become ready.
    A table is opened by the call's `tables`, at the snapshot that a run has `recorded`, if any.
    """
    table = (tables or Tables()).open(data, recorded)
    source: Source | None = TableSource(table) if table else None
    if not table and _all(_items(data.source), _is_path):  # LIBSVM has roles of its own
        source = _open_source(data, training=need_label, wait_seconds=wait_seconds)
        data = source.with_roles(data) if isinstance(source, LibsvmSource) else data
    if need_label and data.label is None and data.label_lower_bound is None:
        raise DataError("The data has no label. Name its column, as in Data(source, label='y').")
    roles, arrays = {}, {}
    for role in ROLES if need_label else ("base_margin",):
        if (value := getattr(data, role)) is None:
            continue
        roles[role] = column_names(value) or (f"<{role}>",)
        if not column_names(value):
            arrays[f"<{role}>"] = _role_array(role, value)
    source = source or _open_source(data, training=need_label, wait_seconds=wait_seconds)
    if need_label and (names := source.names()):
        for role in roles:
            for name in column_names(getattr(data, role)):
                require_column(name, names, f"the {role}")
    return Opened(data, source, roles, arrays, table.id if table else None)


def column_names(role: Any) -> tuple[str, ...]:
    """The columns that a role names. An array names none."""
    if isinstance(role, str | int):
        return (str(role),)
    is_names = isinstance(role, list | tuple) and _all(role, lambda name: isinstance(name, str))
    return tuple(role) if is_names else ()


def _open_source(data: Data, *, training: bool, wait_seconds: float) -> Source:
    source = list(data.source) if isinstance(data.source, Iterator) else data.source
    items = _items(source)
    if not items:
        raise DataError("The list of sources is empty.")
    if _all(items, _is_path):
        listing = list_files(items, data.filesystem, base_folders(data))
        return _open_files(listing, data, training=training)
    if _is_dataset(source) or _all(items, _is_reference):
        from regrow.data.sources import objects

        if _is_dataset(source):
            return objects.pin_dataset(source)
        return objects.pin_references(items, wait_seconds)
    if not _all(items, lambda item: len(getattr(item, "shape", ())) == 2):
        items = [source]  # one table, or a list of rows
    return MemorySource(items)


def _open_files(listing: Listing, data: Data, *, training: bool) -> Source:
    match format_of(listing.files, data):
        case "Parquet":
            return ParquetSource(listing)
        case "ORC":
            return ColumnarSource(listing, OrcReader)
        case "Arrow IPC":
            return ColumnarSource(listing, IpcReader)
        case "JSON Lines":
            return JsonSource(listing, data)
        case "LIBSVM":
            return LibsvmSource(listing, data)
    return CsvSource(listing, data, training=training)


def _role_array(role: str, value: Any) -> pa.Array:
    if role == "qid":
        return _query_ids(value)
    array = numbers(value, role)
    if array.ndim not in (1, 2) or 0 in array.shape[1:]:
        raise DataError(f"{role} has shape {array.shape}. Give a column name or a value per row.")
    return pa.array(array) if array.ndim == 1 else dense_column(array)


def _query_ids(value: Any) -> pa.Array:
    try:
        ids = as_array(value)
        if ids.dtype.kind in "iuf":  # Arrow can neither sort half floats nor swap bytes
            ids = ids.astype("f4" if ids.dtype.char == "e" else ids.dtype.newbyteorder("="))
        column = pa.array(ids.reshape(-1), from_pandas=True)
    except (pa.ArrowException, ValueError) as error:
        raise DataError(f"qid must be all numbers or all text: {error}.") from None
    if ids.ndim > 1 and len(column) not in ids.shape:
        raise DataError(f"qid has shape {ids.shape}. Give a column name or a value per row.")
    return column


def _items(source: Any) -> Sequence[Any]:
    return source if isinstance(source, list | tuple) else [source]


def _all(items: Sequence[Any], test: Callable[[Any], bool]) -> bool:
    return bool(items) and all(map(test, items))


def _is_path(value: Any) -> bool:
    return isinstance(value, str | os.PathLike)


def _is_dataset(value: Any) -> bool:
    return is_instance(value, "ray.data", "Dataset")


def _is_reference(value: Any) -> bool:
    return is_instance(value, "ray", "ObjectRef")
