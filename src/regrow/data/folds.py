"""Gives each row of a training set its fold. The driver does it once, for any number of ranks."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from numbers import Integral

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from regrow.config import check_kind, check_whole
from regrow.data.columns.layout import Layout
from regrow.data.columns.planning import plan
from regrow.data.columns.schema import is_scalar
from regrow.data.opening import Opened, require_columns
from regrow.data.partitions import Input
from regrow.data.runner import LocalRunner, Runner
from regrow.data.sources.base import Part
from regrow.errors import ConfigError, DataError

MOST_FOLDS = 100


@dataclass(frozen=True)
class FoldSpec:
    """The arguments of `cv` that choose its folds."""

    folds: int | str
    by: str | None
    stratified: bool
    seed: int

    def __post_init__(self) -> None:
        check_kind("by", self.by, str)
        check_kind("stratified", self.stratified, bool)
        check_whole("seed", self.seed, least=0)
        if self.seed >= 2**32:
            raise ConfigError(f"seed must be below 2**32, not {self.seed}.")
        if self.is_given and (self.by or self.stratified):
            raise ConfigError("A column of folds leaves nothing for by or stratified to decide.")
        is_count = isinstance(self.folds, Integral) and self.folds in range(2, MOST_FOLDS + 1)
        if not (self.is_given or is_count):
            raise ConfigError(
                f"folds must be a number from 2 to {MOST_FOLDS}, or the name of a column that "
                f"holds each row's fold, not {self.folds!r:.60}."
            )

    def check_column(self, opened: Opened) -> None:
        require_columns(opened, {"for the folds": [self.column] if self.column else []})

    @property
    def is_given(self) -> bool:
        return isinstance(self.folds, str)

    @property
    def column(self) -> str | None:
        return self.folds if isinstance(self.folds, str) else self.by


@dataclass(frozen=True)
class Assignment:
    """The fold of each row."""

    count: int
    stored: np.ndarray
    """In the order of the source."""
    sorted: np.ndarray
    """In the order of the matrices, which have query groups together."""

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.stored.data).hexdigest()[:32]


def assign(spec: FoldSpec, opened: Opened, train: Input, runner: Runner) -> Assignment:
    """Deal out whole units: the rows with one key, or else query groups, or else single rows."""
    if spec.stratified and getattr(train.layout.roles.get("label"), "width", 0) != 1:
        raise ConfigError("stratified needs one label for each row.")
    found = _read(spec, opened, train, runner)
    queries = None
    if train.groups is not None:
        queries = pc.index_in(found["qid"], value_set=train.groups.ids).to_numpy()
    if isinstance(spec.folds, str):
        count, folds = _given(spec.folds, found["key"])
    else:
        count = int(spec.folds)
        units = _numbered(found["key"]) if spec.by else queries
        folds = _deal(spec, units, found["label"].to_numpy() if spec.stratified else None, train)
    if train.groups is None or queries is None:
        return Assignment(count, folds, folds)
    of_query = np.zeros(len(train.groups.ids), np.uint8)
    of_query[queries] = folds
    keys = _numbered(found["key"]) if spec.column else queries
    first_key = np.zeros(len(of_query), keys.dtype)
    first_key[queries] = keys
    if (split := np.flatnonzero(first_key[queries] != keys)).size:
        raise DataError(
            f"Query {found['qid'][split[0]].as_py()!r} has several values in {spec.column!r}, "
            "but a query's rows must stay in one fold."
        )
    return Assignment(count, folds, np.repeat(of_query, train.groups.sizes))


def _given(name: str, column: pa.ChunkedArray) -> tuple[int, np.ndarray]:
    if (row := pc.index(column.is_null(nan_is_null=True), True).as_py()) >= 0:
        raise DataError(f"Row {row + 1:,} has no fold in {name!r}. Give it one, or leave it out.")
    values = pc.unique(column).sort()
    if not 2 <= len(values) <= MOST_FOLDS:
        raise DataError(
            f"Column {name!r} names {len(values):,} folds, and there must be 2 to {MOST_FOLDS}. "
            f"To keep its equal values together, pass by={name!r}."
        )
    return len(values), pc.index_in(column, value_set=values).to_numpy().astype(np.uint8)


def _numbered(keys: pa.ChunkedArray) -> np.ndarray:
    """Number the keys in the order in which they first appear. Null is a key like any other."""
    return np.asarray(pc.index_in(keys, value_set=pc.unique(keys)).to_numpy())


def _deal(
    spec: FoldSpec, units: np.ndarray | None, labels: np.ndarray | None, train: Input
) -> np.ndarray:
    count, size = int(spec.folds), train.rows if units is None else int(units.max()) + 1
    if size < count:
        what = f"values in {spec.by!r}" if spec.by else "rows" if units is None else "queries"
        raise DataError(f"{count} folds need as many {what}, and the data has {size}.")
    # NumPy never changes this generator, and xgboost.cv draws the same folds from it.
    order = np.arange(size, dtype=np.min_scalar_type(size))
    np.random.RandomState(spec.seed).shuffle(order)
    folds = np.empty(size, np.uint8)
    if labels is None:
        shares = np.array_split(order, count)
    else:
        means = labels if units is None else np.bincount(units, labels) / np.bincount(units)
        order = order[np.argsort(means[order], kind="stable")]
        shares = [order[fold::count] for fold in range(count)]
    for fold, share in enumerate(shares):
        folds[share] = fold
    return folds if units is None else folds[units]


def _read(spec: FoldSpec, opened: Opened, train: Input, runner: Runner) -> pa.Table:
    """Read those of the key, the label and the query id that the folds depend on."""
    if not (spec.column or spec.stratified or train.groups):
        return pa.table({})
    runner = LocalRunner() if opened.source.in_driver else runner
    keep = [spec.column] if spec.column else []
    planned = plan(opened, runner, train.layout.encoding, keep)
    if planned.rows != train.rows:
        raise DataError(f"The data had {train.rows:,} rows when loaded, and has {planned.rows:,}.")
    if (
        keep
        and not is_scalar(kind := planned.layout.kept[0].type)
        and not pa.types.is_temporal(kind)
    ):
        raise DataError(f"Column {spec.column!r} holds {kind}, which cannot choose a fold.")
    roles = {"label": planned.layout.roles["label"]} if spec.stratified else {}
    narrow = replace(
        planned.layout, features=(), form="columns", row_values=1, roles=roles, untidy={}
    )
    edges = np.linspace(0, len(planned.parts), runner.workers + 1).astype(int)
    tasks = [(narrow, planned.parts[first:last]) for first, last in pairwise(edges) if first < last]
    return pa.concat_tables(runner.map(_read_parts, tasks))


def _read_parts(task: tuple[Layout, Sequence[Part]]) -> pa.Table:
    layout, parts = task
    tables = []
    for rows in layout.read(parts):
        batch = layout.decode(rows)
        columns = {
            "key": batch.kept.column(0) if batch.kept else None,
            "label": batch.label,
            "qid": layout.queries(rows) if layout.qid else None,
        }
        tables.append(pa.table({name: each for name, each in columns.items() if each is not None}))
    return pa.concat_tables(tables)
