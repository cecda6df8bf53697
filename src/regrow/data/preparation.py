"""From opened inputs to row ranges, one encoding and frozen bins."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from regrow.data.arrays import cast_column, release_memory
from regrow.data.bins.counts import Density
from regrow.data.bins.reference import Reference
from regrow.data.bins.scan import ChunkStats, chunks, scan
from regrow.data.columns.encoding import Encoding, Vocabulary, codes
from regrow.data.columns.planning import InputPlan, plan
from regrow.data.columns.recipe import Recipe
from regrow.data.columns.remedies import refuse
from regrow.data.opening import Opened
from regrow.data.partitions import Input
from regrow.data.passes import run_pass
from regrow.data.queries import QueryGroups
from regrow.data.runner import LocalRunner, Runner
from regrow.data.sources.base import Part
from regrow.data.sources.memory import numbers, table_parts
from regrow.data.spec import selection_text
from regrow.errors import DataError


@dataclass(frozen=True)
class Prepared:
    """A run's inputs, with the encoding and the bins that they share."""

    inputs: list[Input]
    encoding: Encoding
    reference: Reference


def prepare(
    opened: Sequence[Opened],
    runner: Runner,
    *,
    max_bin: int,
    known: Encoding | None = None,
    on_count: Callable[[int], None] = lambda rows: None,
) -> Prepared:
    """Check every row of every input in one pass. The first input gives categories and bins.

    `known` is a starting model's encoding. Its categories keep their codes, and new ones follow.
    `on_count` gets the first input's rows before the pass.
    """
    training = plan(opened[0], runner, known)
    on_count(training.rows)
    feature_weights = _feature_weights(opened[0], training.layout.encoding.width)
    plans = {opened[0]: training}
    recipe = Recipe.of(opened[0].data, training.layout.encoding.names, training.inputs)
    for other in opened:
        if other not in plans:
            plans[other] = plan(recipe.typed(other), runner, training.layout.encoding)
    for number, planned in enumerate(plans.values()):
        _check_usable(planned, training, "An evaluation set" if number else "The training data")

    stats = _scan_all(plans, runner, max_bin)
    encoding, highest = _encode(training, stats[opened[0]], is_new=known is None)
    reference = _reference(training, stats[opened[0]], max_bin).with_codes(highest)
    inputs = {key: _input(key, plans[key], stats.pop(key), encoding) for key in plans}
    if feature_weights is not None:
        inputs[opened[0]] = _with_feature_weights(inputs[opened[0]], feature_weights)
    release_memory()
    return Prepared([inputs[key] for key in opened], encoding, reference)


def prepare_for_prediction(
    opened: Opened, runner: Runner, encoding: Encoding, keep: Sequence[str] = ()
) -> Input:
    """Match the input's columns to a model's features. `keep` columns come in `Batch.kept`."""
    planned = plan(opened, runner, encoding, (keep,) if isinstance(keep, str) else keep)
    entries = planned.rows * planned.layout.row_values
    return Input(planned.rows, entries, "", planned.layout, planned.parts)


def _check_usable(planned: InputPlan, training: InputPlan, what: str) -> None:
    if not planned.rows:
        raise DataError(f"{what} has no rows.")
    if (planned.layout.qid is None) != (training.layout.qid is None):
        raise DataError("Give qid for the training data and every evaluation set, or for none.")
    own, first = planned.layout.roles.get("label"), training.layout.roles.get("label")
    if own and first and own.width != first.width:
        raise DataError(f"{what} has {own.width} labels a row, and training has {first.width}.")


def _scan_all(
    plans: Mapping[Opened, InputPlan], runner: Runner, max_bin: int
) -> dict[Opened, list[ChunkStats]]:
    work = {
        key: chunks(planned.layout, planned.parts, None if number else max_bin)
        for number, (key, planned) in enumerate(plans.items())
    }
    stats: dict[Opened, list[ChunkStats]] = {}
    # Rows that are here already would cost more to send than to scan.
    for in_driver, chosen in (True, LocalRunner(pa.cpu_count())), (False, runner):
        keys = [key for key in work if key.source.in_driver == in_driver]
        stats |= zip(keys, run_pass(chosen, scan, [work[key] for key in keys]), strict=True)
    return stats


def _encode(
    training: InputPlan, stats: Sequence[ChunkStats], *, is_new: bool
) -> tuple[Encoding, dict[int, float]]:
    """The encoding with its category lists, and each column's highest code in use."""
    draft = training.layout.encoding
    categories, highest, problems = dict(draft.categories), {}, []
    for index, first in stats[0].vocabularies.items():
        vocabulary: Vocabulary = sum((found.vocabularies[index] for found in stats[1:]), first)
        if is_new and index in training.guessed and (problem := vocabulary.problem()):
            problems.append(problem)
        categories[index] = vocabulary.after(categories[index])
        highest[index] = float(codes(vocabulary.used, categories[index]).max(initial=0))
    refuse(problems)
    return replace(draft, categories=categories), highest


def _reference(training: InputPlan, stats: Sequence[ChunkStats], max_bin: int) -> Reference:
    if whole := [batch for found in stats for batch in found.whole]:
        return Reference.of_rows(whole)
    sketches = [found.sketch for found in stats if found.sketch]
    width, sparse = training.layout.encoding.width, training.layout.form == "sparse"
    return Reference.of_sketches(sketches, width, max_bin, sparse=sparse)


def _input(
    key: Opened, planned: InputPlan, stats: Sequence[ChunkStats], encoding: Encoding
) -> Input:
    layout = replace(planned.layout, encoding=encoding)
    digests = (each for found in stats for each in found.digests)
    parts = [replace(part, digests=each) for part, each in zip(planned.parts, digests, strict=True)]
    groups = reach = None
    if layout.qid is not None:
        groups = QueryGroups.merge([found.groups for found in stats if found.groups])
        if not groups.in_order and key.source.in_driver:
            parts = _sorted_by_query(planned)
        elif not groups.in_order:
            reach = _reach(groups, stats)
    contents: tuple[object, ...]
    contents = (planned.rows, encoding.names, list(layout.roles), [f.checksum for f in stats])
    if selection := selection_text(key.data):  # an input without one keeps its old fingerprint
        contents += (selection,)
    entries = sum(found.entries for found in stats)
    return Input(
        planned.rows,
        entries,
        _digest(contents),
        layout,
        parts,
        groups=groups,
        reach=reach,
        density=sum((found.density for found in stats), Density()),
        input_types=planned.inputs,
    )


def _reach(groups: QueryGroups, stats: Sequence[ChunkStats]) -> np.ndarray:
    ends = pa.concat_arrays(
        [found.groups.ids.take([0, len(found.groups.ids) - 1]) for found in stats if found.groups]
    )
    places = pc.index_in(ends, value_set=groups.ids).to_numpy().reshape(-1, 2)
    return np.repeat(places, [len(found.digests) for found in stats], axis=0)


def _sorted_by_query(planned: InputPlan) -> list[Part]:
    """Sort rows that are in memory here, so that each partition need carry only its own."""
    layout = planned.layout
    stored = list(layout.read(planned.parts))
    order = pc.sort_indices(pa.concat_arrays([layout.queries(rows) for rows in stored]))
    columns = [
        pa.chunked_array([cast_column(rows.batch, name, kind) for rows in stored]).take(order)
        for name, kind in planned.types.items()
    ]
    return table_parts("the sorted data", pa.table(columns, list(planned.types)))


def _feature_weights(opened: Opened, width: int) -> np.ndarray | None:
    if opened.data.feature_weights is None:
        return None
    weights = numbers(opened.data.feature_weights, "feature_weights").astype(np.float32)
    weights = weights[:, 0] if weights.shape[1:] == (1,) else weights
    if weights.shape != (width,) or not (np.isfinite(weights) & (weights >= 0)).all():
        raise DataError(f"feature_weights must be {width} numbers, none of them negative.")
    return weights


def _with_feature_weights(training: Input, weights: np.ndarray) -> Input:
    fingerprint = _digest((training.fingerprint, weights.tolist()))
    return replace(training, feature_weights=weights, fingerprint=fingerprint)


def _digest(contents: object) -> str:
    return hashlib.sha256(repr(contents).encode()).hexdigest()[:32]
