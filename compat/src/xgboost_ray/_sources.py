"""Turns what `RayDMatrix` takes into sources that regrow reads."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

import ray

from regrow.cluster import connection

_CSV_OPTIONS = {
    "sep": "delimiter",
    "delimiter": "delimiter",
    "decimal": "decimal",
    "encoding": "encoding",
    "names": "names",
}
_COLUMNS = ("columns", "usecols")
_NO_EFFECT = ("engine", "low_memory", "memory_map")


def is_files(source: Any) -> bool:
    items = source if isinstance(source, list | tuple) else [source]
    return bool(items) and all(isinstance(item, str | os.PathLike) for item in items)


def is_distributed_frame(source: Any) -> bool:
    return _library(source) in ("dask", "dask_expr", "modin")


def partitions(frame: Any) -> list[Any]:
    """A Dask or Modin frame, as references to its partitions in row order."""
    connection.connect()
    if _library(frame) != "modin":
        # A Dask array is cut across its columns too.
        frame = frame.rechunk({1: -1}) if hasattr(frame, "rechunk") else frame
        blocks = frame.persist().to_delayed()
        return [ray.put(block.compute()) for block in getattr(blocks, "flat", blocks)]
    if frame.get_backend() != "Ray":
        return [frame.modin.to_pandas()]
    unwrap = import_module("modin.distributed.dataframe.pandas").unwrap_partitions
    return list(unwrap(frame, axis=0))


def reading(options: Mapping[str, Any]) -> tuple[dict[str, Any], Sequence[str] | None] | None:
    """pandas' reader options as regrow's CSV options and the columns, if regrow has them all."""
    csv: dict[str, Any] = {}
    columns = None
    for name, value in options.items():
        if value is None and name != "header":
            continue
        if name in _COLUMNS and isinstance(value, list | tuple) and _are_names(value):
            columns = value
        elif name in _CSV_OPTIONS and (_CSV_OPTIONS[name] != "delimiter" or len(value) == 1):
            csv[_CSV_OPTIONS[name]] = value
        elif name == "skiprows" and isinstance(value, int):
            csv["skip_rows"] = csv.get("skip_rows", 0) + value
        elif name == "header" and isinstance(value, int):
            replaced = options.get("names") is not None
            csv["skip_rows"] = csv.get("skip_rows", 0) + value + replaced
        elif not _is_moot(name, value, options):
            return None
    return csv, columns


def read_with_pandas(paths: Any, options: Mapping[str, Any], *, csv: bool | None) -> Any:
    import pandas as pd

    paths = paths if isinstance(paths, list | tuple) else [paths]
    csv = ".csv" in Path(paths[0]).suffixes if csv is None else csv
    read = pd.read_csv if csv else pd.read_parquet
    return pd.concat([read(path, **options) for path in paths], ignore_index=True)


def _is_moot(name: str, value: Any, options: Mapping[str, Any]) -> bool:
    """Whether regrow reads as the option asks anyway."""
    if name == "header":
        return value is None and options.get("names") is not None
    if name == "dtype":
        return not isinstance(value, Mapping) and "float" in str(value)
    return name in _NO_EFFECT


def _library(value: Any) -> str:
    return type(value).__module__.partition(".")[0]


def _are_names(columns: Sequence[Any]) -> bool:
    return all(isinstance(column, str) for column in columns)
