"""Works out how many workers to ask for, and what each reserves."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import ray
from ray.util.placement_group import PlacementGroup

from regrow.cluster import connection, nodes, ray_compat, trial, versions
from regrow.cluster.nodes import Resources
from regrow.config import PROCESS_BYTES, Workers
from regrow.errors import ConfigError
from regrow.phrases import count, in_units

_LEAST_CPUS = 0.001
MOST_THREADS_A_CORE = 4
"""A local run with more gets a warning. A few small workers on a laptop are a fair trial."""


@dataclass(frozen=True)
class ResourceSpec:
    """The workers that a run asks for, and what each one reserves."""

    workers: Workers
    bundle: Resources
    threads: int
    refusals: Mapping[str, str] = field(default_factory=dict)
    """The nodes that are known to differ from the driver, each with the reason."""
    warning: str | None = None
    is_local: bool = False
    """Whether the cluster is the one that regrow has started on this machine."""
    awaits_nodes: bool = False
    """Whether the CPUs are still to be chosen, since the nodes for the workers are not up yet."""
    may_grow: bool = False
    """Whether a worker on a larger node than the others' may take more CPUs, and more ranks."""

    @property
    def strategy(self) -> str:
        return self.workers.placement if isinstance(self.workers.placement, str) else "pack"

    @property
    def group(self) -> PlacementGroup | None:
        """The caller's own placement group."""
        return None if isinstance(self.workers.placement, str) else self.workers.placement

    def __str__(self) -> str:
        cpus = self.threads if self.bundle["CPU"] == _LEAST_CPUS else self.bundle["CPU"]
        words = [f"{cpus:g} CPU{'' if cpus == 1 else 's'}"]
        if "GPU" in self.bundle:
            words.append("1 GPU")
        if "memory" in self.bundle:
            words.append(f"{in_units(self.bundle['memory']).replace('.0 ', ' ')} of memory")
        words += [
            f"{amount:,.15g} {name}" for name, amount in (self.workers.resources or {}).items()
        ]
        return " and ".join(words)


def resolve_resources(workers: Workers | None, *, share_cpus: bool = False) -> ResourceSpec:
    """Connect to Ray, and fill in what the user left out.

    With `share_cpus`, workers on regrow's local Ray reserve almost no CPU, so other calls can run.
    """
    connection.connect(_with_spares(workers) * (workers.cpus or 1) if workers else 1)
    if ray_compat.is_client():
        raise ConfigError("Workers cannot reach a Ray Client. Make this call in a Ray job or task.")
    if (workers is None or isinstance(workers.placement, str)) and (current := trial.current()):
        return _within_trial(workers, current)
    fits_cluster = workers is None or (not workers.cpus and isinstance(workers.placement, str))
    refusals = versions.check_nodes() if fits_cluster else {}
    if workers is None:
        workers = Workers(max(1, nodes.room(_reachable(refusals), {"CPU": 1}, "strict_spread")))
    spec = replace(_as_asked(workers), refusals=refusals)
    if spec.group is not None:
        return _within_group(spec, spec.group.bundle_specs)
    if connection.is_own():
        return replace(_on_own_ray(spec, share_cpus=share_cpus), is_local=True)
    if workers.cpus:
        return spec
    if not refusals and room_for(spec) < (workers.minimum or workers.count):
        return replace(spec, awaits_nodes=True)
    return share_cluster(spec)


def room_for(spec: ResourceSpec, strategy: str | None = None) -> int:
    """How many such workers the nodes could hold, if nothing else ran on them."""
    return nodes.room(_reachable(spec.refusals), spec.bundle, strategy or spec.strategy)


def share_cluster(spec: ResourceSpec) -> ResourceSpec:
    """Give each worker an even share of the CPUs."""
    workers = spec.workers
    is_elastic = (workers.minimum or workers.count) < (workers.maximum or workers.count)
    return replace(_with_cpus(spec, _even_share(spec)), awaits_nodes=False, may_grow=is_elastic)


def bundle_of(workers: Workers) -> dict[str, float]:
    """What each worker reserves, with one CPU unless it says otherwise."""
    bundle = {"CPU": workers.cpus or 1, **(workers.resources or {})}
    if workers.gpus:
        bundle["GPU"] = workers.gpus
    if workers.memory:
        bundle["memory"] = int(workers.memory)
    return bundle


def _as_asked(workers: Workers) -> ResourceSpec:
    return ResourceSpec(workers, bundle_of(workers), math.ceil(workers.cpus or 1))


def _with_spares(workers: Workers) -> int:
    return workers.count + workers.spares


def _with_cpus(spec: ResourceSpec, cpus: int) -> ResourceSpec:
    return replace(spec, bundle={**spec.bundle, "CPU": cpus}, threads=cpus)


def _largest(spec: ResourceSpec, places: Mapping[str, Resources], workers: int) -> int:
    """The most CPUs with which so many workers fit, or 0."""
    most = int(max((resources.get("CPU", 0) for resources in places.values()), default=0))
    for cpus in range(most, 0, -1):
        room = nodes.room(places, {**spec.bundle, "CPU": cpus}, spec.strategy)
        if room >= workers:
            return cpus
    return 0


def _even_share(spec: ResourceSpec) -> int:
    """Each worker's CPUs: a share of the idle ones, or of all if the run must wait anyway."""
    workers = max(1, min(_with_spares(spec.workers), room_for(spec)))
    of_all = _largest(spec, _reachable(spec.refusals), workers)
    if of_all <= 1:
        return 1
    share = partial(_largest, spec, workers=workers)
    return nodes.idle_room(share, of_all, spec.refusals) or of_all


def _reachable(avoided: Collection[str]) -> dict[str, Resources]:
    """The nodes' resources, less those of the task or actor that is calling."""
    totals = {node: has for node, has in nodes.totals().items() if node not in avoided}
    context = ray.get_runtime_context()
    if ray_compat.is_in_worker() and (node := context.get_node_id()) in totals:
        held = context.get_assigned_resources()
        totals[node] = {name: total - held.get(name, 0) for name, total in totals[node].items()}
    return totals


def _on_own_ray(spec: ResourceSpec, *, share_cpus: bool = False) -> ResourceSpec:
    """Fit the workers into the local Ray. It cannot grow, so they may reserve too little."""
    workers = spec.workers
    if not workers.cpus:
        spec = _with_cpus(spec, max(1, connection.cores() // _with_spares(workers)))
    if share_cpus:
        return replace(spec, bundle={**spec.bundle, "CPU": _LEAST_CPUS})
    total = sum(resources.get("CPU", 0) for resources in nodes.totals().values())
    share = total / _with_spares(workers)
    fitting = math.floor(share) if share >= 1 else math.floor(1000 / math.ceil(1 / share)) / 1000
    bundle = {**spec.bundle, "CPU": min(spec.bundle["CPU"], fitting)}
    return replace(spec, bundle=bundle, warning=_overload(spec, connection.cores()))


def _overload(spec: ResourceSpec, cores: int) -> str | None:
    processes = _with_spares(spec.workers)
    if spec.workers.count * spec.threads <= MOST_THREADS_A_CORE * cores:
        return None
    return (
        f"No Ray cluster was given, so {count(processes, 'worker')} of "
        f"{count(spec.threads, 'thread')} will share this machine's {count(cores, 'core')}, and "
        f"take about {in_units(processes * PROCESS_BYTES)} before any data. "
        "Ask for fewer, or set RAY_ADDRESS to a cluster."
    )


def _within_trial(workers: Workers | None, current: trial.Trial) -> ResourceSpec:
    """A Tune trial asks for nothing beyond its own group, since other trials may hold the rest."""
    if spare := current.spare:
        workers = workers or Workers(len(spare), gpus=int(all("GPU" in each for each in spare)))
        return _within_group(_as_asked(replace(workers, placement=current.group)), spare)
    workers = replace(workers or Workers(1), placement=current.group)
    if workers.gpus:
        raise ConfigError("Reserve a trial's GPUs with regrow.tune.resources(workers).")
    # The trial's function has reserved everything but only waits, so the workers use its CPUs.
    threads = math.ceil(workers.cpus or max(1, current.own.get("CPU", 1) // workers.count))
    return ResourceSpec(workers, {"CPU": 0}, threads)


def _within_group(spec: ResourceSpec, specs: Sequence[Resources]) -> ResourceSpec:
    bundles = {str(index): bundle for index, bundle in enumerate(specs)}
    if not spec.workers.cpus:
        spec = _with_cpus(spec, max(1, _largest(spec, bundles, _with_spares(spec.workers))))
    room = nodes.room(bundles, spec.bundle, spec.strategy)
    needed = spec.workers.minimum or spec.workers.count
    if room < needed:
        raise ConfigError(
            f"The placement group has room for {room} workers with {spec} each, "
            f"and the run needs {needed}. Its bundles are {specs}."
        )
    return spec
