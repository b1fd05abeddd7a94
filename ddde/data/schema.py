"""A table's schema: from a user's cells to standardised rows, and from sampled rows back."""

from collections.abc import Collection, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from ddde.arrays import Array
from ddde.data import cells, timestamps
from ddde.data.cells import Spelling
from ddde.data.variables import Category, Constant, Number, Variable
from ddde.errors import InputError

Kind = Literal[
    "continuous", "count", "category", "boolean", "timestamp", "constant", "id", "text", "ignore"
]
UNMODELLED = ("id", "text", "ignore")
VARIABLES: dict[str, type[Variable]] = {
    "category": Category,
    "constant": Constant,
    "number": Number,
}


class Rows(NamedTuple):
    """Standardised rows (n, d); what to add to their log-density (n,); novelty (n, variables)."""

    x: Array
    log_price: Array
    novelty: Array


def find_column(name: str, columns: Collection[str]) -> str:
    """The column of this name, whatever its letter case and spacing."""
    if name in columns:
        return name
    matches = [column for column in columns if cells.name_key(column) == cells.name_key(name)]
    if len(matches) > 1:
        raise InputError(f"Columns {matches[0]!r} and {matches[1]!r} could both be {name!r}.")
    if not matches:
        shown = ", ".join(list(columns)[:20])
        raise InputError(f"Column {name!r} is missing; the data has: {shown}.")
    return matches[0]


def table_marks(
    columns: Sequence[pd.Series], spelling: Spelling, usual: str | None = None
) -> frozenset[str]:
    """The decimal marks that these numeric columns show between them, or else the ``usual`` one."""
    typed = [column.iloc[:2000] for column in columns if not cells.is_typed_number(column)]
    if usual != "," and not any(
        column.astype("str").str.contains(",", regex=False).any() for column in typed
    ):
        return frozenset()
    shown = frozenset(mark for column in typed for mark in cells.decimal_evidence(column, spelling))
    return shown or frozenset(usual or ())


@dataclass
class Schema:
    """Each column's kind, and the variables that the modelled columns give.

    Attributes:
        spelling: The user's markers of a blank, and how the training file wrote numbers and dates,
            which settles what a later file leaves open.
        anchor: The timestamp column that the others are measured from.
        last_time: The anchor's latest value, near which samples are dated.
    """

    kinds: dict[str, Kind]
    variables: list[Variable]
    spelling: Spelling = field(default_factory=Spelling)
    anchor: str | None = None
    last_time: float = 0.0

    @classmethod
    def plain(
        cls, width: int, centre: Any = 0.0, scale: float = 1.0, step: float = 0.0
    ) -> "Schema":
        """Continuous columns named 0, 1, ... that share one unit, as pixels do."""
        centres = np.broadcast_to(centre, width).tolist()
        variables: list[Variable] = [
            Number(str(i), centre=c, scale=scale, step=step) for i, c in enumerate(centres)
        ]
        return cls({variable.column: "continuous" for variable in variables}, variables)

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

    def parse(self, frame: pd.DataFrame, spelling: Spelling | None = None) -> Array:
        """The variables' values (n, variables) from a tidy table, matching columns by name."""
        given = spelling or Spelling()
        spelling = Spelling(
            (*self.spelling.missing, *given.missing),
            given.decimal,
            given.date_order or self.spelling.date_order,
            self.spelling.units,
        )
        timed = {variable.column for variable in self.variables if variable.part != "value"}
        timed |= {self.anchor} if timed and self.anchor else set()
        needed, present = (
            timed | {variable.column for variable in self.variables},
            dict.fromkeys(frame.columns),
        )
        columns = {name: frame[find_column(name, present)] for name in self.kinds if name in needed}
        clocks = {name: timestamps.Clock.read(columns[name], spelling) for name in timed}
        numeric = [
            v.column for v in self.variables if v.part == "value" and not isinstance(v, Category)
        ]
        marks = table_marks([columns[name] for name in numeric], spelling, self.spelling.decimal)
        values = np.empty((len(frame), len(self.variables)), order="F")
        for i, variable in enumerate(self.variables):
            column = columns[variable.column]
            if variable.part != "value":
                values[:, i] = clocks[variable.column].part(variable.part, clocks[str(self.anchor)])
            elif isinstance(variable, Category):
                values[:, i] = variable.index_of(column, spelling)
            else:
                values[:, i] = cells.numbers(column, spelling, marks)
        return values

    def encode(self, values: Array) -> Rows:
        x = np.empty((len(values), len(self.features)), order="F")
        price = np.zeros(len(values))
        novelty = np.empty(values.shape, order="F")
        for i, (variable, span) in enumerate(zip(self.variables, self.spans, strict=True)):
            coordinates, log_price, novelty[:, i] = variable.encode(values[:, i])
            for position, coordinate in enumerate(coordinates, span.start):
                x[:, position] = coordinate
            price += log_price
        return Rows(np.ascontiguousarray(x), price, novelty)

    def decode(self, x: Array, rng: np.random.Generator) -> pd.DataFrame:
        """A table from sampled rows. Columns that are not modelled come back blank."""
        columns: dict[str, Any] = dict.fromkeys(self.kinds, pd.NA)
        parts = {}
        for variable, span in zip(self.variables, self.spans, strict=True):
            values = variable.decode(x[:, span])
            if variable.part != "value":
                if isinstance(variable, Category):
                    values = np.where(
                        np.array(variable.levels)[values.astype(int)] == "", np.nan, values
                    )
                parts[variable.column, variable.part] = values
            elif isinstance(variable, Category):
                columns[variable.column] = pd.Series(variable.labels).iloc[values.astype(int)].array
            elif self.kinds[variable.column] == "count":
                whole = pd.Series(values.clip(-9e18, 9e18))
                columns[variable.column] = whole.astype("Int64" if whole.hasnans else "int64").array
            else:
                columns[variable.column] = values
        if self.anchor is not None:
            columns |= timestamps.assemble(self.anchor, parts, self.last_time, len(x), rng)
        return pd.DataFrame(columns, index=pd.RangeIndex(len(x)))

    def to_json(self) -> dict[str, Any]:
        names = {cls: name for name, cls in VARIABLES.items()}
        variables = [{"type": names[type(v)]} | asdict(v) for v in self.variables]
        return asdict(replace(self, variables=[])) | {"variables": variables}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Schema":
        variables = [
            VARIABLES[v["type"]](**{key: value for key, value in v.items() if key != "type"})
            for v in stored["variables"]
        ]
        return cls(
            stored["kinds"],
            variables,
            Spelling(**stored["spelling"]),
            stored["anchor"],
            stored["last_time"],
        )

    def summary(self) -> pd.DataFrame:
        """One row a column: its kind, and what is modelled."""
        notes: dict[str, list[str]] = {name: [] for name in self.kinds}
        for variable in self.variables:
            note = notes[variable.column]
            if variable.part != "value":
                note.append(variable.part.replace("since", f"time since {self.anchor}"))
            elif isinstance(variable, Category) and len(variable.levels) > 1:
                note.append(f"{len(variable.levels)} levels")
            elif isinstance(variable, Number):
                unit = self.spelling.unit(variable.column) or ""
                note.append(f"{variable.low:.6g} to {variable.high:.6g} {unit}".rstrip())
                note += ["blanks" if atom is None else f"often {atom:g}" for atom in variable.atoms]
        rows = [
            (name, kind, ", ".join(notes[name]) or ("" if kind == "constant" else "passes through"))
            for name, kind in self.kinds.items()
        ]
        return pd.DataFrame(rows, columns=["column", "kind", "modelled as"])
