"""Batches that have lost rows, or have no columns."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

import pyarrow as pa


def bare(rows: int) -> pa.RecordBatch:
    """A batch with no columns."""
    return pa.record_batch({"": pa.nulls(rows)}).select([])


class BareBlock:
    """A block with no columns, which needs no file."""

    def read(
        self, columns: Sequence[str], start: int, stop: int, size: int
    ) -> Iterator[pa.RecordBatch]:
        for at in range(start, stop, size):
            yield bare(min(size, stop - at))


def evened(batches: Iterable[pa.RecordBatch], size: int) -> Iterator[pa.RecordBatch]:
    """The same rows in batches of exactly `size`, but for the last. None comes in larger."""
    pending: list[pa.RecordBatch] = []
    room = size
    for batch in filter(len, batches):
        pending.append(batch[:room])
        if len(batch) >= room:
            yield _joined(pending)
            pending, room = [batch[room:]] if len(batch) > room else [], room + size
        room -= len(batch)
    if pending:
        yield _joined(pending)


def _joined(batches: Sequence[pa.RecordBatch]) -> pa.RecordBatch:
    if not batches[0].num_columns:
        return bare(sum(map(len, batches)))
    [batch] = pa.Table.from_batches(batches).combine_chunks().to_batches()
    return batch
