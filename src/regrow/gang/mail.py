"""What ranks hand to the driver."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

Letters = Sequence[tuple[int, bytes]]
"""Pickled messages, each with the rank that sent it."""


@dataclass(frozen=True)
class Delta:
    """Trusted rounds: the program's account of them, and the messages of each."""

    payload: Any
    mail: Mapping[int, Letters]


@dataclass(frozen=True)
class Outcome:
    """A rank's pickled result, and all ranks' messages since the last round."""

    value: bytes
    letters: Letters
