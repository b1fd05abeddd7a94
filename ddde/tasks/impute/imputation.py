"""What belongs in a table's missing cells: a best guess, bounds, or joint draws.

Constraints are solved first. The conditionals and the neighbours predict what is left, and those
predictions are then made to keep the constraints too.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd
from torch import Tensor

from ddde.arrays import Array
from ddde.constraints.base import Constraint
from ddde.constraints.collection import ConstraintSet
from ddde.constraints.records import UNKNOWN, Records, names_of
from ddde.constraints.solver import Solver
from ddde.io.tables import Chunk
from ddde.model.conditional_model import CellDistribution, ConditionalModel
from ddde.model.distributions import Allowed
from ddde.model.fitted import standardised
from ddde.schema import time_features
from ddde.schema.cells import Parsed
from ddde.schema.columns import as_modelled
from ddde.schema.variables import Category, Number
from ddde.structure import neighbours
from ddde.structure.duplicates import marks_of
from ddde.tasks.impute.pooling import NeighbourPool, Prediction

# Where this share of a column is missing, that says more of a row than a guess at the value would.
SPARSE = 0.25


@dataclass
class ImputationModel:
    """All that predicts a missing value.

    Attributes:
        constraints: A saved model's. With None they are discovered in the rows to fill, which then
            also supply the neighbours.
        pool: Fitted rows to take the neighbours from instead.
        rules: The text of any stated rules.
        trained: The standardised rows that the conditionals were trained on, if those supply the neighbours.
    """

    conditional_model: ConditionalModel
    constraints: ConstraintSet | None
    pool: NeighbourPool | None = None
    seed: int = 0
    rules: str = ""
    trained: Tensor | None = None


@dataclass(frozen=True)
class FillPolicy:
    """Which missing values stay missing.

    Attributes:
        keep: Those of these columns.
        inapplicable: Whether those stay that the other columns say do not apply.
        min_probability: Those of a category in which no level has this probability.
    """

    keep: Sequence[str] = ()
    inapplicable: bool = False
    min_probability: float = 0.0


@dataclass
class Imputation:
    """The missing cells of one chunk. Its methods give new cells by column, indexed by position.

    Attributes:
        wanted: The cells to fill, (n, variables).
        solved: The values with what constraints give, and ``certainty`` the chance of each.
        open: The wanted cells that are left to predict.
    """

    model: ImputationModel
    chunk: Chunk
    parsed_columns: Mapping[str, Parsed]
    policy: FillPolicy = field(default_factory=FillPolicy)

    def __post_init__(self) -> None:
        self.conditional_model = self.model.conditional_model
        self.schema = schema = self.conditional_model.schema
        values = schema.values(self.parsed_columns)
        # A date itself is not modelled, so an hour or a weekday fills nothing.
        self.fillable = [
            v.part == "since"
            or (v.part == "value" and v.column not in self.policy.keep and v.has_values)
            for v in schema.variables
        ]
        self.wanted = np.isnan(values) & self.fillable
        self.records = Records.of_chunk(schema, self.chunk, self.parsed_columns, values)
        self.constraints = self.model.constraints or ConstraintSet()
        if self.model.constraints is None and self.wanted.any():
            self.constraints = ConstraintSet.discover(self.records)
        self.constraints = self.constraints.under(self.model.rules, schema)
        self.stated = self.constraints.stated(schema)
        kept = [c for c in self.constraints if self.policy.inapplicable or not c.of_presence]
        # What a user states is solved first, and enforced last.
        self.constraints = ConstraintSet([*self.stated, *kept, *self.stated])

        names = names_of(schema.variables)
        lacking = np.flatnonzero(self.wanted.any(0))
        asked = {names[index]: self.wanted[:, index] for index in lacking}
        values[self.wanted] = UNKNOWN
        chances = self.constraints.solve(self.records, asked)
        self.certainty = np.zeros(values.shape)
        for index in lacking:
            self.certainty[:, index] = chances[names[index]]
        self.open = self.wanted & np.isinf(values)
        values[self.open] = np.nan
        self.solved = values

    def records_with(self, values: Array, rows: Array | slice = slice(None)) -> Records:
        """Return the records of some rows, with these values for their variables."""
        records = self.records.at(np.arange(len(self.records))[rows])
        records.arrays |= {
            n: values[:, f.variable] for n, f in records.fields.items() if f.variable is not None
        }
        for name, own in records.fields.items():
            if name != own.columns[0]:
                changed = np.flatnonzero(self.wanted[rows, own.variable])
                records.assign(name, changed, records[name][changed])
        return records

    def _first_guesses(self, rows: Array) -> tuple[dict[int, CellDistribution], Records]:
        """Return each variable's conditional on its open cells among some rows, and those rows with its guesses."""
        completed = self.solved[rows]
        incomplete = self.open[rows].any(1)
        of_incomplete = self.conditional_model.distributions(completed[incomplete])
        distributions = {}
        for index in np.flatnonzero(self.open[rows].any(0)).tolist():
            own = self.open[rows, index]
            distributions[index] = of_incomplete(index).at(own[incomplete])
            if self.wanted[:, index].mean() < SPARSE:
                completed[own, index] = distributions[index].best_guess()
        return distributions, self.records_with(completed, rows)

    def _pool(self, rows: Array, completed: Records, positions: bool) -> NeighbourPool:
        assert self.model.trained is not None
        given = np.where(self.wanted[rows], np.nan, self.solved[rows])
        marks = marks_of([*standardised(self.schema, given).numpy().T])
        unseen = ~np.isin(marks, marks_of([*self.model.trained.numpy().T]))
        return NeighbourPool(
            self.conditional_model, self.solved[rows], completed, unseen, positions, self.model.seed
        )

    def pool(self, rows: Array) -> NeighbourPool:
        """Return some of these rows as the neighbours of others, whose positions mean nothing to them."""
        return self._pool(rows, self._first_guesses(rows)[1], positions=False)

    def _predict(self, rows: Array) -> list[tuple[int, Array, Prediction]]:
        distributions, completed = self._first_guesses(rows)
        pool = self.model.pool
        if pool is None and self.model.constraints is None and distributions:
            pool = self._pool(rows, completed, positions=True)
        features = pool.features(completed) if pool else np.zeros((len(rows), 0))

        def predict(index: int) -> list[tuple[int, Array, Prediction]]:
            own = np.flatnonzero(self.open[rows, index])
            distribution = distributions[index]
            if pool is None:
                return [(index, rows[own], Prediction(distribution))]
            parts = pool.predict(index, distribution, features[own], own)
            return [(index, rows[some], prediction) for some, prediction in parts]

        return [each for parts in neighbours.in_threads(predict, distributions) for each in parts]

    @cached_property
    def predictions(self) -> list[tuple[int, Array, Prediction]]:
        """Each variable with some of its open rows, and their prediction."""
        return [
            each for rows in neighbours.blocks(*self.solved.shape) for each in self._predict(rows)
        ]

    @cached_property
    def chances(self) -> Array:
        """The probability of each new level, (n, variables)."""
        chances = self.certainty.copy()
        for index, rows, prediction in self.predictions:
            chances[rows, index] = prediction.chance()
        return chances

    def _consistent(
        self, values: Array, rows: Array | slice, constraints: Sequence[Constraint]
    ) -> Array:
        solver = Solver(self.constraints, self.records_with(values, rows), ~self.open[rows])
        solver.force([*self.constraints.computing, *constraints])
        return values

    @cached_property
    def guessed(self) -> Array:
        """The values with each best guess, (n, variables)."""
        values = self.solved.copy()
        for index, rows, prediction in self.predictions:
            values[rows, index] = prediction.best_guess()
        values[self.unsure] = np.nan
        return self._consistent(values, slice(None), self.constraints.constraints)

    @cached_property
    def unsure(self) -> Array:
        """The cells that stay missing because no level is likely enough, (n, variables)."""
        return np.asarray(self.open & (self.chances < self.policy.min_probability))

    @cached_property
    def inapplicable(self) -> Array:
        """The cells that stay missing because they do not apply, (n, variables)."""
        return np.asarray(self.wanted & np.isnan(self.guessed) & ~self.unsure)

    def drawn(self, rows: Array, rng: np.random.Generator) -> Array:
        """Return one joint draw for each of the rows, which may repeat."""
        values = self.solved[rows]
        order = rng.permutation(values.shape[1]).tolist()
        present = dict.fromkeys(order, Allowed(missing=False))
        self.conditional_model.sample(values, self.open[rows], order, rng, present)
        for index, own, prediction in self.predictions:
            places = np.flatnonzero(np.isin(rows, own))
            values[places, index] = prediction.adjusted(
                values[places, index], np.searchsorted(own, rows[places]), rng
            )
        return self._consistent(
            values, rows, [each for each in self.constraints if not each.spans_rows]
        )

    def cells(
        self, values: Array, rows: Array | None = None, are_bounds: bool = False
    ) -> dict[str, pd.Series]:
        """Return the new cells among the values of some rows, by default all. Every fillable column has an entry.

        Args:
            are_bounds: Whether they are ends of intervals, which only numbers and times have. A time's
                bound gives no further ones, as a filled time does.
        """
        schema = self.schema
        rows = np.arange(len(values)) if rows is None else rows
        is_new = self.wanted[rows] & ~np.isnan(values)
        new = {}
        gaps = {}
        for index, variable in enumerate(schema.variables):
            own = np.flatnonzero(is_new[:, index])
            if variable.part == "since":
                gaps[variable.column] = np.where(is_new[:, index], values[:, index], np.nan)
            elif self.fillable[index] and (isinstance(variable, Number) or not are_bounds):
                typed = schema.by_name[variable.column].typed_values(variable, values[own, index])
                new[variable.column] = pd.Series(typed, own)
        if gaps:
            parsed = {name: each.at(rows) for name, each in self.parsed_columns.items()}
            joined = as_modelled(schema.columns, parsed)
            completed = time_features.completed(str(schema.anchor), joined, gaps, not are_bounds)
            for name, times in completed.items():
                # An open end is not missing, and a date is filled together with its time of day.
                for own_name in filter(None, (name, getattr(schema.by_name[name], "day", None))):
                    new[own_name] = times[np.isnan(parsed[own_name].values[times.index])]
        return {
            name: new[name]
            for name in schema.by_name
            if name in new and name not in self.policy.keep
        }

    def bounds(self, coverage: float) -> dict[str, tuple[pd.Series, pd.Series]]:
        """Return the central interval of each new number or time. A solved one is both of its bounds."""
        ends = np.array([self.guessed] * 2)
        for index, rows, prediction in self.predictions:
            if isinstance(self.schema.variables[index], Number):
                low, high = prediction.interval(coverage)
                guess = self.guessed[rows, index]
                ends[:, rows, index] = np.minimum(low, guess), np.maximum(high, guess)
        for side in ends if self.stated else ():
            solver = Solver(ConstraintSet(), self.records_with(side), ~self.open)
            solver.force(each for each in self.stated if not (each.computes or each.spans_rows))
        low, high = (self.cells(side, are_bounds=True) for side in ends)
        # The longer the gap, the earlier its start.
        return {n: (high[n], low[n]) if n == self.schema.anchor else (low[n], high[n]) for n in low}

    def probabilities(self) -> dict[str, pd.Series]:
        """Return the probability of each new level."""
        found = {}
        for index, variable in enumerate(self.schema.variables):
            if isinstance(variable, Category) and self.fillable[index]:
                rows = np.flatnonzero(self.wanted[:, index] & ~np.isnan(self.guessed[:, index]))
                found[variable.column] = pd.Series(self.chances[rows, index], rows)
        return found
