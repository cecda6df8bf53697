"""The driver's record of a job under way."""

from __future__ import annotations

import pickle
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Any, Generic, TypeVar

from regrow.cluster.objects import Shared
from regrow.errors import ConfigError
from regrow.gang.mail import Delta, Letters
from regrow.gang.program import Program, State

S = TypeVar("S", bound=State)
T = TypeVar("T")


def share_code(code: T, what: str) -> Shared[T]:
    try:
        return Shared(code)
    except (TypeError, pickle.PicklingError) as error:
        reason = error.__cause__ or error
        raise ConfigError(f"The workers need a copy of {what}, but {reason}.") from error


class Job:
    def __init__(self) -> None:
        self.number = 0
        self.done: Future[dict[int, Any]] = Future()


class Tasks(Job):
    def __init__(self, function: Callable[[Any], Any], items: Sequence[Any]) -> None:
        super().__init__()
        self.work = Shared((function, items))


class Ranks(Job, Generic[S]):
    """`on_keep` is called on the driver loop with the old and the new state. It must be quick."""

    def __init__(
        self,
        program: Program,
        state: S,
        count: int,
        on_keep: Callable[[S, S], None] = lambda old, new: None,
    ) -> None:
        super().__init__()
        self.program = Shared(program)
        self.state = state
        self.count = count
        self.on_letter: Callable[[int, bytes], None] = lambda rank, item: None
        self._on_keep = on_keep
        self._letters: list[tuple[int, bytes]] = []
        self._shared_state: Shared[State] | None = None

    def keep(self, delta: Delta) -> None:
        old, self.state = self.state, self.state.then(delta.payload)
        self._shared_state = None
        for round_, letters in delta.mail.items():
            if round_ > old.round:
                self.receive(letters)
        self._on_keep(old, self.state)

    def receive(self, letters: Letters) -> None:
        self._letters += letters
        for letter in letters:
            self.on_letter(*letter)

    def messages(self) -> list[list[Any]]:
        messages: list[list[Any]] = [[] for _ in range(self.count)]
        for rank, item in self._letters:
            messages[rank].append(pickle.loads(item))
        return messages

    def shared_state(self) -> Shared[State]:
        self._shared_state = self._shared_state or Shared[State](self.state)
        return self._shared_state
