"""SQL expressions over the columns of a row: their checks, and DuckDB, which evaluates them."""

from __future__ import annotations

import json
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from itertools import combinations
from typing import Any

import duckdb
import pyarrow as pa

from regrow.data.columns.remedies import quoted
from regrow.data.columns.schema import require_column
from regrow.data.selection.input_types import TIMESTAMP, for_sql, time_cast
from regrow.errors import ConfigError, DataError

Node = dict[str, Any]
"""A node of an expression's tree, as DuckDB serialises it."""

_SETTINGS: dict[str, Any] = {
    "enable_external_access": False,
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,
    "temp_directory": "",
    "threads": 1,
}
_NOT_ROW_WISE = {
    "WINDOW": "a window function",
    "SUBQUERY": "a subquery",
    "STAR": "a * or COLUMNS",
    "POSITIONAL_REFERENCE": "a column's position",
}
# Words that read the clock or the engine. Some versions of DuckDB list these as consistent.
_UNREPEATABLE = re.compile(r"current_\w+|localtime(stamp)?|version|getvariable|pg_\w+")
_DAY_AND_TIME = re.compile(r'"(\d{4}-\d\d-\d\d[T ]\d\d:\d\d[\d:.]*(?:Z|([+-][\d:]+))?)"')
_MOST_TIMES = 3


@dataclass(frozen=True)
class Expression:
    """An expression that is bound to the types of its columns."""

    what: str  # for errors: the argument, as the user wrote it
    text: str
    types: Mapping[str, pa.DataType]  # of the columns that it reads
    times: tuple[str, ...] = ()  # text columns that it reads as timestamps
    type: pa.DataType | None = None

    @classmethod
    def bind(cls, what: str, text: str, types: Mapping[str, pa.DataType]) -> Expression:
        """CSV files and key=value folders hold dates as text, so text may stand for a timestamp."""
        texts = [name for name, kind in types.items() if kind in (pa.string(), pa.null())]
        compared = _compared_with_times(what, text, types)
        known = tuple(name for name in texts if name.lower() in compared)
        errors = []
        for count in range(_MOST_TIMES + 1):
            for more in combinations([name for name in texts if name not in known], count):
                times = (*known, *more)
                try:
                    return cls(what, text, types, times, _type(text, (*types.items(),), times))
                except (duckdb.Error, pa.ArrowException) as error:
                    errors.append(error)
        raise ConfigError(f"{what} does not fit the data: {_reason(errors[0])}")

    def check_constants(self) -> None:
        """DuckDB converts a constant, such as '2025-13-01', only when there is a row."""
        for node in nodes(parse(self.what, self.text)):
            kinds = {child["class"] for child in children(node)}
            converts = node["class"] in ("CAST", "COMPARISON", "BETWEEN", "OPERATOR")
            plain = "CONSTANT" in kinds and kinds <= {"CONSTANT", "COLUMN_REF", "TYPE"}
            if converts and plain and (text := text_of(node)):
                with suppress(duckdb.BinderException):  # it names a lambda's parameter
                    try:
                        replace(self, text=text).trial(1)
                    except duckdb.ConversionException as error:
                        raise ConfigError(f"{self.what} is wrong: {_reason(error)}") from None

    def evaluate(self, columns: Mapping[str, pa.Array], rows: int) -> pa.Array:
        try:
            return _run([self], columns, rows)[0]
        except (duckdb.Error, pa.ArrowException) as error:
            raise DataError(f"{self.what} failed: {_reason(error)}") from None

    def trial(self, rows: int) -> pa.Array:
        """Its value for rows of nulls."""
        nulls = {name: pa.nulls(rows, kind) for name, kind in self.types.items()}
        return _run([self], nulls, rows)[0]


@lru_cache(maxsize=256)
def _type(text: str, types: tuple[tuple[str, pa.DataType], ...], times: tuple[str, ...]) -> Any:
    return Expression("", text, dict(types), times).trial(0).type


def _compared_with_times(what: str, text: str, types: Mapping[str, pa.DataType]) -> set[str]:
    """Columns of text, in lower case. Such a one would lose its hours, or sort T after a space."""

    def is_time(node: Node) -> bool:
        if node["class"] == "CONSTANT":
            return bool(_DAY_AND_TIME.search(json.dumps(node)))
        with suppress(duckdb.Error, pa.ArrowException):
            kind = _type(text_of(node) or "NULL", (*types.items(),), ())
            return bool(pa.types.is_date(kind) or pa.types.is_timestamp(kind))
        return False

    texts = {name.lower() for name, kind in types.items() if kind in (pa.string(), pa.null())}
    naive = {n.lower() for n, kind in types.items() if pa.types.is_timestamp(kind) and not kind.tz}
    found: set[str] = set()
    for node in nodes(parse(what, text)) if texts or naive else ():
        operands = children(node) if node["type"].startswith("COMPARE_") else []
        named = {".".join(each.get("column_names", ())).lower() for each in operands}
        for constant in (each for each in operands if each["class"] == "CONSTANT"):
            time = named & (texts | naive) and _DAY_AND_TIME.search(json.dumps(constant))
            if time and (time[2] or "").strip("+-0:"):
                raise ConfigError(
                    f"In {what}, SQL would drop the offset of '{time[1]}'. "
                    f"Write TIMESTAMPTZ '{time[1]}'."
                )
        if named & texts and any(map(is_time, operands)):
            found |= named & texts
    return found


def evaluate_all(
    expressions: Sequence[Expression], columns: Mapping[str, pa.Array], rows: int
) -> list[pa.Array]:
    """A query takes some milliseconds to start, so expressions share one where they can."""
    read = {(n, kind, n in each.times) for each in expressions for n, kind in each.types.items()}
    if len(expressions) > 1 and len({name.lower() for name, *_ in read}) == len(read):
        with suppress(duckdb.Error, pa.ArrowException):  # alone, the one at fault is named
            return _run(expressions, columns, rows)
    return [each.evaluate(columns, rows) for each in expressions]


def _run(
    expressions: Sequence[Expression], columns: Mapping[str, pa.Array], rows: int
) -> list[pa.Array]:
    types = {name: kind for each in expressions for name, kind in each.types.items()}
    types |= {name: TIMESTAMP for each in expressions for name in each.times}
    given = {name: for_sql(name, columns[name], kind) for name, kind in types.items()}
    casts = [
        f"{quoted(name)}{time_cast(kind)} AS {quoted(name)}"
        for name, kind in types.items()
        if pa.types.is_temporal(kind) and given[name].type == pa.string()
    ]
    with _database().cursor() as cursor:
        relation = cursor.from_arrow(_Stream(pa.table(given or {"_": pa.nulls(rows)})))
        if casts:
            relation = relation.project(f"* REPLACE ({', '.join(casts)})")
        result = pa.table(relation.project(*(duckdb.SQLExpression(e.text) for e in expressions)))
    return [column.combine_chunks() for column in result.columns]


@dataclass(frozen=True)
class _Stream:
    """Given a table itself, DuckDB imports `pyarrow.dataset` and scans on Arrow's threads."""

    table: pa.Table

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self.table.__arrow_c_stream__(requested_schema)


@cache
def _database() -> duckdb.DuckDBPyConnection:
    """Apart from any that the program uses. Each query takes its own cursor, for threads."""
    database = duckdb.connect(config=_SETTINGS)
    database.execute(
        "SET GLOBAL TimeZone = 'UTC'; SET GLOBAL Calendar = 'gregorian'; "
        "SET GLOBAL lock_configuration = true"
    )
    return database


def _query(sql: str, *parameters: str) -> list[Any]:
    with _database().cursor() as cursor:
        return cursor.execute(sql, parameters).fetchall()


@lru_cache(maxsize=1024)
def _convert(function: str, text: str) -> str:
    return str(_query(f"SELECT {function}(?)", text)[0][0])


def _reason(error: Exception) -> str:
    return " ".join(re.split(r"\n\nLINE|\n\tCandidate functions", str(error))[0].split())


@lru_cache(maxsize=256)
def parse(what: str, text: str) -> Node:
    """The tree of one expression that is a repeatable function of a row. Others are refused."""
    try:
        tree = _tree(text)
    except ValueError as error:
        raise ConfigError(f"{what} is not a SQL expression: {error}.") from None
    except RecursionError:
        raise ConfigError(f"{what} is nested too deeply. Derive it in steps.") from None
    if problem := next(filter(None, map(_problem, nodes(tree))), None):
        raise ConfigError(f"{what} {problem}")
    return tree


def column_names(what: str, text: str, names: Collection[str]) -> list[str]:
    """The columns among `names` that the text reads. As in SQL, case matters only for a tie."""
    tree = parse(what, text)
    used: dict[str, str] = {}
    # `x` in `x -> ...` is a parameter or a column of JSON. In `x.f()` it is a schema or a column.
    optional = {w for n in nodes(tree) if n["class"] == "LAMBDA" for w in words(n["lhs"])}
    optional.update(_qualifiers(tree))
    for word in words(tree):
        found = [word] if word in names else [n for n in names if n.lower() == word.lower()]
        if not found and _UNREPEATABLE.fullmatch(word.lower()) and _is_keyword(word):
            raise ConfigError(f"{what} {_unrepeatable(word)}")
        if not found and word not in optional:
            hint = ", where text takes single quotes" if quoted(word) in text else ""
            require_column(word, names, f"in {what}{hint}")
        for name in found:
            if used.setdefault(name.lower(), name) != name:
                raise DataError(
                    f"SQL cannot tell the columns {used[name.lower()]!r} and {name!r} apart, in "
                    f"{what}. Derive a column with another name from one of them."
                )
    return list(used.values())


def _is_keyword(word: str) -> bool:
    """Whether the word has a value where there is no such column, as `current_date` has."""
    with suppress(duckdb.Error):
        return bool(_query(f"SELECT {word} IS NULL"))
    return False


def words(tree: Node) -> list[str]:
    """The words in the tree that may name a column."""
    named = (node["column_names"][0] for node in nodes(tree) if node["class"] == "COLUMN_REF")
    return list(dict.fromkeys([*named, *_qualifiers(tree)]))


def _qualifiers(tree: Node) -> list[str]:
    found = (n.get("catalog") or n.get("schema") for n in nodes(tree) if n["class"] == "FUNCTION")
    return [word for word in found if word and word != "main"]


def nodes(tree: Node) -> Iterator[Node]:
    pending = [tree]
    while pending:
        yield (node := pending.pop())
        pending += reversed(children(node))


def children(node: Node) -> list[Node]:
    def within(value: Any) -> list[Node]:
        if isinstance(value, dict):
            return [value] if "class" in value else within(list(value.values()))
        return [found for item in value for found in within(item)] if type(value) is list else []

    return within(list(node.values()))


def text_of(node: Node) -> str | None:
    """SQL for a part of a tree, unless what DuckDB writes would not read back as the same."""
    query = _statements("1")
    query["statements"][0]["node"]["select_list"] = [node]
    with suppress(duckdb.Error, ValueError):
        sql = _convert("json_deserialize_sql", json.dumps(query))
        if _tree(text := sql.removeprefix("SELECT ")) == node:
            return text
    return None


def _tree(text: str) -> Node:
    query, bare = _statements(text), _statements("1")
    if query["error"]:
        raise ValueError(query["error_message"])
    lists = [each["node"].pop("select_list", ()) for q in (query, bare) for each in q["statements"]]
    if query != bare or len(lists[0]) != 1 or lists[0][0]["alias"]:
        raise ValueError('give one, with nothing after it. A name with a space needs "quotes"')
    return dict(lists[0][0])


def _statements(text: str) -> Any:
    """Without the places in the text, so that equal trees compare equal."""
    tree = _convert("json_serialize_sql", f"SELECT {text}")
    return json.loads(
        tree, object_hook=lambda node: {k: v for k, v in node.items() if "query_loc" not in k}
    )


def _problem(node: Node) -> str | None:
    if kind := _NOT_ROW_WISE.get(node["class"]):
        return f"has {kind}. An expression sees one row, and names its columns."
    if node["class"] != "FUNCTION":
        return None
    name = node["function_name"].lower()
    if name == "age" and len(children(node)) < 2:  # since today
        return _unrepeatable("age() of one date")
    return _function_problem(name)


@cache
def _function_problem(name: str) -> str | None:
    if not (overloads := _functions().get(name)):
        return f"calls {name}(), which is not one of DuckDB's functions."
    kinds = {kind for kind, *_ in overloads}
    if not kinds & {"scalar", "macro"}:
        return f"calls {name}(), which is not a function of one row."
    if _UNREPEATABLE.fullmatch(name):
        return _unrepeatable(f"{name}()")
    if "scalar" in kinds:
        # What depends on the time zone is listed as unstable too, but only for TIMESTAMPTZ.
        stable = any(stability == "CONSISTENT" for _, stability, _ in overloads)
        return None if stable else _unrepeatable(f"{name}()")
    for body in (_tree(body) for kind, _, body in overloads if kind == "macro"):
        if any(map(_problem, nodes(body))) or any(map(_UNREPEATABLE.fullmatch, words(body))):
            return f"calls {name}(), which is not a repeatable function of one row."
    return None


@cache
def _functions() -> dict[str, list[Any]]:
    return dict(
        _query(
            "SELECT lower(function_name), list([function_type, stability, macro_definition]) "
            "FROM duckdb_functions() GROUP BY 1"
        )
    )


def _unrepeatable(what: str) -> str:
    return (
        f"uses {what}, which may differ when a worker reads the rows again. "
        "Write a constant, or for random rows use Data.sample or Data.split."
    )
