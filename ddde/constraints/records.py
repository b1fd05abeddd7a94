"""A table's cells as floats, on which constraints are evaluated."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple, Self

import numpy as np
import pandas as pd

from ddde.arrays import Array
from ddde.io.tables import Chunk
from ddde.resolution import decimal_grid
from ddde.schema import cells
from ddde.schema.cells import Parsed
from ddde.schema.columns import DatetimeColumn, as_modelled
from ddde.schema.reader import matched
from ddde.schema.schema import Schema
from ddde.schema.variables import Category, Number, Variable

# A value that is unreadable, hidden or yet to be imputed. NaN is a value that is known to be missing.
UNKNOWN = np.inf
SURVEYED_ROWS = 1000
LEAST_HASH = 2.0**52

FieldKind = Literal["number", "category", "time", "key"]


class Field(NamedTuple):
    """A quantity that a constraint can name: a column, or the time from the anchor to another timestamp.

    Attributes:
        kind: A category holds its level, a time its seconds, and a key (an id or free text) its number or a hash.
        columns: The table's columns that it is computed from; its own comes first.
        variable: Its index among the schema's variables, if it is one.
    """

    kind: FieldKind
    columns: tuple[str, ...]
    variable: int | None = None


def gap_name(column: str) -> str:
    return f"the time to {column}"


def names_of(variables: Iterable[Variable]) -> list[str]:
    """Return the name of each variable's field. An hour or a weekday has that of its column."""
    return [gap_name(each.column) if each.part == "since" else each.column for each in variables]


def fields_of(schema: Schema) -> dict[str, Field]:
    """List the fields by name, in the order of the table's columns."""
    variables = {(v.column, v.part): index for index, v in enumerate(schema.variables)}
    days = {column.day for column in schema.columns if isinstance(column, DatetimeColumn)}
    fields = {}
    for column in schema.columns:
        name = column.name
        if (index := variables.get((name, "value"))) is not None:
            is_category = isinstance(schema.variables[index], Category)
            fields[name] = Field("category" if is_category else "number", (name,), index)
        elif isinstance(column, DatetimeColumn) and name not in days:
            fields[name] = Field("time", (name, column.day) if column.day else (name,))
            if (index := variables.get((name, "since"))) is not None:
                fields[gap_name(name)] = Field("number", (name, str(schema.anchor)), index)
        elif column.kind in ("id", "text"):
            fields[name] = Field("key", (name,))
    return fields


def key_values(column: pd.Series, missing_markers: Collection[str]) -> Array:
    """Turn ids or text into floats: a serial number into itself, other text into a hash, a missing cell into NaN."""
    text = cells.text(column, list(missing_markers))
    is_serial = text.str.fullmatch(r"-?\d{1,12}").to_numpy(bool)
    values = np.full(len(text), np.nan)
    values[is_serial] = text[is_serial].astype(float)
    hashed = ~is_serial & (text != "").to_numpy()
    hashes = pd.util.hash_array(text[hashed].to_numpy(object), categorize=False)
    values[hashed] = LEAST_HASH + (hashes >> np.uint64(12))
    return values


@dataclass
class Records:
    """Some rows, as one array (n,) for each field. A field without an array is ``UNKNOWN`` throughout.

    Attributes:
        owners: A key for each row's entity, if rows share entities.
        operands: The cells of a file, by column, where a stated condition judges those and not the arrays.
    """

    schema: Schema
    fields: dict[str, Field]
    arrays: dict[str, Array]
    rows: int
    owners: Array | None = None
    operands: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def of(
        cls,
        schema: Schema,
        values: Array,
        parsed_columns: Mapping[str, Parsed] | None = None,
        keys: Mapping[str, pd.Series] | None = None,
    ) -> Self:
        """Wrap the variables' values (n, variables). Assigning to a field changes them in place.

        Args:
            parsed_columns: The source of the times. Without it the anchor stands at 0, which still
                orders the timestamps that are measured from it.
            keys: The cells of ids and free text, by column.
        """
        fields = fields_of(schema)
        arrays = {n: values[:, f.variable] for n, f in fields.items() if f.variable is not None}
        times = [name for name, own in fields.items() if own.kind == "time"]
        if parsed_columns is not None:
            joined = as_modelled(schema.columns, parsed_columns)
            arrays |= {name: joined[name].values.copy() for name in times if name in joined}
        elif schema.anchor:
            arrays |= {n: arrays[gap_name(n)].copy() for n in times if gap_name(n) in arrays}
            arrays[schema.anchor] = np.zeros(len(values))
        for name, column in (keys or {}).items():
            if name in fields and fields[name].kind == "key":
                arrays[name] = key_values(column, schema.by_name[name].missing_markers)
        return cls(schema, fields, arrays, len(values))

    @classmethod
    def of_chunk(
        cls,
        schema: Schema,
        chunk: Chunk,
        parsed_columns: Mapping[str, Parsed],
        values: Array | None = None,
    ) -> Self:
        """Wrap all that a chunk of a table holds. ``values`` are its variables', if they are at hand."""
        names = [name for name, own in fields_of(schema).items() if own.kind == "key"]
        keys = matched(chunk, [n for n in names if cells.column_named(n, chunk.cells.column_names)])
        values = schema.values(parsed_columns) if values is None else values
        return cls.of(schema, values, parsed_columns, keys)

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        arrays = {name: np.concatenate([each[name] for each in parts]) for name in parts[0].arrays}
        return replace(parts[0], arrays=arrays, rows=sum(map(len, parts)))

    def __len__(self) -> int:
        return self.rows

    def __getitem__(self, name: str) -> Array:
        return self.arrays[name] if name in self.arrays else np.full(self.rows, UNKNOWN)

    def matrix(self, names: Iterable[str]) -> Array:
        """Return some fields side by side, (n, names)."""
        columns = [self[name] for name in names]
        return np.array(columns).reshape(len(columns), self.rows).T

    def at(self, rows: Array | slice, names: Iterable[str] | None = None) -> Self:
        """Return some rows, and only the ``names`` if those are given."""
        arrays = {name: self[name][rows] for name in (self.arrays if names is None else names)}
        owners = None if self.owners is None else self.owners[rows]
        count = len(range(self.rows)[rows]) if isinstance(rows, slice) else len(self._numbers[rows])
        return replace(self, arrays=arrays, rows=count, owners=owners)

    @cached_property
    def _numbers(self) -> Array:
        return np.arange(self.rows)

    def replacing(self, name: str, values: Array | float) -> Self:
        """Return the same rows with other values in one field."""
        return replace(self, arrays=self.arrays | {name: np.broadcast_to(values, self.rows)})

    def assign(self, name: str, rows: Array, values: Array | float) -> None:
        """Set a field in place, and keep each time in step with its distance from the anchor."""
        self.arrays[name][rows] = values
        column = self.fields[name].columns[0]
        anchor = self[str(self.schema.anchor)][rows]
        with np.errstate(invalid="ignore"):
            if name != column and column in self.arrays:
                self.arrays[column][rows] = anchor + self.arrays[name][rows]
            elif gap_name(name) in self.arrays:
                self.arrays[gap_name(name)][rows] = self.arrays[name][rows] - anchor

    def variable(self, name: str) -> Variable | None:
        index = self.fields[name].variable
        return None if index is None else self.schema.variables[index]

    def columns_of(self, names: Iterable[str]) -> list[str]:
        """List the table's columns that some fields are computed from."""
        return list(dict.fromkeys(c for name in names for c in self.fields[name].columns))

    @cached_property
    def survey(self) -> Self:
        """Return rows spread through the table, few enough to try many candidate constraints on."""
        return self.at(slice(None, None, 1 + self.rows // SURVEYED_ROWS))

    def varying(self, *kinds: FieldKind) -> list[str]:
        """List the fields of these kinds that take more than one value."""
        return [name for name in self._varying if self.fields[name].kind in kinds]

    @cached_property
    def _varying(self) -> list[str]:
        known = {name: self[name][np.isfinite(self[name])] for name in self.fields}
        return [name for name, values in known.items() if (values != values[:1]).any()]

    def is_ordered(self, name: str) -> bool:
        """Say whether near values of a field are alike, as those of numbers, times and serial ids are."""
        kind = self.fields[name].kind
        if kind == "key":
            return bool(np.mean(self[name] >= LEAST_HASH) < 0.05)
        return kind in ("number", "time")

    def codes(self, name: str) -> Array:
        """Number a field's distinct values from 0. A missing, unknown or unseen value gets -1."""
        values = self[name]
        unseen = self.fields[name].kind == "category" and values < 0
        return np.asarray(pd.factorize(np.where(np.isinf(values) | unseen, np.nan, values))[0])

    def keys(self, name: str | None) -> pd.Series:
        """Return each row's key in a category. It is missing for an unseen level, and for any other field."""
        variable = self.variable(name) if name is not None and name in self.fields else None
        levels = variable.levels if isinstance(variable, Category) else []
        keys = pd.Series(levels, np.arange(len(levels), dtype=float), "str")
        return keys.reindex(self[str(name)]).reset_index(drop=True)

    def grid(self, name: str) -> float:
        """Return the decimal, at most 1, to which most of a number's values are rounded; or else 0."""
        values = self.survey[name]
        parts = np.array_split(values[np.isfinite(values)], 9)
        grids = sorted(decimal_grid(part) for part in parts if part.any())
        return min(grids[len(grids) // 2], 1.0) if grids else 0.0

    def step(self, name: str) -> float:
        """Return the step to which the schema has a number recorded, or 0 if it has none."""
        variable = self.variable(name)
        return (variable.grid or float(variable.whole)) if isinstance(variable, Number) else 0.0

    def number(self, name: str) -> Number:
        """Return the variable of a field that is known to be a modelled number."""
        variable = self.variable(name)
        assert isinstance(variable, Number)
        return variable

    def ordinary(self, name: str) -> Array:
        """Say which of a number's values are neither missing nor one of its atoms, (n,)."""
        atoms = np.array(self.number(name).atoms, float)
        return np.asarray(np.isfinite(self[name]) & ~np.isin(self[name], atoms))

    def rounded(self, name: str, values: Array, grid: float = 0.0) -> Array:
        """Round a number to ``grid``, or else to its :meth:`step`."""
        grid = grid or self.step(name)
        return np.asarray((np.rint(values / grid) * grid).round(9) + 0.0 if grid else values)

    def label(self, name: str, value: float) -> str:
        """Write a number or a level as the fitted table did."""
        variable = self.variable(name)
        if isinstance(variable, Category):
            return repr(str(variable.labels[int(value)]))
        return f"{value:.12g}"
