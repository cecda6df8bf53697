"""A mergeable sketch of the values in every column, from which the bins are chosen."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

_SIGN = np.uint32(1 << 31)
# For each bin, over the whole input: how many values of a column are sorted, and how many kept.
_SAMPLED, _KEPT = 128, 16


@dataclass(frozen=True)
class QuantileSketch:
    """Distinct values, each with the weight of the rows that it stands for.

    A key is a column number followed by a value's bits, and the keys are sorted. So one array
    holds all columns, and a hundred thousand of them cost no more than one.
    """

    keys: np.ndarray
    weights: np.ndarray

    @classmethod
    def of(cls, columns: np.ndarray, values: np.ndarray, weights: np.ndarray) -> QuantileSketch:
        present = ~np.isnan(values)
        bits = (values[present] + np.float32(0)).view(np.uint32)  # the sum turns -0 into 0
        ordered = np.where(bits & _SIGN, ~bits, bits | _SIGN)
        keys = columns[present].astype(np.uint64) << np.uint64(32) | ordered
        return cls(keys, weights[present].astype(np.float64)).collated()

    @classmethod
    def merge(cls, sketches: Sequence[QuantileSketch], size: int) -> QuantileSketch:
        """One sketch with at most `size` values of each column."""
        # A few columns at a time, so that the working arrays stay small.
        marks = np.sort(np.concatenate([sketch.keys[::256] for sketch in sketches]))
        edges = np.unique(marks[256::256] >> np.uint64(32) << np.uint64(32))
        slices = [sketch.cut(edges) for sketch in sketches]
        return _join([_join(run).collated().pruned(size) for run in zip(*slices, strict=True)])

    @property
    def columns(self) -> np.ndarray:
        return np.asarray(self.keys >> np.uint64(32), np.intp)

    @property
    def values(self) -> np.ndarray:
        ordered = self.keys.astype(np.uint32)
        return np.where(ordered & _SIGN, ordered ^ _SIGN, ~ordered).view(np.float32)

    def cut(self, edges: np.ndarray) -> list[QuantileSketch]:
        bounds = [0, *np.searchsorted(self.keys, edges), len(self.keys)]
        return [QuantileSketch(self.keys[a:b], self.weights[a:b]) for a, b in pairwise(bounds)]

    def collated(self) -> QuantileSketch:
        order = np.argsort(self.keys, kind="stable")
        keys = self.keys[order]
        starts = np.flatnonzero(_changes(keys))
        return QuantileSketch(keys[starts], np.add.reduceat(self.weights[order], starts))

    def pruned(self, size: int) -> QuantileSketch:
        """At most `size` values of each column, evenly spaced by weight, with both extremes."""
        first = _changes(self.columns)
        starts = np.flatnonzero(first)
        counts = np.diff(starts, append=len(first))
        if counts.max(initial=0) <= size:
            return self
        steps = _steps(self.weights, starts, counts, size - 1)
        reached = np.cumsum(steps)
        within = reached - np.repeat(reached[starts] - steps[starts], counts)
        crosses = _changes(np.minimum(within.astype(np.intp), size - 2))
        last = np.roll(first, -1)
        kept = np.flatnonzero(crosses | first | last | np.repeat(counts <= size, counts))
        # A dropped value's weight goes to the nearest kept one, so that pruning has no drift.
        centres = reached - steps / 2
        borders = np.searchsorted(centres, (centres[kept[:-1]] + centres[kept[1:]]) / 2)
        borders = np.concatenate([[0], np.clip(borders, kept[:-1] + 1, kept[1:])])
        return QuantileSketch(self.keys[kept], np.add.reduceat(self.weights, borders))


class SketchBuilder:
    """Summarises batches of an input that has `rows` rows in all."""

    def __init__(self, *, max_bin: int, rows: int, width: int, seed: int) -> None:
        self._max_bin = max_bin
        self._rows = rows
        self._size = sketch_size(max_bin, width)
        self._random = np.random.default_rng(seed)
        self._pending: list[QuantileSketch] = []
        self._merged = 1 << 18

    def add(self, features: Any, weights: np.ndarray | None) -> None:
        if isinstance(features, np.ndarray):
            self._pending.append(self._dense(features, weights))
        else:
            weights = np.ones(features.shape[0]) if weights is None else weights
            each = np.repeat(weights, np.diff(features.indptr))
            self._pending.append(QuantileSketch.of(features.indices, features.data, each))
        if sum(len(sketch.keys) for sketch in self._pending) > 2 * self._merged:
            self._pending = [self.result()]
            self._merged = max(self._merged, len(self._pending[0].keys))

    def result(self) -> QuantileSketch:
        return QuantileSketch.merge(self._pending, self._size)

    def _dense(self, features: np.ndarray, weights: np.ndarray | None) -> QuantileSketch:
        """Columns of many values are sampled. Those with few, or mostly one, are counted."""
        rows = len(features)
        total = rows if weights is None else float(weights.sum(dtype=np.float64))
        sample = np.sort(np.ascontiguousarray(features[self._draw(rows, weights)].T))
        present = (~np.isnan(sample)).sum(axis=1)
        distinct = (sample[:, 1:] > sample[:, :-1]).sum(axis=1)
        is_rich = distinct > max(self._max_bin, sample.shape[1] // 4)

        rich = np.flatnonzero(is_rich)
        count = min(self._share(rows, _KEPT, self._max_bin), sample.shape[1])
        ranks = (np.arange(count) + self._random.random((len(rich), 1))) / count
        values = np.empty((len(rich), count + 2), np.float32)
        values[:, 1:-1] = sample[rich[:, None], (ranks * present[rich, None]).astype(np.intp)]
        values[:, 0] = np.fmin.reduce(features)[rich]
        values[:, -1] = np.fmax.reduce(features)[rich]
        shares = np.zeros(values.shape)
        shares[:, 1:-1] = total * present[rich, None] / sample.shape[1] / count

        others = np.flatnonzero(~is_rich)
        counted = [_count(features[:, column], weights) for column in others]
        sizes = [count + 2] * len(rich) + [len(found) for found, _ in counted]
        return QuantileSketch.of(
            np.repeat(np.concatenate([rich, others]), sizes),
            np.concatenate([values.ravel(), *(found for found, _ in counted)]),
            np.concatenate([shares.ravel(), *(weight for _, weight in counted)]),
        )

    def _draw(self, rows: int, weights: np.ndarray | None) -> np.ndarray:
        """One row from each of equal slices of the weight."""
        count = self._share(rows, _SAMPLED, 4 * self._max_bin)
        if weights is None and count >= rows:
            return np.arange(rows)
        places = (np.arange(count) + self._random.random(count)) / count
        if weights is None:
            return np.asarray(places * rows, np.intp)
        reached = np.cumsum(weights, dtype=np.float64)
        return np.asarray(np.searchsorted(reached, places * reached[-1]))

    def _share(self, rows: int, per_bin: int, least: int) -> int:
        return max(least, 64, per_bin * max(self._max_bin, 256) * rows // self._rows)


def sketch_size(max_bin: int, width: int) -> int:
    """How many values of a column a sketch keeps."""
    return max(max_bin, 32) * (8 if width <= 500 else 3)


def _join(sketches: Sequence[QuantileSketch]) -> QuantileSketch:
    keys = np.concatenate([sketch.keys for sketch in sketches])
    return QuantileSketch(keys, np.concatenate([sketch.weights for sketch in sketches]))


def _count(values: np.ndarray, weights: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    present = ~np.isnan(values)
    if weights is None:
        return np.unique(values[present], return_counts=True)
    distinct, which = np.unique(values[present], return_inverse=True)
    return distinct, np.bincount(which, weights[present])


def _changes(values: np.ndarray) -> np.ndarray:
    changes = np.ones(len(values), bool)
    changes[1:] = values[1:] != values[:-1]
    return changes


def _steps(weights: np.ndarray, starts: np.ndarray, counts: np.ndarray, steps: int) -> np.ndarray:
    """Each value's share of its column's steps.

    A value can use only one, so what a common value has left over goes to the rare ones.
    """
    totals = np.repeat(np.add.reduceat(weights, starts), counts)
    shares = weights / np.maximum(totals, 1e-300) + 1e-15
    common = np.zeros(len(weights), bool)
    for _ in range(8):
        left = np.maximum(steps - np.add.reduceat(common, starts, dtype=np.intp), 1)
        rare = np.add.reduceat(np.where(common, 0, shares), starts)
        scaled = shares * np.repeat(left / np.maximum(rare, 1e-15), counts)
        if not (scaled[~common] > 1).any():
            break
        common |= scaled > 1
    return np.where(common, 1.0, scaled)
