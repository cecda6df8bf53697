"""A rank's hold on its generation: votes, trusted rounds and messages."""

from __future__ import annotations

import pickle
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ray import cloudpickle

from regrow.collective import communicator
from regrow.gang.mail import Delta, Letters, Outcome

CAPTURE_SHARE = 0.01
"""The share of a rank's time that may go into capturing rounds as they pass."""
CAPTURE_SECONDS = 5
"""The longest gap between captures, whatever they cost."""

Capture = Callable[[int], Any]
"""Gives the payload for the trusted rounds beyond a given one. Any thread may call it."""


class Interrupted(BaseException):
    """Unwinds a rank. User code that catches `Exception` does not stop it."""


class Paused(Interrupted):
    """All ranks leave together, so that some can move."""


@dataclass(frozen=True)
class Agreement:
    stop: bool
    parcels: tuple[Any, ...]
    """Each rank's parcel, if any rank asked to share them."""
    has_mail: bool = False


class Link:
    def __init__(
        self,
        rank: int,
        world_size: int,
        generation: int,
        *,
        threads: int,
        halted: threading.Event,
        scribe: bool,
        on_capture: Callable[[int, Delta], None],
        on_round: Callable[[int], None],
    ) -> None:
        self.rank = rank
        self.world_size = world_size
        self.generation = generation
        self.threads = threads
        self.round = 0
        """The rounds that this rank trusts."""
        self.wants_pause = False
        self._halted = halted
        self.scribe = scribe  # One rank on each worker keeps the record for all.
        self._on_capture = on_capture
        self._on_round = on_round
        self._outbox: list[bytes] = []
        self._letters: Letters = ()
        self._mail: dict[int, Letters] = {}
        self._pausing = False
        self._trusted: tuple[int, Capture] | None = None
        self._captured = 0
        self._capture_due = 0.0

    def begin(self, round_: int) -> None:
        self.round = self._captured = round_
        self._on_round(round_)

    def check(self) -> None:
        """Raise `Interrupted` if the generation is over."""
        if self._halted.is_set():
            raise Interrupted

    def send(self, item: Any) -> None:
        self._outbox.append(cloudpickle.dumps(item))

    def unsend(self) -> None:
        """Forget the messages since the last round: an earlier generation delivered them."""
        self._outbox = []

    def anyone(self, flag: bool) -> bool:
        """Whether any rank raised the flag."""
        return self._vote(flag)[0]

    def agree(self, *, stop: bool = False, share: bool = False, parcel: Any = None) -> Agreement:
        """Meet the other ranks. Once it returns, every earlier collective call is sound."""
        outbox, self._outbox = self._outbox, []
        stop, self._pausing, mail = self._vote(stop, self.wants_pause, share or bool(outbox))
        self._letters = ()
        if not mail:
            return Agreement(stop, ())
        # Messages pass through all ranks, so that any survivor has those of a dead one.
        parts = communicator.gather(pickle.dumps((outbox, share, parcel)))
        self._vote()
        outboxes, shares, parcels = zip(*map(pickle.loads, parts), strict=True)
        self._letters = [(rank, item) for rank, box in enumerate(outboxes) for item in box]
        return Agreement(stop, parcels if any(shares) else (), bool(self._letters))

    def trust(self, round_: int, capture: Capture, *, last: bool = False) -> None:
        """Count the round that was just agreed. Raises `Paused` if the ranks are to move."""
        if self.scribe:
            if self._letters:
                self._mail[round_] = self._letters
            self._trusted = round_, capture
            if last or time.monotonic() >= self._capture_due:
                self._capture()
        self.round = round_
        if self._pausing and not last:
            raise Paused
        self._on_round(round_)

    def finish(self, value: bytes) -> Outcome:
        self.agree(stop=True)
        self._capture()
        return Outcome(value, self._letters if self.rank == 0 else ())

    def hand_in(self, since: int) -> tuple[int, Delta] | None:
        """The trusted rounds beyond `since`, if this rank keeps the record and has any."""
        if self._trusted is None:
            return None
        round_, capture = self._trusted
        if round_ <= since:
            return None
        mail = {at: self._mail[at] for at in range(since + 1, round_ + 1) if at in self._mail}
        return round_, Delta(capture(since), mail)

    def close(self) -> None:
        """Let go of the generation's booster now, and not at some later garbage collection."""
        self._trusted = None

    def _capture(self) -> None:
        started = time.monotonic()
        if captured := self.hand_in(self._captured):
            self._captured = captured[0]
            self._on_capture(*captured)
        ended = time.monotonic()
        self._capture_due = ended + min((ended - started) / CAPTURE_SHARE, CAPTURE_SECONDS)

    def _vote(self, *flags: bool) -> list[bool]:
        self.check()  # A lone rank has no socket whose end would tell it.
        return communicator.vote(*flags)
