"""Splitting rows for training, early stopping, calibration and cross-fitting.

A resumed run splits its rows again and checks their digest, so the random numbers that each method
draws are part of the model format.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from ddde.arrays import Array
from ddde.errors import InputError
from ddde.structure.duplicates import groups_of
from ddde.structure.row_index import NO_KEY

MIN_ROWS = 5
MAX_VALIDATION = 4096
MAX_CALIBRATION = 50_000


def calibration_size(rows: int) -> int:
    """Return a fifth of the rows, or up to a third where that reaches the 99 which a 1% rate needs."""
    return min(max(rows // 5, 99 if rows >= 297 else 0), MAX_CALIBRATION)


@dataclass
class Splitter:
    """Splits ``rows`` rows, so that those held out stand to the others as new rows will.

    Attributes:
        duplicates: A number for each row, counted from 0 and equal for equal rows. They stay
            together, so that memorising a row earns nothing.
        entities: A key for each row, or ``NO_KEY``. The rows of one entity stay together.
        times: If given, :meth:`holdout` takes the latest rows.
    """

    rows: int
    rng: np.random.Generator
    duplicates: Array | None = None
    entities: Array | None = None
    times: Array | None = None

    @classmethod
    def of(cls, values: Array, rng: np.random.Generator, entities: Array | None = None) -> Self:
        """Make a splitter that finds the duplicates among rows (n, d)."""
        return cls(len(values), rng, groups_of([*values.T]), entities)

    def _groups(self) -> tuple[Array, Array]:
        """Return each row's group of duplicates, and whether that is small enough to keep together."""
        group = np.arange(self.rows) if self.duplicates is None else self.duplicates
        return group, np.bincount(group)[group] <= max(5, self.rows / 200)

    def _entity_ranks(self, entities: Array, size: int) -> Array:
        """Draw a uniform for each entity. One that would fill most of ``size`` rows is split by row."""
        group = pd.factorize(entities)[0]
        whole = (entities != NO_KEY) & (np.bincount(group)[group] <= max(0.75 * size, 1))
        return np.where(whole, self.rng.random(self.rows)[group], self.rng.random(self.rows))

    def _random_ranks(self, size: int) -> Array:
        """Draw a uniform for each row, shared by the rows that stay together in parts of this size."""
        if self.entities is not None:
            return self._entity_ranks(self.entities, size)
        group, together = self._groups()
        return np.where(~together, self.rng.random(self.rows), self.rng.random(self.rows)[group])

    def holdout(self, size: int) -> tuple[Array, Array]:
        """Return the positions of the rows to fit, and of about ``size`` rows to test or calibrate on."""
        if self.rows < MIN_ROWS:
            raise InputError(f"There are {self.rows} rows; fitting needs at least {MIN_ROWS}.")
        rank = self.rng.permutation(self.rows).argsort() / self.rows
        if self.times is not None:
            order = np.lexsort((rank, np.nan_to_num(self.times, nan=-np.inf)))
            rank = order.argsort() / self.rows
        if self.entities is not None:
            by_entity = self._entity_ranks(self.entities, size)
            rank = by_entity if self.times is None else np.maximum(by_entity, rank)
        group, together = self._groups()
        first = np.unique(group, return_index=True)[1][group]
        rank = np.where(together, rank[first], rank)
        held_out = rank >= np.append(np.sort(rank), np.inf)[self.rows - size]
        return np.flatnonzero(~held_out), np.flatnonzero(held_out)

    def validation(self) -> tuple[Array, Array]:
        """Return the positions of the training rows, and of about a tenth to stop on, in random order."""
        size = min(max(self.rows // 10, min(20, self.rows // 5), 1), MAX_VALIDATION)
        rank = self._random_ranks(2 * size)
        order = np.argsort(rank, kind="stable")
        if self.entities is not None:
            size = int((rank <= rank[order[size - 1]]).sum())
        return np.sort(order[size:]), self.rng.permutation(order[:size])

    def folds(self, count: int, strata: Array | None = None) -> Array:
        """Return each row's fold. With ``strata``, each of those is dealt out evenly, row by row."""
        if strata is not None:
            order = self.rng.permutation(self.rows)
            turn = pd.Series(strata[order]).groupby(strata[order]).cumcount().to_numpy()
            return np.asarray(turn[order.argsort()] % count)
        rank = self._random_ranks(self.rows // count)
        return np.searchsorted(np.sort(rank), rank) * count // self.rows
