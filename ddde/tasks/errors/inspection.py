"""All that a detector may look at: the table, its constraints, and the models that judge its rows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ddde.arrays import Array
from ddde.constraints.base import Constraint
from ddde.constraints.collection import ConstraintSet
from ddde.constraints.records import UNKNOWN, Field, Records, fields_of
from ddde.model.conditional_model import CellDistribution, ConditionalModel
from ddde.model.table_model import TableModel
from ddde.schema.columns import NumericColumn
from ddde.schema.schema import Rows, Schema
from ddde.schema.variables import Category
from ddde.tasks.errors.cell_table import CellTable, plain_value
from ddde.tasks.errors.finding import Finding


def entered(cells: Array, enters: Array) -> Array:
    """Say what some cells (n, columns) enter, given what each column does, (columns, m)."""
    # A product of truth values is a hundred times slower.
    return np.asarray(np.matmul(cells, enters, dtype=np.float32) > 0)


@dataclass
class Inspection:
    """A table with what is known of it. ``hidden`` arguments mark cells as unknown, (rows, columns).

    Attributes:
        values: The schema's values of the table's rows.
        conditional_models: Row i is judged by ``conditional_models[fold[i]]``. There may be none.
        model: The saved model that is the standard, or None if the table was fitted itself.
        row_wise: Whether each row must be judged alone, as ``score`` does.
        audited: Each stated rule, with the file's own cells as it judges them.
        first_odds, findings: For conclusive detectors, which run last: each cell's odds before any
            contest, and the findings so far by row.
    """

    table: CellTable
    schema: Schema
    values: Array
    constraints: ConstraintSet = field(default_factory=ConstraintSet)
    conditional_models: Sequence[ConditionalModel] = ()
    fold: Array | None = None
    model: TableModel | None = None
    row_wise: bool = False
    seed: int = 0
    audited: Sequence[tuple[Constraint, Records]] = ()

    def __post_init__(self) -> None:
        self.fields: dict[str, Field] = fields_of(self.schema)
        self.first_odds = np.zeros(self.table.masked.shape, np.float32)
        self.findings: dict[int, list[Finding]] = {}

    @cached_property
    def records(self) -> Records:
        """The rows as constraints see them. Masked cells are unknown."""
        table = self.table
        keys = {} if self.row_wise else table.cells
        records = Records.of(self.schema, self.values.copy(), table.parsed, keys)
        for name, values in records.arrays.items():
            if self.fields[name].kind == "key" and not records.is_ordered(name):
                # Within one table, text can stand in its own order, which keeps like codes together.
                words = table.vocabulary(table.place[name])
                values[:] = np.where(
                    np.isnan(values), np.nan, words.keys.argsort().argsort()[words.codes]
                )
            values[table.masked[:, self.columns_of(name)].any(1)] = UNKNOWN
        return records

    def judged(self) -> Iterator[tuple[Constraint, Records]]:
        """Yield each constraint with the rows as it sees them. A model may not know the keys of a stated dependency."""
        for constraint in self.constraints:
            if not (self.row_wise and constraint.spans_rows):
                yield constraint, self.records
        for constraint, records in self.audited:
            if constraint.spans_rows and {*constraint.fields} <= {*self.table.names}:
                yield constraint, records

    def columns_in(self, records: Records, *names: str) -> list[int]:
        """List the columns of some fields, which a stated rule names as the file does."""
        if records is self.records:
            return self.columns_of(*names)
        return [self.table.names.index(name) for name in names]

    def columns_of(self, *names: str) -> list[int]:
        """List the columns that some fields are computed from."""
        columns = (column for name in names for column in self.fields[name].columns)
        return [self.table.place[c] for c in dict.fromkeys(columns) if c in self.table.place]

    @cached_property
    def enters(self) -> Array:
        """Which variables each column's cell enters, (columns, variables). A span of time needs the anchor too."""
        enters = np.zeros((len(self.table.columns), len(self.schema.variables)), bool)
        for index, variable in enumerate(self.schema.variables):
            enters[self.table.place[variable.column], index] = True
            if variable.part == "since":
                enters[self.table.place[str(self.schema.anchor)], index] = True
        return enters

    def folds(self, rows: Array) -> Iterator[tuple[ConditionalModel, Array]]:
        """Yield each conditional model with the positions, among the rows, of those that it judges."""
        fold = np.zeros(len(rows), int) if self.fold is None else self.fold[rows]
        for number, conditional_model in enumerate(self.conditional_models):
            if len(own := np.flatnonzero(fold == number)):
                yield conditional_model, own

    @cached_property
    def encoded(self) -> Rows:
        return self.schema.encode(self.values)

    def standardised(self, rows: Array, hidden: Array) -> Tensor:
        """Return some rows as the networks take them, with NaN in each variable that a hidden cell enters."""
        widths = [span.stop - span.start for span in self.schema.spans]
        unknown = entered(hidden, self.enters).repeat(widths, 1)
        return torch.as_tensor(np.where(unknown, np.nan, self.encoded.x[rows]))

    def distributions(
        self, index: int, rows: Array, hidden: Array
    ) -> Iterator[tuple[Array, CellDistribution]]:
        """Yield positions among the rows, and one variable's conditional on those."""
        x = self.standardised(rows, hidden)
        for conditional_model, own in self.folds(rows):
            yield own, conditional_model.distribution_given(x[own], index)

    @cached_property
    def marginals(self) -> list[CellDistribution]:
        """Each variable's distribution in a row of which nothing is known."""
        nothing = torch.full((1, len(self.schema.features)), torch.nan, dtype=torch.float64)
        distribution_of = self.conditional_models[0].distributions_given(nothing)
        return [distribution_of(index) for index in range(len(self.schema.variables))]

    def keeps_formulas(self, row: int, column: int, value: Any) -> bool | None:
        """Say whether a number in this cell would keep the constraints that compute it or from it, if any apply."""
        name = self.table.columns[column].name
        constraints = [
            each
            for each in self.constraints
            if each.computes and not each.spans_rows and name in each.fields
        ]
        if not constraints or not isinstance(self.table.columns[column], NumericColumn):
            return None
        records = self.records.at(slice(row, row + 1)).replacing(name, float(value))
        kept = [not each.violations(records)[0] for each in constraints if each.applies(records)[0]]
        return all(kept) if kept else None

    def missing_share(self, name: str) -> float:
        """Return how often a field is missing: in a saved model's training data, or else in this table."""
        index = self.fields[name].variable
        if self.model is None or not self.conditional_models or index is None:
            return float(np.isnan(self.records[name]).mean())
        return float(self.marginals[index].missing[0])

    def plain(self, name: str, value: float, row: int) -> Any:
        """Return a field's value as a plain value of its column's type. ``row`` lends a time its zone."""
        table = self.table
        records = self.records
        kind, (own, *_), _ = records.fields[name]
        column = table.columns[table.place[own]]
        variable = records.variable(name)
        if not np.isfinite(value):
            return None
        if isinstance(variable, Category) and value >= 0:
            return variable.labels[int(value)]
        if kind in ("key", "category"):
            return table.value(int(np.argmax(records[name] == value)), table.place[own])
        if name != own:
            value += records[str(self.schema.anchor)][row]
        return plain_value(column, value, table.parsed[own].offsets, row)
