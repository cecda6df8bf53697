"""AUC and AUCPR over all ranks' rows, with the work shared among the ranks.

Both sweep the rows in the order of their scores. Each rank sorts its own rows and shows them to
the others. It then sweeps one range of scores, and needs only the sums of the ranges before it.

A row is one 64-bit entry, so that a plain sort orders it: a key that falls as the score rises, and
then its weight as a float32, which is negative for the negative class.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence

import numpy as np
from xgboost import collective

from regrow.xgb.communicator import gather_trusted

CURVES = ("auc", "aucpr")

_HALF = np.uint64(32)
_WEIGHT = np.uint64(0xFFFFFFFF)
_SAMPLES_A_RANK = 256


def precision_bits(ranks: int) -> int:
    """How finely the rows of a very large set are kept. All ranks together then show millions."""
    return 19 - (ranks - 1).bit_length()


class Curves:
    """Scores one rank's rows of a set. All methods are collective calls."""

    def __init__(self, labels: np.ndarray, weights: np.ndarray, *, exact: bool) -> None:
        self._labels = labels
        self._weights = weights if weights.size else np.ones(len(labels), np.float32)
        self._exact = exact
        self._binary: tuple[np.ndarray | slice, np.ndarray] | None = None

    def score(self, chances: np.ndarray, names: Collection[str]) -> dict[str, float]:
        """Each of several labels, or each class against the rest, is averaged as XGBoost does."""
        chances = chances.reshape(len(self._labels), -1)
        if chances.shape[1] == 1:
            self._binary = self._binary or _sides(self._labels, self._weights)
            return self._sweep(chances[:, 0], *self._binary, names)[0]
        has_classes = self._labels.ndim == 1
        found = []
        for column, scores in enumerate(chances.T):
            labels = self._labels == column if has_classes else self._labels[:, column]
            found.append(self._sweep(scores, *_sides(labels, self._weights), names))
        weights = {"auc": [positives or 1 for _, positives in found]} if has_classes else {}
        return {
            name: float(np.average([areas[name] for areas, _ in found], weights=weights.get(name)))
            for name in names
        }

    def _sweep(
        self,
        scores: np.ndarray,
        rows: np.ndarray | slice,
        sides: np.ndarray,
        names: Collection[str],
    ) -> tuple[dict[str, float], float]:
        """Return the areas, and the weight of the positive class."""
        rank, ranks = collective.get_rank(), collective.get_world_size()
        own = _keys(scores)[rows] | sides
        own.sort()
        if not self._exact:
            own = _thinned(own, precision_bits(ranks))
        runs = [np.frombuffer(part, np.uint64) for part in gather_trusted(own.data.cast("B"))]
        true, false = _counts(_range_of(runs, rank))
        totals = _from_each_rank([true[-1], false[-1]])
        (true_before, false_before), (positives, negatives) = totals[:rank].sum(0), totals.sum(0)
        if not (positives > 0 and negatives > 0):
            return dict.fromkeys(names, np.nan), positives
        true += true_before
        false += false_before
        areas = [
            _roc_area(true, false) / negatives if name == "auc" else _precision_area(true, false)
            for name in names
        ]
        sums = np.minimum(_from_each_rank(areas).sum(0) / positives, 1)
        return dict(zip(names, sums.tolist(), strict=True)), positives


def _sides(labels: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray | slice, np.ndarray]:
    """Return the entries' rows and lower halves. A label between 0 and 1 is on both sides."""
    labels = labels.astype(np.float32, copy=False)
    positive, negative = labels * weights, (1 - labels) * weights
    rows: np.ndarray | slice = slice(None)
    signed = np.where(positive > 0, positive, -negative)
    if (both := np.flatnonzero((positive > 0) & (negative > 0))).size:
        rows = np.concatenate([np.arange(len(labels)), both])
        signed = np.concatenate([signed, -negative[both]])
    return rows, signed.view(np.uint32)


def _keys(scores: np.ndarray) -> np.ndarray:
    bits = (scores + np.float32(0)).view(np.int32)  # The sum makes the two zeros one.
    bits ^= ~(bits >> 31) & np.int32(0x7FFFFFFF)
    keys: np.ndarray = bits.view(np.uint32).astype(np.uint64)
    keys <<= _HALF
    return keys


def _signed_weights(entries: np.ndarray) -> np.ndarray:
    return entries.astype(np.uint32).view(np.float32)


def _thinned(entries: np.ndarray, bits: int) -> np.ndarray:
    """Merge neighbours of one class, but change its weight above any score by under 2**-bits."""
    signed, kept = _signed_weights(entries), []
    for sign in 1, -1:
        chosen = np.sign(signed) == sign
        above = np.cumsum(signed[chosen], dtype=np.float64)
        steps = above.view(np.uint64) >> np.uint64(52 - bits)
        firsts = np.flatnonzero(np.diff(steps, prepend=np.uint64(0)))
        merged = np.diff(above[np.append(firsts, len(above))[1:] - 1], prepend=0)
        kept.append(entries[chosen][firsts] & ~_WEIGHT | merged.astype(np.float32).view(np.uint32))
    return np.sort(np.concatenate(kept))


def _range_of(runs: Sequence[np.ndarray], rank: int) -> np.ndarray:
    """Return this rank's share of all entries, in order. Equal scores stay together."""
    stride = max(1, sum(map(len, runs)) // (len(runs) * _SAMPLES_A_RANK))
    samples: np.ndarray = np.sort(np.concatenate([run[::stride] for run in runs])) & ~_WEIGHT
    if not samples.size:
        return samples

    def edge(run: np.ndarray, place: int) -> int:
        if place in (0, len(runs)):
            return len(run) * bool(place)
        return int(run.searchsorted(samples[len(samples) * place // len(runs)]))

    entries = np.concatenate([run[edge(run, rank) : edge(run, rank + 1)] for run in runs])
    entries.sort()
    return entries


def _counts(entries: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the true and the false positives before the entries, and after each score."""
    signed, keys = _signed_weights(entries), entries >> _HALF
    is_edge = np.ones(len(entries) + 1, bool)
    np.not_equal(keys[1:], keys[:-1], out=is_edge[1:-1])
    counts = []
    for weights in np.maximum(signed, 0), np.maximum(-signed, 0):
        sums = np.zeros(len(entries) + 1)
        sums[1:] = weights
        counts.append(np.cumsum(sums, out=sums)[is_edge])
    return counts[0], counts[1]


def _roc_area(true: np.ndarray, false: np.ndarray) -> float:
    return float((np.diff(false) * (true[1:] + true[:-1])).sum() / 2)


def _precision_area(true: np.ndarray, false: np.ndarray) -> float:
    """Integrate the precision over the true positives. Between scores, both counts grow evenly."""
    steps = np.flatnonzero(true[1:] > true[:-1])
    hits, misses = true[steps], false[steps]
    gained = true[steps + 1] - hits
    slope = 1 + (false[steps + 1] - misses) / gained
    seen = hits + misses
    growth = np.log1p(np.divide(slope * gained, seen, out=np.zeros_like(seen), where=seen > 0))
    return float(((gained - (seen / slope - hits) * growth) / slope).sum())


def _from_each_rank(values: Sequence[float]) -> np.ndarray:
    """Return a row for each rank. Summed here, they give every rank the same last bit."""
    table = np.zeros((collective.get_world_size(), len(values)))
    table[collective.get_rank()] = values
    return np.reshape(collective.allreduce(table, collective.Op.SUM), table.shape)
