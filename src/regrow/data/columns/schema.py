"""The columns of an input, over all of its files."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from difflib import get_close_matches
from functools import reduce

import pyarrow as pa

from regrow.data.arrays import is_list, is_number, is_text, plain_type
from regrow.data.columns.spark import is_spark_vector
from regrow.data.sources.memory import MATRIX
from regrow.errors import DataError


class Columns:
    """Files need agree only on the columns that are looked up."""

    def __init__(self, schemas: Mapping[str, pa.Schema]) -> None:
        self._schemas: dict[str, pa.Schema] = {}
        for place, schema in schemas.items():
            if not any(map(schema.equals, self._schemas.values())):
                self._schemas[place] = schema
        if not self._schemas:
            raise DataError("The data is empty: it has no rows and no columns.")
        self.names = dict.fromkeys(name for s in self._schemas.values() for name in s.names)

    def require(self, name: str, purpose: str) -> None:
        require_column(name, self.names, purpose, next(iter(self._schemas)))

    def fields(self, name: str) -> dict[str, pa.Field]:
        """The column as each kind of file has it."""
        fields = {}
        for place, schema in self._schemas.items():
            found = schema.get_all_field_indices(name)
            if not found:
                raise DataError(
                    f"Column {name!r} is missing from {place}, though other files have it. "
                    f"Add it there, or pass ignore=[{name!r}]."
                )
            if len(found) > 1:
                raise DataError(f"There are two columns called {name!r} in {place}. Rename one.")
            fields[place] = schema.field(found[0])
        return fields

    def is_declared_categorical(self, name: str) -> bool:
        return any(pa.types.is_dictionary(field.type) for field in self.fields(name).values())

    def type(self, name: str) -> pa.DataType:
        """A type that holds the column's values from every file."""
        places = {plain_type(field.type): place for place, field in self.fields(name).items()}
        try:
            return reduce(widen, places)
        except (pa.ArrowInvalid, pa.ArrowTypeError):
            listed = ", ".join(f"{kind} in {place}" for kind, place in places.items())
            raise DataError(f"Column {name!r} is {listed}. Give it one type.") from None


def require_column(
    name: str, names: Collection[str], purpose: str, place: str = "the data"
) -> None:
    if name in names:
        return
    by_case = {known.lower(): known for known in names}
    if near := get_close_matches(name.lower(), by_case, n=1):
        hint = f"Did you mean {by_case[near[0]]!r}?"
    elif MATRIX in names:
        hint = "A matrix has no column names: give roles as arrays, or use a table."
    else:
        listed = ", ".join(repr(known[:40]) for known in list(by_case.values())[:12])
        hint = f"It has {listed}{' and more' if len(by_case) > 12 else ''}."
    raise DataError(f"There is no column {name!r} ({purpose}) in {place}. {hint}")


def widen(one: pa.DataType, other: pa.DataType) -> pa.DataType:
    try:
        schemas = [pa.schema({"": one}), pa.schema({"": other})]
        return pa.unify_schemas(schemas, promote_options="permissive").field(0).type
    except (pa.ArrowInvalid, pa.ArrowTypeError):
        if is_number(one) and is_number(other):
            return pa.float64()
        # pandas saves an empty text column as floats. A number in it is refused when it is read.
        if {one, other} in ({pa.string(), pa.float64()}, {pa.string(), pa.float32()}):
            return pa.string()
        raise


def is_vector(kind: pa.DataType) -> bool:
    return is_spark_vector(kind) or (is_list(kind) and is_number(kind.value_type))


def is_scalar(kind: pa.DataType) -> bool:
    return is_number(kind) or is_text(kind)
