"""Splitting rows for training, early stopping, calibration and cross-fitting.

A resumed run splits its rows again and checks their digest, so the random numbers that each method
draws are part of the model format.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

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

    def _first_copies(self) -> Array:
        """Return the row that each row follows: the first of its duplicates, or itself."""
        group, together = self._groups()
        first = np.unique(group, return_index=True)[1][group]
        return np.where(together, first, np.arange(self.rows))

    def _entity_groups(self, entities: Array, size: int) -> tuple[Array, Array]:
        """Return each row's entity, and whether it stays whole. One that would fill most of ``size`` rows does not."""
        group = pd.factorize(entities)[0]
        return group, (entities != NO_KEY) & (np.bincount(group)[group] <= max(0.75 * size, 1))

    def _entity_ranks(self, entities: Array, size: int) -> Array:
        """Draw a uniform for each entity that stays whole, and for each other row."""
        group, whole = self._entity_groups(entities, size)
        return np.where(whole, self.rng.random(self.rows)[group], self.rng.random(self.rows))

    def _leaders(self, size: int) -> Array:
        """Return the first row of each row's group: its entity, its copies, and their entities in turn.

        Where chance copies would join most of ``size`` rows into one group, entities alone decide.
        """
        copies = self._first_copies()
        if self.entities is None:
            return copies
        rows = np.arange(self.rows)
        entity, whole = self._entity_groups(self.entities, size)
        first = np.where(whole, np.unique(entity, return_index=True)[1][entity], rows)
        links = coo_array(
            (np.ones(2 * self.rows), (np.tile(rows, 2), np.append(first, copies))), (self.rows,) * 2
        )
        group = connected_components(links, directed=False)[1]
        is_small = np.bincount(group)[group] <= max(0.75 * size, 1)
        return np.where(is_small, np.unique(group, return_index=True)[1][group], first)

    def _in_turn(self, count: int, strata: Array, leader: Array) -> Array:
        """Deal each stratum's groups out in turn. A group's stratum is that of its first row."""
        leaders, follows = np.unique(leader, return_inverse=True)
        order = self.rng.permutation(len(leaders))
        shuffled = pd.Series(strata[leaders][order])
        turn = shuffled.groupby(shuffled).cumcount().to_numpy()
        groups = shuffled.groupby(shuffled).transform("size").to_numpy()
        rows = shuffled.map(pd.Series(strata).value_counts()).to_numpy()
        # Rows enough for every fold, in too few groups, are spread as far as the last fold.
        spread = (turn + 1) * count // groups - 1
        fold = np.where((groups < count) & (rows >= count), spread, turn % count)
        return np.asarray(fold[order.argsort()][follows])

    def _dealt(self, count: int, strata: Array) -> Array:
        """Deal whole groups, but deal by row any stratum that would then lie in one fold."""
        rows = np.arange(self.rows)
        leader = self._leaders(self.rows // count)
        fold = self._in_turn(count, strata, leader)
        is_stuck = pd.Series(fold).groupby(strata).transform("nunique").to_numpy() == 1
        if (leader == rows).all() or not is_stuck.any():
            return fold
        return np.where(is_stuck, self._in_turn(count, strata, rows), fold)

    def _random_ranks(self, size: int) -> Array:
        """Draw a uniform for each row, shared by the rows that stay together in parts of this size."""
        if self.entities is not None:
            return self._entity_ranks(self.entities, size)[self._leaders(size)]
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
        rank = rank[self._first_copies()]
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
        """Return each row's fold. With ``strata``, each of those is dealt out evenly."""
        if strata is not None:
            return self._dealt(count, strata)
        rank = self._random_ranks(self.rows // count)
        return np.searchsorted(np.sort(rank), rank) * count // self.rows
