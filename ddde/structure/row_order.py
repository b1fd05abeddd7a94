"""Rows put in order, one run for each entity."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from ddde.arrays import Array


@dataclass(frozen=True)
class RowOrder:
    """``rows`` are positions in the table; ``keys`` and ``times`` are theirs."""

    rows: Array
    keys: Array
    times: Array

    @classmethod
    def of(cls, keys: Array, times: Array) -> Self:
        """A row without a time has no place in it."""
        timed = np.flatnonzero(np.isfinite(times))
        # In a file that starts with its latest row, rows of one time are backwards too.
        timed = timed[:: -1 if np.sign(np.diff(times[timed])).sum() < 0 else 1]
        rows = timed[np.lexsort((times[timed], keys[timed]))]
        return cls(rows, keys[rows], times[rows])

    def __len__(self) -> int:
        return len(self.rows)

    def where(self, kept: Array) -> Self:
        return type(self)(self.rows[kept], self.keys[kept], self.times[kept])

    def known(self, column: Array) -> tuple[Self, Array]:
        """Return the order of the rows that have a value in a column of the table, and those values."""
        values = column[self.rows]
        kept = np.isfinite(values)
        return (self, values) if kept.all() else (self.where(kept), values[kept])

    @cached_property
    def depth(self) -> Array:
        """How many rows of its entity come before each."""
        return since_change(self.keys)

    @cached_property
    def group(self) -> Array:
        """Each row's entity, counted from 0."""
        return np.asarray(np.cumsum(self.depth == 0) - 1)

    def back(self, values: Array, steps: int) -> Array:
        """The value that many rows earlier, or else the entity's first."""
        return np.asarray(values[np.arange(len(values)) - self.depth.clip(max=steps)])

    def steps(self, values: Array) -> Array:
        """The changes between an entity's rows."""
        return np.asarray(np.diff(values)[self.depth[1:] > 0])

    def centred(self, values: Array) -> Array:
        return np.asarray(values - pd.Series(values).groupby(self.group).transform("mean"))


def since_change(values: Array) -> Array:
    """How many equal values come just before each."""
    index = np.arange(len(values))
    first = np.concatenate([[True], values[1:] != values[:-1]])[: len(values)]
    return np.asarray(index - np.maximum.accumulate(index * first))
