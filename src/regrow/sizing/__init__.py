"""`regrow.plan`: what a run would take, and whether the cluster can hold it."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import ray

from regrow import remote
from regrow.boosting.driver.footprint import COUNTED_DEPTH, DataShape, FitShape, is_bounded
from regrow.boosting.driver.request import FitRequest, LoadRequest
from regrow.boosting.rank.metrics import scoring_method
from regrow.cluster import connection, nodes
from regrow.cluster.nodes import Resources
from regrow.cluster.resources import ResourceSpec, bundle_of, resolve_resources
from regrow.config import Workers, check_whole
from regrow.data import Call, Data, Estimate, FoldSpec, estimate_size, first_rows_of, spool_bytes
from regrow.errors import ConfigError
from regrow.phrases import in_units
from regrow.runtime.scheduler.roster import default_ranks
from regrow.sizing import stall
from regrow.sizing.capacity import Capacity
from regrow.sizing.result import Plan
from regrow.xgb.parameters import Params

__all__ = ["Plan", "plan"]


def plan(
    params: Params,
    data: Data,
    *,
    evals: Sequence[tuple[Data, str]] | None = None,
    workers: int | Workers | None = None,
    external_memory: bool | str | os.PathLike[str] = False,
    folds: int | None = None,
    obj: Callable[..., Any] | None = None,
    custom_metric: Callable[..., Any] | None = None,
) -> Plan:
    """Tell what `train` would take with these arguments, from metadata and a sample of the rows.

    It starts no worker. It asks the cluster that is connected or named by RAY_ADDRESS, if any. It
    takes that cluster's nodes as idle, and knows nothing of their disks or of an autoscaler.

    The rows of Parquet, of tables and of data in memory are counted exactly, which may run a lazy
    frame or Dataset. Those of other large inputs are estimated from 8 places. A filter, split or
    sample is tried on up to 4 million rows, and gaps, categories and bins are counted in about 4
    million values. So rows that differ from one end of an input to the other make a worse estimate.
    A stream is refused, since a plan would use it up.

    Trees count as full down to depth 8, and a note gives the most that deeper ones could add. The
    model, a GPU's memory and what your own code allocates are not counted.

    Args:
        folds: Plan `cv` with so many folds instead.
    """
    load = LoadRequest(
        data,
        evals=evals,
        workers=workers,
        recovery=None,
        network=None,
        external_memory=external_memory,
    )
    fit = FitRequest(
        load=load,
        params=params,
        num_boost_round=1,
        folds=None if folds is None else FoldSpec(folds),
        obj=obj,
        custom_metric=custom_metric,
        maximize=None,
        early_stopping_rounds=None,
        callbacks=(),
        run_dir=None,
        resume="auto",
        chaos=None,
    )
    if folds is not None:
        check_whole("folds", folds, least=2)
        if evals:
            raise ConfigError(
                "A cross-validation has no evals. Leave them out, or leave folds out."
            )
    return remote.call(partial(_plan, load, fit, int(folds or 0)))


def _plan(load: LoadRequest, fit: FitRequest, folds: int) -> Plan:
    spec, places = _cluster(load.workers)
    workers, params, call = spec.workers, fit.resolved, Call()
    heads = {data: first_rows_of(data) for data in (load.data, *load.eval_sets.values())}
    parts = call.for_training([head for head, _ in heads.values()])
    surveys: dict[Data, Estimate] = {}
    for (data, (_, rows)), part in zip(heads.items(), parts, strict=True):
        surveys[data] = estimate_size(part, rows, params.max_bin, surveys.get(load.data))
    train = surveys[load.data]
    evals = {name: surveys[data] for name, data in load.eval_sets.items()}
    ranks = workers.ranks or default_ranks(workers)
    shape = DataShape(
        [each.largest_partition(ranks) for each in surveys.values()],
        [each.rows for each in surveys.values()],
        [each.rows for each in evals.values()],
        train.bins,
        external=bool(load.external_memory),
    )
    custom = fit.custom_metric is not None
    scoring = {
        scoring_method(params.inexact_metrics, each.rows, each.sample.layout, custom=custom)
        for each in ([train] if folds else evals.values())
    }

    def shape_of_fit(*, any_depth: bool) -> FitShape:
        return FitShape.of(
            params,
            plain=params.approx,
            folds=folds,
            scoring=scoring,
            any_depth=any_depth,
            keeps_gaps=fit.shows_features,
        )

    bounded = is_bounded(workers, load.external_memory)
    need = shape.footprint(shape_of_fit(any_depth=bounded), spec.threads)
    deepest = shape.footprint(shape_of_fit(any_depth=True), spec.threads)
    verdict = Capacity(spec, places, need).judge(ranks)

    minimum = workers.minimum or workers.count
    own = math.ceil(ranks / workers.count)
    with_standby = min(ranks, 2 * own) if workers.standby else 0
    at_minimum = math.ceil(ranks / minimum) if minimum < workers.count else 0
    named = {"rows": train} | {f"evals.{name}": each for name, each in evals.items()}
    estimated = [name for name, each in named.items() if not each.has_exact_rows]
    spooled = () if load.external_memory or params.approx else shape.partitions
    reloaded = stall.ranks_reloaded(workers, ranks)
    seconds = stall.estimate(shape.laid_out(shape_of_fit(any_depth=False)), reloaded, spec.threads)
    return Plan(
        rows=train.rows,
        features=train.sample.layout.schema.width,
        evals={name: each.rows for name, each in evals.items()},
        estimated=(*estimated, *(() if train.has_exact_width else ("features",))),
        workers=workers.count,
        minimum=minimum,
        ranks=ranks,
        memory=need.memory(own),
        disk=need.disk * own,
        memory_with_standby=need.memory(with_standby) if with_standby else None,
        disk_with_standby=need.disk * with_standby if with_standby else None,
        memory_at_minimum=need.memory(at_minimum) if at_minimum else None,
        disk_at_minimum=need.disk * at_minimum if at_minimum else None,
        temporary_disk=spool_bytes(spooled),
        object_store=sum(each.object_bytes for each in surveys.values()),
        stall_rows=reloaded * sum(each.rows for each in shape.partitions),
        stall_seconds=seconds,
        fits=verdict.fits,
        reason=verdict.reason,
        notes=(
            *verdict.notes,
            *_caveats(workers, surveys.values(), deepest.memory(own) - need.memory(own)),
            *stall.notes(workers, ranks, seconds, uses_margins=params.uses_margins),
            *call.tables.warnings,
        ),
    )


def _cluster(workers: Workers | None) -> tuple[ResourceSpec, Mapping[str, Resources] | None]:
    """Return the workers as a run would ask for them, and the places that they could take."""
    if not (ray.is_initialized() or os.environ.get("RAY_ADDRESS", "local") not in ("", "local")):
        workers = workers or Workers(1)
        share = max(1, connection.cores() // (workers.count + workers.spares))
        return ResourceSpec(workers, bundle_of(workers), math.ceil(workers.cpus or share)), None
    spec = resolve_resources(workers)
    if spec.group is not None:
        return spec, {str(n): bundle for n, bundle in enumerate(spec.group.bundle_specs)}
    closed = {*spec.refusals, *nodes.draining()}
    return spec, {node: has for node, has in nodes.totals().items() if node not in closed}


def _caveats(workers: Workers, surveys: Iterable[Estimate], deeper: int) -> Iterator[str]:
    if any(each.is_unseen for each in surveys):
        yield (
            "A filter, split or sample kept no row of those that were tried. The count is the "
            "most that could lie together between them."
        )
    if deeper >> 20:
        yield (
            f"Trees are counted down to depth {COUNTED_DEPTH}. If they grow as large as the "
            f"parameters let them, a worker takes {in_units(deeper)} more."
        )
    if workers.gpus:
        yield "The figures are those of training on CPUs. The GPUs' own memory is not estimated."
