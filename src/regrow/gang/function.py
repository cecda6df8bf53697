"""A user's function as a job for the gang. Each commit is a round."""

from __future__ import annotations

import pickle
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from ray import cloudpickle

from regrow.cluster.objects import Shared
from regrow.gang.context import Context, current
from regrow.gang.failure import user_code
from regrow.gang.link import Link
from regrow.gang.program import Site


@dataclass(frozen=True)
class Commits:
    round: int = 0
    states: tuple[bytes, ...] = ()
    """What each rank committed last."""

    def then(self, payload: Commits) -> Commits:
        return payload


@dataclass(frozen=True)
class Function:
    call: Shared[partial[Any]]
    name: str

    def load(self, rank: int, site: Site) -> FunctionShard:
        return FunctionShard(self)


@dataclass(frozen=True)
class FunctionShard:
    function: Function
    cache: dict[Any, Any] = field(default_factory=dict)

    def catch_up(self, state: Commits, threads: int) -> None:
        """The function does that itself, from `context().committed`."""

    def run(self, link: Link, state: Commits) -> Any:
        current.set(FunctionContext(link, state, self.cache))
        with user_code(self.function.name):
            return self.function.call.get()()


class FunctionContext(Context):
    def __init__(self, link: Link, commits: Commits, cache: dict[Any, Any]) -> None:
        super().__init__(link)
        self._commits = commits
        self._cache = cache

    @property
    def cache(self) -> dict[Any, Any]:
        return self._cache

    @property
    def committed(self) -> Any:
        states = self._commits.states
        return pickle.loads(states[self.rank]) if states else None

    def commit(self, state: Any) -> None:
        states = self._link.agree(share=True, parcel=cloudpickle.dumps(state)).parcels
        self._commits = commits = Commits(self._commits.round + 1, states)
        self._link.trust(commits.round, lambda since: commits)
