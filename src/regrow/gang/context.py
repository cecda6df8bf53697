"""Tells the user's code where it is running."""

from __future__ import annotations

from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

from regrow.errors import RegrowError
from regrow.progress import note_progress, on_progress

if TYPE_CHECKING:
    from regrow.gang.link import Link

__all__ = ["Context", "context", "current", "note_progress", "on_progress"]


class Context:
    """One rank's place in a run."""

    def __init__(self, link: Link) -> None:
        self._link = link

    @property
    def rank(self) -> int:
        return self._link.rank

    @property
    def world_size(self) -> int:
        """The number of ranks. It never changes during a run."""
        return self._link.world_size

    @property
    def generation(self) -> int:
        """A number that grows with each fault or move."""
        return self._link.generation

    def send(self, item: Any) -> None:
        """Add `item` to this rank's messages. It counts when the round or commit does."""
        self._link.send(item)

    def commit(self, state: Any) -> None:
        """Save this rank's progress. Every rank must call it, and it counts once all have."""
        raise _only_in_gangs("commit")

    @property
    def committed(self) -> Any:
        """This rank's state in the last commit that counted, or `None`."""
        raise _only_in_gangs("committed")

    @property
    def cache(self) -> dict[Any, Any]:
        """Stays with the rank through faults, unless its own worker is lost or it moves."""
        raise _only_in_gangs("cache")


def _only_in_gangs(name: str) -> RegrowError:
    return RegrowError(
        f"context().{name} is for gang functions. A callback saves its state by offering "
        "state_dict() and load_state_dict()."
    )


current: ContextVar[Context] = ContextVar("regrow_context")


def context() -> Context:
    """The calling rank's context, inside a callback, objective, metric or gang function."""
    try:
        return current.get()
    except LookupError:
        raise RegrowError(
            "regrow.context() works only on a rank: in a callback, objective, metric "
            "or gang function, and on the thread that called it."
        ) from None
