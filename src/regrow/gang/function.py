"""A user's function as a job for the gang. Each commit is a round."""

from __future__ import annotations

import pickle
import threading
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from ray import cloudpickle

from regrow.cluster.objects import Shared
from regrow.errors import ConfigError
from regrow.gang.context import Context, current
from regrow.gang.failure import user_code
from regrow.gang.link import Link
from regrow.gang.program import Site
from regrow.gang.threads import RankThread

CACHE_SECONDS = 10
"""How long a call waits for the last one to let go of the cache, before it takes an empty one."""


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


@dataclass
class FunctionShard:
    function: Function
    cache: dict[Any, Any] = field(default_factory=dict)
    holder: threading.Thread | None = None
    """The thread that was last given the cache."""

    def lend(self) -> None:
        """The cache stays where it is."""

    def catch_up(self, state: Commits, threads: int, loan: None = None) -> None:
        """The function does that itself, from `context().committed`."""

    def run(self, link: Link, state: Commits) -> Any:
        # An abandoned call runs on until its next collective call, and may still use the cache.
        free = not isinstance(self.holder, RankThread) or self.holder.comes_to_rest(CACHE_SECONDS)
        link.check()
        self.cache, self.holder = self.cache if free else {}, threading.current_thread()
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
        agreed = self._link.agree(share=True, parcel=cloudpickle.dumps(state))
        if agreed.stop:
            raise ConfigError("Another rank has returned, but all must commit equally often.")
        # Committing the same again is no progress, and must not restore the failure budget.
        if agreed.parcels != self._commits.states or agreed.has_mail:
            self._commits = Commits(self._commits.round + 1, agreed.parcels)
        commits = self._commits
        self._link.trust(commits.round, lambda since: commits)
