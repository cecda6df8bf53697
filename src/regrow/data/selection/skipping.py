"""Judges a filter on partition values and statistics: may any row of a file or row group pass?

Each part of the filter gets two answers for each piece: whether it may be true of a row, and
whether it may be false. Null is neither. Whatever is in doubt may be both.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import reduce

import numpy as np
import pyarrow as pa

from regrow.data.arrays import is_number, is_text, plain_type
from regrow.data.columns.schema import widen
from regrow.data.selection.sql import Expression, Node, children, nodes, parse, text_of, words
from regrow.data.sources.skipping import Bounds, Known
from regrow.data.spec import Data, derive_argument, needs_places
from regrow.errors import RegrowError

Outcomes = tuple[np.ndarray, np.ndarray]

_EQUAL, _UNEQUAL = "low <= {0} AND high >= {0}", "low < {0} OR high > {0}"
# When a column between `low` and `high` may compare so with a constant, and when it may not.
_COMPARISONS = {
    "COMPARE_LESSTHAN": ("low < {0}", "high >= {0}"),
    "COMPARE_LESSTHANOREQUALTO": ("low <= {0}", "high > {0}"),
    "COMPARE_GREATERTHAN": ("high > {0}", "low <= {0}"),
    "COMPARE_GREATERTHANOREQUALTO": ("high >= {0}", "low < {0}"),
    "COMPARE_EQUAL": (_EQUAL, _UNEQUAL),
    "COMPARE_NOTEQUAL": (_UNEQUAL, _EQUAL),
    "COMPARE_BETWEEN": ("high >= {0} AND low <= {1}", "low < {0} OR high > {1}"),
}
_MOST_CONSTANTS = 100  # of an IN list; each takes some milliseconds


class Skipper:
    """The `Filter` of a `Data` that has a `where`."""

    def __init__(self, data: Data) -> None:
        assert data.where is not None
        self.must_count = needs_places(data)
        self._tree = parse("where", data.where)
        self._derived: dict[str, tuple[str, list[str]]] = {}
        self.columns = set(words(self._tree))
        for name, text in reversed(dict(data.derive or {}).items()):
            if name in self.columns:
                self._derived[name] = text, words(parse(derive_argument(name), text))
                self.columns.update(self._derived[name][1])

    def may_match(self, pieces: Sequence[Known], /) -> list[bool]:
        known = _Pieces(pieces)
        for name, (text, columns) in reversed(self._derived.items()):
            known.derive(name, text, columns)
        known.settle_text(list(_leaves(self._tree)))
        return list(map(bool, known.outcomes(self._tree)[0]))


class _Pieces:
    """What is known of some files or row groups. Only a name in its exact case is looked up."""

    def __init__(self, pieces: Sequence[Known]) -> None:
        self._pieces = [dict(piece) for piece in pieces]
        self._times: set[str] = set()
        self._types: dict[str, pa.DataType] = {}
        for name in {name for piece in pieces for name in piece}:
            ends = (end for each in self._bounds(name) for end in (each.low, each.high))
            if kinds := {end.type for end in ends if end is not None}:
                with suppress(pa.ArrowException):
                    self._types[name] = reduce(widen, map(plain_type, kinds))

    def derive(self, name: str, text: str, columns: Sequence[str]) -> None:
        """A column that is made of partition values is as good as one of them."""
        if expression := self._bind(text, columns):
            with suppress(RegrowError, pa.ArrowException):
                for number, value in zip(*self._exactly(expression), strict=True):
                    self._pieces[number][name] = value
                    self._types[name] = plain_type(value.type)

    def settle_text(self, leaves: Sequence[Node]) -> None:
        """Text that any part of the filter reads as a timestamp is one in all its parts."""
        doubtful: set[str] = set()
        for leaf in leaves:
            if expression := self._bind(text_of(leaf), words(leaf)):
                self._times.update(expression.times)
            else:
                doubtful.update(word.lower() for word in words(leaf))
        for name, kind in list(self._types.items()):
            if kind == pa.string() and name.lower() in doubtful:
                del self._types[name]

    def outcomes(self, node: Node) -> Outcomes:
        if node["type"] == "OPERATOR_NOT":
            return self.outcomes(children(node)[0])[::-1]
        if node["class"] == "CONJUNCTION":
            true, false = zip(*map(self.outcomes, children(node)), strict=True)
            if node["type"] == "CONJUNCTION_AND":
                return np.all(true, axis=0), np.any(false, axis=0)
            return np.any(true, axis=0), np.all(false, axis=0)
        possible = np.ones((2, len(self._pieces)), bool)
        for judge in self._by_values, self._by_nulls, self._by_bounds:
            # An expression that fails here fails on the rows too, and is reported there.
            with suppress(RegrowError, pa.ArrowException):
                possible &= judge(node) or True
        return possible[0], possible[1]

    def _by_values(self, leaf: Node) -> Outcomes | None:
        if not (expression := self._bind(text_of(leaf), words(leaf))):
            return None
        times = tuple(self._times.intersection(expression.types))
        numbers, values = self._exactly(replace(expression, times=times))
        true, false = np.ones((2, len(self._pieces)), bool)
        true[numbers], false[numbers] = _flags(values, False), ~_flags(values, True)
        return true, false

    def _by_nulls(self, leaf: Node) -> Outcomes | None:
        if leaf["type"] not in ("OPERATOR_IS_NULL", "OPERATOR_IS_NOT_NULL"):
            return None
        if (name := _column(children(leaf)[0])) is None:
            return None
        bounds = self._bounds(name)
        # NaN is null to a filter, and statistics do not count it.
        nulls = [b.nulls or b.low is None or pa.types.is_floating(b.low.type) for b in bounds]
        outcomes = np.array(nulls, bool), np.array([b.values for b in bounds], bool)
        return outcomes if leaf["type"] == "OPERATOR_IS_NULL" else outcomes[::-1]

    def _by_bounds(self, leaf: Node) -> Outcomes | None:
        if not (comparison := _comparison(leaf)):
            return None
        name, others, tests = comparison
        bounds = self._bounds(name)
        values = np.array([each.values for each in bounds], bool)
        kind, constants = self._types.get(name), [self._bind(text_of(n), ()) for n in others]
        kinds = {constant and constant.type for constant in constants}
        if kind is None or name in self._times or not _keeps_order(kind, kinds):
            return values, values
        ends = {
            "low": _array([each.low for each in bounds], kind),
            "high": _array([each.high for each in bounds], kind),
        }
        texts = [f"({constant.text})" for constant in constants if constant]
        true, false = (
            Expression("where", test.format(*texts), dict.fromkeys(ends, kind)).evaluate(
                ends, len(bounds)
            )
            for test in tests
        )
        return values & _flags(true, True), values & _flags(false, True)

    def _bind(self, text: str | None, columns: Sequence[str]) -> Expression | None:
        if text is not None and all(name in self._types for name in columns):
            with suppress(RegrowError):
                return Expression.bind("where", text, {name: self._types[name] for name in columns})
        return None

    def _exactly(self, expression: Expression) -> tuple[list[int], pa.Array]:
        """The pieces in which each of the expression's columns has one value, and its values."""
        numbers = [
            number
            for number, piece in enumerate(self._pieces)
            if all(isinstance(piece.get(name), pa.Scalar) for name in expression.types)
        ]
        columns = {
            name: _array([self._pieces[number][name] for number in numbers], kind)
            for name, kind in expression.types.items()
        }
        return numbers, expression.evaluate(columns, len(numbers))

    def _bounds(self, name: str) -> list[Bounds]:
        known = (piece.get(name, Bounds()) for piece in self._pieces)
        return [each if isinstance(each, Bounds) else Bounds(each, each) for each in known]


def _leaves(node: Node) -> Iterator[Node]:
    if node["type"] == "OPERATOR_NOT" or node["class"] == "CONJUNCTION":
        for child in children(node):
            yield from _leaves(child)
    else:
        yield node


def _column(node: Node) -> str | None:
    names = node.get("column_names", ())
    return str(names[0]) if len(names) == 1 else None


def _comparison(leaf: Node) -> tuple[str, list[Node], Sequence[str]] | None:
    """A column, the constants that it is compared with, and the tests of its bounds."""
    operands, kind = children(leaf), leaf["type"]
    if kind in ("COMPARE_IN", "COMPARE_NOT_IN") and len(operands) <= _MOST_CONSTANTS + 1:
        among = " OR ".join(_EQUAL.format(f"{{{n}}}") for n in range(len(operands) - 1))
        tests = (among, "true") if kind == "COMPARE_IN" else ("true", among)
    elif kind not in _COMPARISONS:
        return None
    elif len(operands) == 2 and _column(operands[1]):
        mirrored = (
            kind.replace("LESS", "GREATER") if "LESS" in kind else kind.replace("GREATER", "LESS")
        )
        operands, tests = operands[::-1], _COMPARISONS[mirrored]
    else:
        tests = _COMPARISONS[kind]
    name, others = _column(operands[0]), operands[1:]
    collated = any(node["class"] == "COLLATE" for node in nodes(leaf))
    return None if name is None or collated or any(map(words, others)) else (name, others, tests)


def _keeps_order(column: pa.DataType, constants: set[pa.DataType | None]) -> bool:
    """Whether SQL converts the column so that it keeps its order, and for all constants alike."""
    if None in constants:
        return False
    if len(constants) > 1:
        exact = all(pa.types.is_integer(kind) or pa.types.is_decimal(kind) for kind in constants)
        return exact and is_number(column)
    [constant] = constants
    families: list[Callable[[pa.DataType], bool]] = [is_number, _is_time, is_text]
    # Text in quotes takes the column's type.
    return any(like(column) and (like(constant) or is_text(constant)) for like in families)


def _is_time(kind: pa.DataType) -> bool:
    return bool(pa.types.is_date(kind) or pa.types.is_timestamp(kind))


def _array(scalars: Sequence[pa.Scalar | None], kind: pa.DataType) -> pa.Array:
    return pa.array([s if s is None or s.type == kind else s.cast(kind) for s in scalars], kind)


def _flags(values: pa.Array, null: bool) -> np.ndarray:
    return np.asarray(values.cast(pa.bool_()).fill_null(null).to_numpy(zero_copy_only=False))
