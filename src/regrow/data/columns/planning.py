"""Decides which columns are the features and the roles, and checks that they can be."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import pyarrow as pa

from regrow.data.arrays import cast_column, column_of, is_number, is_text, sparse_shape
from regrow.data.columns.contents import read_contents
from regrow.data.columns.encoding import CATEGORICAL, MOST_CATEGORIES, NUMERIC, Encoding, Vocabulary
from regrow.data.columns.layout import Form, Layout, Role, Rows
from regrow.data.columns.remedies import refuse, time_remedy
from regrow.data.columns.schema import Columns, is_scalar, is_vector
from regrow.data.columns.spark import is_spark_vector, vector_size
from regrow.data.opening import Opened
from regrow.data.runner import Runner
from regrow.data.selection.blocks import gathered
from regrow.data.selection.formulas import used_columns
from regrow.data.selection.selector import SAMPLE_WEIGHT
from regrow.data.sources.base import PART_ROWS, ColumnRequest, Part, SourceContents, cut
from regrow.data.spec import ROLES, column_names, missing_number, selects
from regrow.errors import DataError

MOST_FEATURES = 1_000_000
_SPARK_ROW_VALUES = 1024  # a guess at how many a sparse vector stores, to size the batches
_JUDGED_ROWS = 2 * MOST_CATEGORIES  # what is an identifier in so many rows is refused in any more


@dataclass(frozen=True)
class InputPlan:
    """An input whose rows are counted and whose columns are understood."""

    layout: Layout
    parts: Sequence[Part]
    types: Mapping[str, pa.DataType]  # of the columns that are read
    guessed: frozenset[int]  # the features that are categorical only because they hold text
    inputs: Mapping[str, pa.DataType] = field(default_factory=dict)  # what expressions read

    @property
    def rows(self) -> int:
        return sum(part.rows for part in self.parts)


def plan(
    opened: Opened, runner: Runner, known: Encoding | None, keep: Sequence[str] = ()
) -> InputPlan:
    """Without a known encoding, the layout gets a draft whose category lists are empty."""
    contents, arrays = read_contents(opened, runner, _needs(opened, known, keep))
    planned = _Planner(opened, contents, arrays, keep).plan(known)
    if opened.data.derive:
        planned = replace(planned, inputs=_input_types(opened, Columns(contents.schemas)))
    if selects(opened.data) and opened.source.in_driver:
        return replace(planned, parts=gathered(planned.parts, planned.layout.columns))
    return planned


def _input_types(opened: Opened, columns: Columns) -> dict[str, pa.DataType]:
    stored = [name for name in columns.names if name not in (opened.data.derive or ())]
    used = {name for names in used_columns(opened.data, stored).values() for name in names}
    return {name: columns.type(name) for name in stored if name in used}


def _needs(opened: Opened, known: Encoding | None, keep: Sequence[str]) -> ColumnRequest:
    data, roles = opened.data, opened.roles
    names = known.names if known else None
    text = set()
    if known and names:
        text = {names[i] for i, found in known.categories.items() if is_text(found.type)}
    numbers = {name for role in roles if role != "qid" for name in roles[role]}
    unused = {name for role in ROLES for name in column_names(getattr(data, role))}
    only = names or data.features
    return ColumnRequest(
        only=None if only is None else frozenset(only),
        ignored=frozenset((*data.ignore, *unused)),
        numbers=frozenset(numbers.union(names or ()) - text),
        text=frozenset(text),
        verbatim=frozenset(roles.get("qid", ())),
        kept=frozenset(keep),
        model=known,
    )


class _Planner:
    """Matches an input's columns to its features and roles."""

    def __init__(
        self,
        opened: Opened,
        contents: SourceContents,
        arrays: Mapping[str, pa.Array],
        keep: Sequence[str],
    ) -> None:
        self._opened = opened
        self._data = opened.data
        self._hidden = contents.hidden
        self._copies = contents.copies
        self._untidy = contents.untidy
        self._refusals = contents.refusals
        self._keep = keep
        self._columns = Columns(contents.schemas)
        self._parts = contents.parts
        self._beside = {name: array.type for name, array in arrays.items()}
        self._beside[SAMPLE_WEIGHT] = pa.float64()

    def plan(self, known: Encoding | None) -> InputPlan:
        for name in self._keep:
            self._columns.require(name, "in keep")
        roles = {role: self._role(role, names) for role, names in self._opened.roles.items()}
        qid = roles.pop("qid").columns[0] if "qid" in roles else None
        if roles.keys() - {"base_margin"} and any(share.by_label for share in self._opened.shares):
            given = roles.get("weight")
            sampled = Role((SAMPLE_WEIGHT,), 1)
            roles["weight"] = replace(given, factor=SAMPLE_WEIGHT) if given else sampled
        features = self._features(known)
        form, width, row_values = self._form(features, known)
        if known and known.width != width:
            raise DataError(f"The data has {width} features, and the model has {known.width}.")
        if width > MOST_FEATURES:
            raise DataError(f"The data has {width:,} features. The limit is {MOST_FEATURES:,}.")
        encoding = known or (self._draft(features) if form == "columns" else Encoding(width))
        if form == "columns":
            self._check_usable(features, is_new=known is None)
        guessed = self._check_features(features, encoding) if form == "columns" else frozenset()
        layout = Layout(
            encoding,
            features,
            form,
            max(row_values, 1),
            roles,
            qid=None if qid is None else pa.field(qid, self._type(qid)),
            missing=missing_number(self._data),
            kept=[self._kept(name) for name in dict.fromkeys(self._keep)],
            copies={name: copy.name for name, copy in self._copies.items()},
            untidy=self._untidy,
        )
        copies = {copy.name: copy.type for copy in self._copies.values()}
        types = {name: copies.get(name) or self._type(name) for name in layout.columns}
        return InputPlan(layout, self._parts, types, guessed)

    def _type(self, name: str) -> pa.DataType:
        return self._beside[name] if name in self._beside else self._columns.type(name)

    def _kept(self, name: str) -> pa.Field:
        kind = self._type(name)
        return pa.field(name, self._copies[name].type if name in self._copies else kind)

    def _role(self, role: str, names: tuple[str, ...]) -> Role:
        for name in names:
            if name not in self._beside:
                self._columns.require(name, f"the {role}")
            kind = self._type(name)
            is_matrix = is_vector(kind) and len(names) == 1
            if not (is_scalar(kind) if role == "qid" else is_number(kind) or is_matrix):
                raise DataError(
                    f"The {role} column {name!r} holds {kind}, and must hold numbers."
                    + (" Number the classes from 0." if role == "label" else "")
                )
        width = self._length(names[0]) if is_matrix else len(names)
        if width != 1 and role not in ("label", "base_margin"):
            raise DataError(f"{role} must have one value for each row, not {width}.")
        return Role(names, width)

    def _features(self, known: Encoding | None) -> tuple[str, ...]:
        data, columns = self._data, self._columns
        for argument in () if known and known.names else ("features", "categorical", "ignore"):
            for name in getattr(data, argument) or ():
                columns.require(name, f"in {argument}")
        taken = {name for role in ROLES for name in column_names(getattr(data, role))}
        if leaked := set(column_names(data.label)).intersection(data.features or ()):
            raise DataError(f"The label {min(leaked)!r} is also in features. Remove it from there.")
        others = taken | self._hidden
        listed = data.features or [name for name in columns.names if name not in others]
        features = [name for name in listed if name not in data.ignore]
        if known and known.names and not self._is_matrix(features, known):
            for name in known.names:
                columns.require(name, "a feature of the model")
            return tuple(known.names)
        if known and len(features) != known.width and not self._is_matrix(features, known):
            # With no names to go by, whatever else the table holds must be told apart.
            features = [name for name in features if name not in self._keep]
            vectors = [name for name in features if is_vector(self._type(name))]
            features = vectors if len(vectors) == 1 else features
        if not features or data.features == ():
            raise DataError("The data has no feature columns, once roles and ignore are set aside.")
        if len(set(features)) < len(features):
            raise DataError("features names a column twice.")
        return tuple(features)

    def _is_matrix(self, features: Sequence[str], known: Encoding | None) -> bool:
        if len(features) != 1 or (known and features[0] in (known.names or ())):
            return False
        return self._sparse_shape(features[0]) is not None or is_vector(self._type(features[0]))

    def _form(self, features: tuple[str, ...], known: Encoding | None) -> tuple[Form, int, int]:
        """How the features are stored, their number, and how many of them a row has."""
        if not self._is_matrix(features, known):
            return "columns", len(features), len(features)
        if self._data.categorical:
            raise DataError("categorical needs one column for each feature, not a list column.")
        if shape := self._sparse_shape(features[0]):
            return "sparse", *shape
        width = self._length(features[0]) or (known.width if known else 0)
        if missing_number(self._data) == 0 and is_spark_vector(self._type(features[0])):
            return "sparse", width, min(width, _SPARK_ROW_VALUES)
        return "vector", width, width

    def _sparse_shape(self, name: str) -> tuple[int, int] | None:
        shapes = [sparse_shape(field) for field in self._columns.fields(name).values()]
        if len({shape and shape[0] for shape in shapes}) > 1:
            raise DataError("The matrices differ in width, or only some are sparse.")
        return shapes[0]

    def _length(self, name: str) -> int:
        """The length of a list column's lists."""
        if isinstance(kind := self._type(name), pa.FixedSizeListType):
            return int(kind.list_size)
        for part in self._parts[:1]:
            [batch] = part.cut(0, 1).read([name], 1)
            if not (first := column_of(batch, name)[0].as_py()):
                raise Rows(batch, part.name, 0, part.masks).error(0, f"no values in {name!r}.")
            return vector_size(first) if isinstance(first, dict) else len(first)
        return 0

    def _draft(self, features: tuple[str, ...]) -> Encoding:
        categories = {}
        for index, name in enumerate(features):
            if re.search(r"[\[\]<]", name):
                raise DataError(f"XGBoost forbids [, ] and < in feature names. Rename {name!r}.")
            if is_text(kind := self._type(name)):
                categories[index] = pa.array([], pa.string())
            elif self._is_declared(name):
                categories[index] = pa.array([], kind if pa.types.is_integer(kind) else pa.int64())
        types = [CATEGORICAL if i in categories else NUMERIC for i in range(len(features))]
        return Encoding(len(features), list(features), types, categories)

    def _is_declared(self, name: str) -> bool:
        return name in self._data.categorical or self._columns.is_declared_categorical(name)

    def _check_usable(self, features: Sequence[str], *, is_new: bool) -> None:
        types = {name: self._type(name) for name in features}
        problems = {name: self._refusals[name] for name in features if name in self._refusals}
        for name, kind in types.items():
            if not is_scalar(kind):
                problems[name] = f"Column {name!r} holds {kind}. {_remedy(name, kind)}"
        if problems and is_new:
            text = [n for n in features if is_text(types[n]) and not self._is_declared(n)]
            problems |= _text_problems([n for n in text if n not in problems], self._parts)
        refuse([problems[name] for name in features if name in problems])

    def _check_features(self, features: tuple[str, ...], encoding: Encoding) -> frozenset[int]:
        for index, name in enumerate(features):
            kind = self._type(name)
            categories = encoding.categories.get(index)
            if is_text(kind) and (categories is None or not is_text(categories.type)):
                raise DataError(f"Column {name!r} holds text, but the model takes numbers there.")
            bare = categories is None and encoding.types and encoding.types[index] == CATEGORICAL
            if bare and self._columns.is_declared_categorical(name):
                raise DataError(f"The model has no category list for {name!r}. Give it the codes.")
        return frozenset(i for i in encoding.categories if not self._is_declared(features[i]))


def _text_problems(names: Sequence[str], parts: Sequence[Part]) -> dict[str, str]:
    """The scan would judge these columns, but the input is refused before it. The first rows do."""
    if not names or not parts:
        return {}
    rows = min(_JUDGED_ROWS, sum(part.rows for part in parts))
    batches = [b for part in cut(parts, [0, rows])[0] for b in part.read(names, PART_ROWS)]
    problems = {}
    for name in names:
        column = pa.concat_arrays([cast_column(batch, name, pa.string()) for batch in batches])
        try:
            problems[name] = Vocabulary.of(name, column, pa.string()).problem()
        except DataError as error:  # too many categories
            problems[name] = str(error)
    return {name: problem for name, problem in problems.items() if problem}


def _remedy(name: str, kind: pa.DataType) -> str:
    ignore = f"or pass ignore=[{name!r}]."
    if pa.types.is_temporal(kind):
        return f"XGBoost cannot use dates or times. {time_remedy(name, kind)}"
    if is_vector(kind):
        return f"A list column must be the only feature: pass features=[{name!r}], {ignore}"
    return f"Features are numbers, booleans or text. Convert it, {ignore}"
