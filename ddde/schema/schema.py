"""A table's schema: from its columns' parsed cells to standardised rows, and from sampled rows back."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ddde.arrays import Array
from ddde.errors import counted
from ddde.schema.cells import Parsed
from ddde.schema.columns import (
    BooleanColumn,
    CategoricalColumn,
    Column,
    DatetimeColumn,
    Kind,
    NumericColumn,
    as_modelled,
)
from ddde.schema.source_formats import SourceFormat
from ddde.schema.structure import Structure
from ddde.schema.variables import NOVEL, Category, Constant, Number, Variable

# A column that moves with time may end up this many times its range away.
RANDOM_WALK_REACH = 20
# The only classes that a stored schema can name.
TYPES: dict[str, Any] = {
    "passes": Column, "numbers": NumericColumn, "categories": CategoricalColumn, "booleans": BooleanColumn,
    "timestamps": DatetimeColumn, "category": Category, "constant": Constant, "number": Number,
}  # fmt: skip


class Rows(NamedTuple):
    """Standardised rows (n, d); what to add to their log-density (n,); novelty (n, variables)."""

    x: Array
    log_correction: Array
    novelty: Array


@dataclass
class Schema:
    """Every column of the training data, and the variables that the modelled ones give.

    Attributes:
        anchor: The timestamp column that the others are measured from.
        last_time: The anchor's latest value.
        structure: How the training data's rows relate, from format 5 on.
        source_formats: How the source stored each column, for samples.
    """

    columns: list[Column]
    variables: list[Variable]
    anchor: str | None = None
    last_time: float = 0.0
    structure: Structure | None = None
    source_formats: dict[str, SourceFormat] = field(default_factory=dict, compare=False)

    @classmethod
    def of_numbers(cls, variables: list[Variable]) -> "Schema":
        return cls(
            [NumericColumn(variable.column, "continuous") for variable in variables], variables
        )

    @classmethod
    def plain(
        cls, width: int, centre: Any = 0.0, scale: float = 1.0, step: float = 0.0
    ) -> "Schema":
        """Continuous columns named 0, 1, ... that share one unit, as pixels do."""
        centres = enumerate(np.broadcast_to(centre, width).tolist())
        return cls.of_numbers(
            [Number(str(i), centre=c, scale=scale, step=step) for i, c in centres]
        )

    @cached_property
    def by_name(self) -> dict[str, Column]:
        return {column.name: column for column in self.columns}

    @property
    def kinds(self) -> dict[str, Kind]:
        return {column.name: column.kind for column in self.columns}

    @property
    def needed(self) -> list[Column]:
        """The columns that a file to score must have."""
        names = {variable.column for variable in self.variables}
        timed = any(variable.part != "value" for variable in self.variables)
        names |= {str(self.anchor)} if timed else set()
        days = {getattr(self.by_name[name], "day", None) for name in names}
        return [column for column in self.columns if column.name in names | days]

    @cached_property
    def stationary(self) -> Array:
        """Which variables can make a row strange by their value: those that do not move with time."""
        own = self.structure or Structure()
        moving = {*own.advancing, *own.random_walks, *own.by_series}
        return np.array([variable.column not in moving for variable in self.variables], bool)

    @cached_property
    def _coordinates(self) -> tuple[list[dict[str, Any]], list[slice]]:
        features: list[dict[str, Any]] = []
        spans = []
        for variable in self.variables:
            start = len(features)
            features += variable.features(start)
            spans.append(slice(start, len(features)))
        return features, spans

    @property
    def features(self) -> list[dict[str, Any]]:
        """A description of each coordinate of the standardised rows."""
        return self._coordinates[0]

    @property
    def spans(self) -> list[slice]:
        """Each variable's coordinates."""
        return self._coordinates[1]

    @property
    def missing_levels(self) -> list[int]:
        """For each coordinate, the level that stands for a missing value, or -1."""
        return [level for variable in self.variables for level in variable.missing_levels]

    def values(self, parsed_columns: Mapping[str, Parsed]) -> Array:
        """The variables' values, (n, variables), from each needed column's reading."""
        parsed_columns = as_modelled(self.columns, parsed_columns)
        anchor = parsed_columns.get(self.anchor or "")
        each = [
            self.by_name[v.column].values(v, parsed_columns[v.column], anchor)
            for v in self.variables
        ]
        return np.array(each).T

    def encode(self, values: Array) -> Rows:
        """An unreadable cell counts as a missing value that is novel, even where missing values are usual."""
        if len(values) != 1:
            return self._encoded(values)
        # A lone row's time goes by the number of calls, and each stage of scoring asks for it again.
        key, rows = self.__dict__.get("_last", (None, None))
        if key != values.tobytes():
            self._last = key, rows = values.tobytes(), self._encoded(values)
        return Rows(*(part.copy() for part in rows))

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_last"}

    def _encoded(self, values: Array) -> Rows:
        x = np.empty((len(values), len(self.features)), order="F")
        total = np.zeros(len(values))
        novelty = np.empty(values.shape, order="F")
        unreadable = np.isinf(values)
        values = np.where(unreadable, np.nan, values) if unreadable.any() else values
        for i, (variable, span) in enumerate(zip(self.variables, self.spans, strict=True)):
            coordinates, log_correction, novelty[:, i] = variable.encode(values[:, i])
            for position, coordinate in enumerate(coordinates, span.start):
                x[:, position] = coordinate
            total += log_correction
            if not self.stationary[i]:
                novelty[:, i] = self._moving_novelty(variable, values[:, i], novelty[:, i])
        if unreadable.any():
            total += math.log(NOVEL) * (unreadable & (novelty == 0)).sum(1)
            novelty[unreadable] = -math.log(NOVEL)
        return Rows(np.ascontiguousarray(x), total, novelty)

    def _moving_novelty(self, variable: Variable, values: Array, novelty: Array) -> Array:
        """Any level is expected of a moving column, short of an error that dwarfs all its wander."""
        found = np.where(np.isnan(values), novelty, 0.0)
        if isinstance(variable, Number):
            # What has multiplied before can multiply again.
            growth = min(variable.high / variable.low, RANDOM_WALK_REACH) if variable.low > 0 else 1
            reach = max(
                RANDOM_WALK_REACH * growth * (variable.high - variable.low),
                abs(variable.centre) / 2,
            )
            found[np.abs(values - variable.centre) > reach] = -math.log(NOVEL)
        return found

    def decode(self, x: Array) -> Array:
        """The values of standardised rows."""
        return np.column_stack(
            [v.decode(x[:, span]) for v, span in zip(self.variables, self.spans, strict=True)]
        )

    def to_json(self) -> dict[str, Any]:
        names = {cls: name for name, cls in TYPES.items()}
        return {
            "columns": [{"type": names[type(each)]} | asdict(each) for each in self.columns],
            "variables": [{"type": names[type(each)]} | asdict(each) for each in self.variables],
            "anchor": self.anchor,
            "last_time": self.last_time,
            "structure": self.structure and asdict(self.structure),
            "source_formats": {name: asdict(each) for name, each in self.source_formats.items()},
        }

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Schema":
        def build(part: dict[str, Any]) -> Any:
            return TYPES[part["type"]](**{key: part[key] for key in part.keys() - {"type"}})

        return cls(
            [build(each) for each in stored["columns"]],
            [build(each) for each in stored["variables"]],
            stored["anchor"],
            stored["last_time"],
            stored["structure"] and Structure(**stored["structure"]),
            {name: SourceFormat(**each) for name, each in stored["source_formats"].items()},
        )

    def summary(self) -> pd.DataFrame:
        """One row a column: its kind, and what is modelled."""
        notes: dict[str, list[str]] = {name: [] for name in self.by_name}
        for variable in self.variables:
            note = notes[variable.column]
            if variable.part != "value":
                note.append(variable.part.replace("since", f"time since {self.anchor}"))
            elif isinstance(variable, Category) and self.kinds[variable.column] != "constant":
                note.append(counted(len({*variable.levels} - {""}), "level"))
                note += ["blanks"] * ("" in variable.levels)
            elif isinstance(variable, Number):
                unit = getattr(self.by_name[variable.column], "unit", None) or ""
                note.append(f"mostly {variable.low:.6g} to {variable.high:.6g} {unit}".rstrip())
                note += ["blanks" if atom is None else f"often {atom:g}" for atom in variable.atoms]
        for column in self.columns:
            if day := getattr(column, "day", None):
                notes[day].append(f"the date of {column.name}")
        if self.structure and self.structure.entity:
            notes[self.structure.entity].append("groups the rows")
        rows = [
            (name, kind, ", ".join(notes[name]) or ("" if kind == "constant" else "not modelled"))
            for name, kind in self.kinds.items()
        ]
        return pd.DataFrame(rows, columns=["column", "kind", "modelled as"])
