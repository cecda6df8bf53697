"""Parts that hold the kept rows of stored parts, with their new columns."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby

import numpy as np
import pyarrow as pa

from regrow.data.arrays import column_of
from regrow.data.selection.mask import Mask
from regrow.data.selection.selector import Selector
from regrow.data.sources.base import PART_ROWS, Part
from regrow.data.sources.batches import BareBlock, bare, evened
from regrow.data.sources.memory import table_parts


@dataclass(frozen=True)
class _Selected:
    """A block of the rows that masks keep of some parts of one file."""

    selector: Selector
    parts: Sequence[Part]
    masks: Sequence[Mask]

    @property
    def library_bytes(self) -> int:
        return 64 << 20 if self.selector.formulas.expressions else 0  # DuckDB

    def stored_columns(self, columns: Sequence[str]) -> Sequence[str]:
        return self.selector.stored(columns)

    def read(
        self, columns: Sequence[str], start: int, stop: int, size: int
    ) -> Iterator[pa.RecordBatch]:
        for batch in evened(self._kept(self.stored_columns(columns), start, stop, size), size):
            yield self.selector.extended(batch, columns)

    def _kept(
        self, columns: Sequence[str], start: int, stop: int, size: int
    ) -> Iterator[pa.RecordBatch]:
        for part, mask in zip(self.parts, self.masks, strict=True):
            if start < mask.kept and stop > 0:
                flags = mask.flags()
                at, last = map(int, np.flatnonzero(flags)[max(start, 0) : stop][[0, -1]])
                for batch in read_stored(part.cut(at, last + 1), columns, size):
                    yield filtered(batch, flags[at : at + len(batch)])
                    at += len(batch)
            start, stop = start - mask.kept, stop - mask.kept


def selected_parts(
    selector: Selector, parts: Sequence[Part], masks: Sequence[Mask | None]
) -> list[Part]:
    """Skipping cuts a file into more parts. They are joined again, so the bins do not show it."""
    selected: list[Part] = []
    kept: list[tuple[Part, Mask]] = []
    rows = 0
    for number, (part, mask) in enumerate(zip(parts, masks, strict=True), 1):
        rows += part.rows
        kept += [(part, mask)] if mask else []
        if rows >= PART_ROWS or number == len(parts) or parts[number].name != part.name:
            if kept:
                block = _Selected(selector, *zip(*kept, strict=True))
                count = sum(mask.kept for mask in block.masks)
                selected.append(Part(part.name, block, 0, count, masks=block.masks))
            kept, rows = [], 0
    return selected


def gathered(parts: Sequence[Part], columns: Sequence[str]) -> list[Part]:
    """The parts as tables in memory, so that a worker is sent its own kept rows and no others."""
    tables = []
    for name, run in groupby(parts, lambda part: part.name):
        own = list(run)
        table = pa.Table.from_batches(b for part in own for b in part.read(columns, PART_ROWS))
        masks = [mask for part in own for mask in part.masks]
        tables += [replace(part, masks=masks) for part in table_parts(name, table)]
    return tables


def read_stored(part: Part, columns: Sequence[str], size: int) -> Iterator[pa.RecordBatch]:
    """As `part.read`, but the block is left alone if it holds none of the columns."""
    part = part if part.in_block(columns) else replace(part, block=BareBlock())
    return part.read(columns, size)


def filtered(batch: pa.RecordBatch, flags: np.ndarray) -> pa.RecordBatch:
    if not (names := batch.schema.names):
        return bare(int(flags.sum()))
    batch = pa.record_batch([column_of(batch, name) for name in names], names)
    return batch if flags.all() else batch.filter(pa.array(flags))
