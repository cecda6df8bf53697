"""Finds a table's columns in a file that was written before they were renamed or widened."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.compute as pc

from regrow.data.arrays import is_list, plain_type

FIELD_ID = b"PARQUET:field_id"


@dataclass(frozen=True)
class StoredColumn:
    """A table's column as one file stores it."""

    name: str
    type: pa.DataType  # the table's
    renamed: pa.DataType | None  # if nested: the file's type, with the table's names for members

    def conform(self, values: pa.Array) -> pa.Array:
        if self.renamed is not None:
            values = values.view(self.renamed)
        if values.type == self.type:
            return values
        return pc.cast(values, options=pc.CastOptions(self.type, allow_time_truncate=True))


@dataclass(frozen=True)
class TableSchema:
    """A snapshot's columns, and what tells each of them in a file."""

    fields: pa.Schema  # as the library gives it, with its notes on each field
    field_id: Callable[[pa.Field], bytes | None]
    stored_names: Callable[[pa.Field], Sequence[str]]  # these count where there is no id
    ignore_case: bool = False
    defaults: Mapping[str, pa.Scalar] = field(default_factory=dict)  # for files that lack a column

    def plain(self) -> pa.Schema:
        return pa.schema([(each.name, table_type(each.type)) for each in self.fields])

    def find_in(self, stored: pa.Schema) -> dict[str, StoredColumn]:
        """Return the columns that a file has, by their names in the table."""
        return {
            wanted.name: StoredColumn(
                found.name,
                table_type(wanted.type),
                self._renamed(found.type, wanted.type) if found.type.num_fields else None,
            )
            for wanted, found in self._pairs(self.fields, stored)
        }

    def _pairs(
        self, wanted: Iterable[pa.Field], stored: Iterable[pa.Field]
    ) -> Iterable[tuple[pa.Field, pa.Field]]:
        fold = str.lower if self.ignore_case else str
        by_name = {fold(each.name): each for each in stored}
        by_id = {id_: each for each in stored if (id_ := note(each, FIELD_ID))}
        for each in wanted:
            if by_id and (id_ := self.field_id(each)):
                candidates = [by_id.get(id_)]
            else:
                candidates = [by_name.get(fold(name)) for name in self.stored_names(each)]
            if (found := next((one for one in candidates if one is not None), None)) is not None:
                yield each, found

    def _renamed(self, stored: pa.DataType, wanted: pa.DataType) -> pa.DataType:
        """Arrow casts structs by the names of their members, so a dropped one must lose its own."""
        if pa.types.is_struct(stored) and pa.types.is_struct(wanted):
            kept = {
                found.name: pa.field(each.name, self._renamed(found.type, each.type))
                for each, found in self._pairs(wanted, stored)
            }
            return pa.struct([kept.get(s.name, s.with_name(f"<dropped {s.name}>")) for s in stored])
        if pa.types.is_map(stored) and pa.types.is_map(wanted):
            keys = self._renamed(stored.key_type, wanted.key_type)
            return pa.map_(keys, self._renamed(stored.item_type, wanted.item_type))
        if is_list(stored) and is_list(wanted):
            values = self._renamed(stored.value_type, wanted.value_type)
            if pa.types.is_large_list(stored):
                return pa.large_list(values)
            return pa.list_(values, getattr(stored, "list_size", -1))
        return stored


def note(field: pa.Field, key: bytes) -> bytes | None:
    value: bytes | None = (field.metadata or {}).get(key)
    return value


def table_type(kind: pa.DataType) -> pa.DataType:
    """Return the type without a library's notes, its choice of offsets, or a ban on nulls."""
    if pa.types.is_struct(kind):
        return pa.struct([(each.name, table_type(each.type)) for each in kind])
    if pa.types.is_map(kind):
        return pa.map_(table_type(kind.key_type), table_type(kind.item_type))
    if is_list(kind):
        return pa.list_(table_type(kind.value_type))
    return pa.binary() if kind == pa.large_binary() else plain_type(kind)
