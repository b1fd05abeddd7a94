"""What belongs in a table's blanks: a best guess, bounds, or joint draws."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from ddde.arrays import Array
from ddde.model.asking import Answer, Asking
from ddde.model.distributions import LevelDistribution
from ddde.schema import cells, timestamps
from ddde.schema.cells import Reading
from ddde.schema.columns import as_modelled
from ddde.schema.variables import Category, Constant
from ddde.tasks.twins import AGREEMENT, Twins


@dataclass
class Blanks:
    """The blank cells of some rows. Its methods give new cells by column, indexed by position.

    Attributes:
        keep: Columns whose blanks stay.
        twins: The fitted rows, if they are at hand.
        expected: Columns that get an entry even if these rows have no blank in them.
    """

    asking: Asking
    readings: Mapping[str, Reading]
    keep: Sequence[str] = ()
    expected: Sequence[str] = ()
    twins: Twins | None = None

    def __post_init__(self) -> None:
        schema = self.asking.schema
        self.values = schema.values(self.readings)
        self.keep = [cells.find_column(name, schema.by_name) for name in self.keep]
        # A date itself is not modelled, so an hour or a weekday fills nothing.
        fillable = [
            v.part == "since" or (v.part == "value" and v.column not in self.keep and v.has_values)
            for v in schema.variables
        ]
        self.wanted = np.isnan(self.values) & fillable
        self.copies = self.twins.lookup(self.values) if self.twins else np.nan * self.values
        timed = schema.anchor in self.expected
        listed = [
            v.column in self.expected or (timed and v.part == "since") for v in schema.variables
        ]
        self.asked = np.flatnonzero(self.wanted.any(0) | (np.array(listed) & fillable)).tolist()

    @cached_property
    def answers(self) -> dict[int, Answer]:
        return dict(self.asking.distributions(self.values, self.wanted, self.asked))

    def _cells(
        self, found: Iterator[tuple[int, Array]], chained: bool = True
    ) -> dict[str, pd.Series]:
        schema, new, gaps = self.asking.schema, {}, {}
        for index, values in found:
            variable, rows = schema.variables[index], np.flatnonzero(self.wanted[:, index])
            values = np.where(np.isnan(copy := self.copies[rows, index]), values, copy)
            if variable.part == "since":
                gaps[variable.column] = np.full(len(self.values), np.nan)
                gaps[variable.column][rows] = values
            else:
                column = schema.by_name[variable.column]
                new[variable.column] = pd.Series(column.written(variable, values), rows)
        if gaps:
            whole = as_modelled(schema.columns, self.readings)
            for name, times in timestamps.completed(
                str(schema.anchor), whole, gaps, chained
            ).items():
                # An open end is no blank, and a date is filled together with its time of day.
                for own in filter(None, (name, getattr(schema.by_name[name], "day", None))):
                    new[own] = times[np.isnan(self.readings[own].values[times.index])]
        return {name: new[name] for name in schema.by_name if name in new and name not in self.keep}

    def guesses(self) -> dict[str, pd.Series]:
        return self._cells((index, each.best_guess()) for index, each in self.answers.items())

    def draws(self, rng: np.random.Generator) -> dict[str, pd.Series]:
        """One joint draw: a row's blanks in random order, each given the draws before it."""
        values = np.where(np.isnan(self.copies), self.values, self.copies)
        turn = np.where(self.wanted, rng.random(values.shape), np.inf).argsort(1).argsort(1)
        for now in range(self.wanted.sum(1).max(initial=0)):
            due = self.wanted & (turn == now) & np.isnan(values)
            for index, answer in list(self.asking.distributions(values, due)):
                values[due[:, index], index] = answer.draws(1, rng)[0]
        return self._cells((index, values[self.wanted[:, index], index]) for index in self.asked)

    def bounds(self, coverage: float) -> dict[str, tuple[pd.Series, pd.Series]]:
        """The central interval of each blank number or time."""
        variables, levels = self.asking.schema.variables, [(1 - coverage) / 2, (1 + coverage) / 2]
        ends = {
            index: variables[index].on_grid(answer.quantile(levels))
            for index, answer in self.answers.items()
            if not isinstance(variables[index], Category | Constant)
        }
        low, high = (
            self._cells(((index, both[side]) for index, both in ends.items()), chained=False)
            for side in (0, 1)
        )
        # The longer the gap, the earlier its start.
        anchor = self.asking.schema.anchor
        return {name: (low[name], high[name])[:: -1 if name == anchor else 1] for name in low}

    def chances(self) -> dict[str, pd.Series]:
        """The probability of each guessed level."""
        found = {}
        for index, answer in self.answers.items():
            variable, rows = (
                self.asking.schema.variables[index],
                np.flatnonzero(self.wanted[:, index]),
            )
            if isinstance(answer, LevelDistribution) and isinstance(variable, Category):
                chance = answer.chances.max(0)
                found[variable.column] = pd.Series(
                    np.where(np.isnan(self.copies[rows, index]), chance, AGREEMENT), rows
                )
        return found
