"""Ray Datasets and lists of object references. The rows stay in the object store."""

from __future__ import annotations

import threading
import time
import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa
import ray

from regrow.cluster.objects import fetch
from regrow.data.runner import Runner, SamplingRunner, spaced
from regrow.data.sources.base import ColumnRequest, Part, SourceContents, TableBlock
from regrow.data.sources.memory import index_columns, to_table
from regrow.errors import DataError
from regrow.progress import note_progress

_FIRST_TRY_SECONDS = 4
_FETCH_SECONDS = 120
_POLL_SECONDS = 1
_REMEDY = "Write the data to Parquet and train on the files, which can always be read again."
_ordering = threading.Lock()  # Datasets that derive from one another share their context.


@dataclass(frozen=True)
class ObjectSource:
    """Tables or matrices in Ray's object store."""

    references: Sequence[Any]
    owner: object = None  # Ray Data frees a dataset's blocks with the dataset
    in_driver = False

    def names(self) -> None:
        return None

    def scan(self, runner: Runner, needs: ColumnRequest) -> SourceContents:
        blocks = [
            _Object(f"block {number} of the data", reference, needs)
            for number, reference in enumerate(self.references)
        ]
        if isinstance(runner, SamplingRunner) and len(blocks) > runner.places:
            blocks = [blocks[number] for number, _ in spaced([1] * len(blocks), runner.places)]
        described = runner.map(_Object.describe, blocks)
        if isinstance(runner, SamplingRunner) and len(blocks) < len(self.references):
            seen = sum(rows for _, rows, _ in described)
            runner.estimate.rows = seen * len(self.references) // len(blocks)
        schemas, parts = {}, []
        for block, (schema, rows, checksum) in zip(blocks, described, strict=True):
            if rows or schema.names:  # Ray Data's empty blocks have no columns
                schemas[block.name] = schema
                parts.append(Part(block.name, replace(block, checksum=checksum), 0, rows))
        hidden = frozenset[str]().union(*(index_columns(s.metadata) for s in schemas.values()))
        return SourceContents(schemas, parts, hidden)


def materialize(dataset: Any) -> Any:
    """Run a Ray Dataset, and keep its blocks in its own order, not in the order that they finish.

    The option is set only meanwhile, since Ray has no public way to copy a Dataset's context.
    """
    with _ordering:
        options = dataset.context.execution_options
        given, options.preserve_order = options.preserve_order, True
        try:
            return dataset.materialize()
        finally:
            options.preserve_order = given


def pin_dataset(dataset: Any) -> ObjectSource:
    """Run the dataset now: it needs CPUs, and a second run may give other rows or another order."""
    pinned = materialize(dataset)
    bundles = pinned.iter_internal_ref_bundles()
    return ObjectSource([ref for bundle in bundles for ref in bundle.block_refs], pinned)


def pin_references(references: Sequence[Any], wait_seconds: float) -> ObjectSource:
    """Wait for the tasks behind the references, which need CPUs, for as long as some finish."""
    pending, since = list(dict.fromkeys(references)), time.monotonic()
    poll = min(_POLL_SECONDS, wait_seconds)
    while pending:
        ready, pending = ray.wait(
            pending, num_returns=len(pending), timeout=poll, fetch_local=False
        )
        if ready:
            since = time.monotonic()
        elif time.monotonic() - since >= wait_seconds:
            raise DataError(
                f"Waited {wait_seconds:g} s for {len(pending):,} of the data's "
                f"{len(set(references)):,} object references, and none became ready. The first is "
                f"block {references.index(pending[0])}. See that its task has the resources to "
                "run, or raise Recovery.wait_seconds."
            )
    return ObjectSource(list(references))


@dataclass(frozen=True)
class _Object:
    """A block of rows in Ray's object store."""

    name: str
    reference: Any
    needs: ColumnRequest
    checksum: int | None = None

    def describe(self) -> tuple[pa.Schema, int, int]:
        table = self._fetch()
        return table.schema, len(table), _checksum(table)

    def read(
        self, columns: Sequence[str], start: int, stop: int, size: int
    ) -> Iterator[pa.RecordBatch]:
        table = self._fetch()
        # Ray makes a lost object again by running its task again, which may give other rows.
        if _checksum(table) != self.checksum:
            raise DataError(
                f"The pinned rows of {self.name} were lost, and Ray rebuilt them differently. "
                + _REMEDY
            )
        return TableBlock(table).read(columns, start, stop, size)

    def _fetch(self) -> pa.Table:
        try:
            with suppress(ray.exceptions.GetTimeoutError):
                return to_table(fetch(self.reference, _FIRST_TRY_SECONDS), self.needs)
            return to_table(fetch(self.reference, _FETCH_SECONDS), self.needs)
        except ray.exceptions.RayTaskError as error:
            raise DataError(f"The task that makes {self.name} failed: {error}") from None
        except ray.exceptions.RayError as error:
            raise DataError(
                f"The pinned rows of {self.name} were lost from Ray's object store "
                f"({type(error).__name__}). {_REMEDY}"
            ) from None


def _checksum(table: pa.Table) -> int:
    value = len(table)
    for column in table.columns:
        note_progress()
        for chunk in column.chunks:
            words = chunk.dictionary.buffers() if pa.types.is_dictionary(chunk.type) else []
            for buffer in filter(None, chunk.buffers() + words):
                value = zlib.crc32(buffer, value)
    return value
