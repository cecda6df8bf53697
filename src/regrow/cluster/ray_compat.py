"""Every use of a part of Ray that is private, undocumented or experimental.

Ray has no version cap, so any of these may vanish. regrow then loses one feature, says so once and
goes on. Each has a contract test, and nothing here is imported before it is used.
"""

from __future__ import annotations

import functools
import logging
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any, ParamSpec, TypeVar

import ray

P = ParamSpec("P")
T = TypeVar("T")

HEAD = "node:__internal_head__"
"""The resource that marks the head node. Without it, regrow's small actors run anywhere."""

_CHANGED = ImportError, AttributeError, LookupError, TypeError, ValueError, NotImplementedError
"""What a call raises when Ray has changed, as opposed to when the cluster is unwell."""

_lost: set[str] = set()


def _optional(loss: str) -> Callable[[Callable[P, T]], Callable[P, T | None]]:
    """Make a function return `None` if Ray has changed under it."""

    def decorate(function: Callable[P, T]) -> Callable[P, T | None]:
        @functools.wraps(function)
        def guarded(*args: P.args, **kwargs: P.kwargs) -> T | None:
            try:
                return function(*args, **kwargs)
            except _CHANGED as error:
                if loss not in _lost:
                    _lost.add(loss)
                    logging.getLogger("regrow").warning(
                        f"Ray {ray.__version__} has changed a call that regrow uses ({error!r}), "
                        f"so {loss}. A newer regrow may know this Ray."
                    )
                return None

        return guarded

    return decorate


@_optional("preemption notices go unheard, and a preempted node counts as a death")
def draining_nodes() -> set[str]:
    from ray._private import state

    return set(state.state.get_draining_nodes())


@_optional("the idle room on each node is only estimated")
def idle_resources() -> dict[str, dict[str, float]]:
    from ray._private import state

    return {node: dict(free) for node, free in state.available_resources_per_node().items()}


@_optional("`regrow soak` cannot look for actors that were left behind")
def living_actors() -> list[str]:
    """Return the class of each living actor of this job."""
    # The documented state API needs the dashboard.
    from ray._private import state

    actors = state.actors(job_id=ray.JobID.from_hex(ray.get_runtime_context().get_job_id()))
    return [actor["ActorClassName"] for actor in actors.values() if actor["State"] != "DEAD"]


@_optional("large objects may be fetched more slowly")
def object_bytes(reference: Any) -> int:
    from ray.experimental import get_local_object_locations

    return int(get_local_object_locations([reference])[reference]["object_size"] or 0)


@_optional("a run in a task or an actor may leave placement groups behind if it is killed")
def is_in_worker() -> bool:
    # The documented `get_task_id` logs a warning on a driver in Ray 2.49.
    return bool(ray.get_runtime_context().worker.mode == ray.WORKER_MODE)


@_optional("Ray Client is not recognised")
def is_client() -> bool:
    from ray.util import client

    return bool(client.ray.is_connected())


@_optional("a Tune trial is not recognised, gets no reports and lends no resources")
def trial_holds_a_bundle() -> bool | None:
    """Whether this Tune trial's function has its group's first bundle. Outside a trial, `None`."""
    if "ray.tune" not in sys.modules:
        return None
    # The documented `tune.get_context` warns outside a trial, and cannot tell one from Ray Train.
    from ray.train._internal.session import get_session

    session = get_session()
    if session is None or session.world_rank is not None:
        return None
    return not session.trial_resources.head_bundle_is_empty


@_optional("Ray's own TuneReportCheckpointCallback reports nothing")
def tune_callback_options(callback: object) -> dict[str, Any] | None:
    """The arguments that Tune's callback for XGBoost was made with, if this is one."""
    module = sys.modules.get("ray.tune.integration.xgboost")
    if module is None or not isinstance(callback, module.TuneReportCheckpointCallback):
        return None
    names = "metrics", "filename", "frequency", "results_postprocessing_fn", "checkpoint_at_end"
    return {name: getattr(callback, f"_{name}") for name in names}


@_optional("Ray prints its own account of each worker's death")
def hide_raylet_lines(is_hidden: Callable[[str], bool]) -> None:
    # The documented switches silence every worker's output, or must be set before Ray is imported.
    from ray._private import worker

    original = worker.print_to_stdstream

    @_optional("Ray prints its own account of each worker's death")
    def hides(data: Any, *_: Any) -> bool:
        return data["pid"] == "raylet" and any(map(is_hidden, data["lines"]))

    def filtered(*args: Any, **kwargs: Any) -> None:
        if not hides(*args):
            original(*args, **kwargs)

    worker.print_to_stdstream = filtered


def forgo_native_signal_handler() -> None:
    """Keep `ray.init` from installing the handler that answers SIGTERM with a dump and an abort.

    Ray 2.49 has no such switch. The handler is then in place only until `connect` returns.
    """
    with suppress(ImportError):
        from ray._private import ray_constants

        ray_constants.RAY_DISABLE_FAILURE_SIGNAL_HANDLER = True


def is_drivers_handler(handler: object) -> bool:
    """Whether this is the SIGTERM handler that `ray.init` installs."""
    module = str(getattr(handler, "__module__", ""))
    return module.startswith("ray._") and not (ray.is_initialized() and is_in_worker())
