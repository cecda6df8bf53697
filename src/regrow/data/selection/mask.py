"""Which rows of a stored part are kept."""

from __future__ import annotations

import zlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Mask:
    """At most a bit for each stored row, so that the driver can hold those of any input."""

    first_row: int  # the part's place in its file
    rows: int
    kept: int
    bits: bytes

    @classmethod
    def of(cls, first_row: int, flags: np.ndarray) -> Mask:
        bits = zlib.compress(np.packbits(flags).tobytes(), 1)
        return cls(first_row, len(flags), int(flags.sum()), bits)

    def flags(self) -> np.ndarray:
        packed = np.frombuffer(zlib.decompress(self.bits), np.uint8)
        return np.unpackbits(packed, count=self.rows).view(bool)


def stored_row(masks: Sequence[Mask], row: int) -> int:
    """The place in its file of a row, given its place among those that the masks keep."""
    for mask in masks:
        if row < mask.kept:
            return mask.first_row + int(np.flatnonzero(mask.flags())[row])
        row -= mask.kept
    return row
