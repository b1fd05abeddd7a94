"""Rows that a table holds twice. A blank in one copy is filled from the other."""

from collections.abc import Iterator
from itertools import combinations

import numpy as np
import pandas as pd

from ddde.arrays import Array

# Copies are looked up by each pair of this many columns, since any one column may be blank.
KEY_COLUMNS, CANDIDATES = 5, 3
# A column is copied if rows that agree on all else agree on it this often, in this many pairs.
AGREEMENT, MIN_PAIRS = 0.9, 20


class Twins:
    """Over a schema's values, (n, variables)."""

    def __init__(self, values: Array) -> None:
        self.values = values = np.where(np.isinf(values), np.nan, values)
        shares = [pd.Series(column).value_counts(normalize=True) for column in values.T]
        # How unlikely two rows are to agree on each column by chance, in nats.
        self.rarity = -np.log([(each**2).sum() or 1.0 for each in shares])
        self.keys = [*combinations(np.argsort(-self.rarity, kind="stable")[:KEY_COLUMNS], 2)]
        agreed, compared = np.zeros((2, values.shape[1]))
        for rows, twins in self._candidates(values):
            same, differs = self._compared(values[rows[rows < twins]], twins[rows < twins])
            on_the_rest = (same @ self.rarity)[:, None] - same * self.rarity
            alike = (differs.sum(1, keepdims=True) == differs) & self._beyond_chance(on_the_rest)
            agreed += (same & alike).sum(0)
            compared += ((same | differs) & alike).sum(0)
        self.copied = (agreed >= AGREEMENT * compared) & (compared >= MIN_PAIRS)

    def _beyond_chance(self, nats: Array) -> Array:
        """Columns are not independent, so twice what one match among the rows would need."""
        return np.asarray(nats > 2 * np.log(len(self.values)))

    def _candidates(self, values: Array) -> Iterator[tuple[Array, Array]]:
        for key in map(list, self.keys):
            asked, stored = (
                pd.DataFrame(each[:, key]).dropna().reset_index() for each in (values, self.values)
            )
            pairs = asked.merge(stored.groupby([0, 1]).head(CANDIDATES), on=[0, 1])
            yield pairs["index_x"].to_numpy(), pairs["index_y"].to_numpy()

    def _compared(self, values: Array, twins: Array) -> tuple[Array, Array]:
        same = values == self.values[twins]
        return same, ~same & ~np.isnan(values) & ~np.isnan(self.values[twins])

    def lookup(self, values: Array) -> Array:
        """What copies of these rows hold in their blanks, and NaN elsewhere."""
        found = np.full(values.shape, np.nan)
        for rows, twins in self._candidates(values) if self.copied.any() else ():
            same, differs = self._compared(values[rows], twins)
            alike = ~differs.any(1) & self._beyond_chance(same @ self.rarity)
            given = self.values[twins[alike]]
            pair, column = np.nonzero(
                np.isnan(values[rows[alike]]) & ~np.isnan(given) & self.copied
            )
            found[rows[alike][pair], column] = given[pair, column]
        return found
