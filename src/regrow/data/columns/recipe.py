"""What training did to raw rows, which must be done again to the rows that a model predicts."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import pyarrow as pa

from regrow.data.opening import Opened
from regrow.data.runner import Runner
from regrow.data.selection.formulas import mentioned
from regrow.data.selection.input_types import TrainedTypes, type_name
from regrow.data.sources.base import ColumnRequest
from regrow.data.sources.memory import MATRIX
from regrow.data.spec import Data, missing_number

_TELLS_NUMBERS_APART = re.compile(
    r"//|\|\||\b(divide|hash|concat|concat_ws|format|printf|varchar|text|string|char|to_json)\b",
    re.IGNORECASE,
)
"""SQL whose result differs for 1750 and 1750.0: integer division, and what makes text of them."""


@dataclass(frozen=True)
class Recipe:
    """The arguments of a training `Data` that shape its features' values."""

    derive: Mapping[str, str] = field(default_factory=dict)
    missing: float | str | None = None
    categorical: Sequence[str] = ()
    """Those that `derive` reads. In CSV this decides whether it sees text or numbers."""
    types: Mapping[str, str] = field(default_factory=dict)
    """The `type_name` of each stored column that `derive` reads."""

    @classmethod
    def of(
        cls, data: Data, features: Sequence[str] | None, types: Mapping[str, pa.DataType]
    ) -> Recipe:
        """`types` are of stored columns. An expression for only a label or a filter is left out."""
        derive = needed(data.derive or {}, features or ())
        missing = data.missing
        if not isinstance(missing, str):
            missing = None if math.isnan(number := missing_number(data)) else number
        read = inputs_of(derive)
        categorical = tuple(name for name in data.categorical if name.lower() in read)
        telling = [name for name, text in derive.items() if _TELLS_NUMBERS_APART.search(text)]
        exact = inputs_of(needed(derive, telling))
        names = {
            column: name
            for column, kind in sorted(types.items())
            if column.lower() in read
            and (name := type_name(kind, tells_numbers_apart=column.lower() in exact))
        }
        return cls(derive, missing, categorical, names)

    def departures(self, start: Recipe) -> Iterator[str]:
        """Warn where a starting model's trees will get other values than they grew on."""
        follows = "The new model follows the data. If that is wrong, give Data the same"
        if start.missing not in (None, self.missing):
            yield (
                f"The starting model was trained with missing={start.missing!r}, and this data is "
                f"not. {follows} missing."
            )
        for name, text in start.derive.items():
            if self.derive.get(name, text) != text:
                yield (
                    f"The starting model derives {name!r} as {text!r}, and this data as "
                    f"{self.derive[name]!r}. {follows} derive."
                )

    def before_opening(self, data: Data) -> Data:
        """Return the data with the settings that its reader needs, where it names none."""
        if data.missing is None and self.missing is not None:
            data = replace(data, missing=self.missing)
        items = data.source if isinstance(data.source, list | tuple) else [data.source]
        is_files = all(isinstance(item, str | os.PathLike) for item in items)
        if self.categorical and is_files and not data.categorical:
            data = replace(data, categorical=self.categorical)
        return data

    def after_opening(self, opened: Opened, features: Sequence[str], runner: Runner) -> Opened:
        """Return the input with the derived features that it neither stores nor derives itself."""
        own = opened.data.derive or {}
        opened = self.typed(opened)
        if not needed(self.derive, features, given=own):
            return opened
        stored = opened.source.names()
        if not stored:  # JSON Lines tell their columns only after a pass.
            found = opened.source.scan(runner, ColumnRequest(only=frozenset(self.derive)))
            stored = [name for schema in found.schemas.values() for name in schema.names]
        if MATRIX in stored:
            return opened
        lacking = needed(self.derive, features, given={*own, *stored})
        return self.typed(replace(opened, data=replace(opened.data, derive={**own, **lacking})))

    def typed(self, opened: Opened) -> Opened:
        return replace(opened, trained_types=self.types_for(opened.data.derive or {}))

    def types_for(self, derive: Mapping[str, str]) -> TrainedTypes:
        """Another expression may be meant for other types, and so takes the columns as they are."""
        same = {n: inputs_of({n: text}) for n, text in derive.items() if self.derive.get(n) == text}
        return {
            name: {column: kind for column, kind in self.types.items() if column.lower() in read}
            for name, read in same.items()
        }


def needed(
    derive: Mapping[str, str], columns: Iterable[str], given: Collection[str] = ()
) -> dict[str, str]:
    """The expressions that it takes to make these columns, in their order."""
    wanted, read = set(columns), set[str]()
    found: dict[str, str] = {}
    for name, text in reversed(list(derive.items())):
        if name not in given and (name in wanted or name.lower() in read):
            found = {name: text} | found
            read |= inputs_of({name: text})
    return found


def inputs_of(derive: Mapping[str, str]) -> frozenset[str]:
    """The words in the expressions that may name a column, in lower case."""
    return frozenset(word.lower() for word in mentioned(Data(None, derive=derive)))
