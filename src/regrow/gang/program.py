"""What the gang asks of a job that it runs on every rank."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol, Self

if TYPE_CHECKING:
    from regrow.gang.link import Link


class State(Protocol):
    """All that a rank needs in order to go on. The driver keeps it, and it never changes."""

    @property
    def round(self) -> int: ...

    def then(self, payload: Any) -> Self:
        """The state with the rounds that a rank captured. They may overlap those held."""


@dataclass(frozen=True)
class Site:
    """What a worker lends to a load."""

    threads: int
    beat: Callable[[], None]
    """Call it often. It shows that the load moves, and raises if the rank is no longer wanted."""


class Shard(Protocol):
    """One rank's share of a job. It stays on its worker from one generation to the next."""

    def lend(self) -> Any:
        """What spares another copy of the rank its catching up, or `None`. Called while it runs."""

    def catch_up(self, state: Any, threads: int, loan: Any = None) -> None:
        """Prepare to run from `state`; with a loan, only come near it. Outside the communicator."""

    def run(self, link: Link, state: Any) -> Any:
        """Run from `state` to the end, inside the communicator."""


class Program(Protocol):
    """Each worker has one copy, which loads all of its ranks."""

    def load(self, rank: int, site: Site) -> Shard: ...
