"""What is usual for each known entity, in the columns where entities differ.

A number is put on a normal scale by its quantiles, and follows Student's t around the entity's own
mean. A category keeps to the entity's commonest level, about as often as it has so far.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
from scipy import special

from ddde.arrays import Array
from ddde.schema.quantiles import COMMON, once_each, ranked, shared_quantiles
from ddde.structure.row_index import NO_KEY, owners_of

# Of an entity with fewer rows only the digest is kept: their mean would be little but the rows.
MIN_ROWS = 5
# An entity's own spread counts for as much as the pooled one once it has this many rows.
PRIOR_ROWS = 8
# Entities differ in a column if knowing the entity leaves less than this share of the doubt.
TELLING = 0.7
LEVELS = np.linspace(0.002, 0.998, 41)
LEAST_VARIANCE = 0.05**2


@dataclass
class EntityBaselines:
    """Arrays are (entities, columns) unless they say otherwise.

    Attributes:
        keys: The entities' digests, ascending.
        variables: Each column's variable.
        quantiles: (columns, levels); NaN for a category.
        usual: The mean on the normal scale, or the commonest level.
        deviations: The sum of squares around it, or the number of rows of other levels.
        pooled: What ``deviations`` comes to for one row, over all entities, (columns,).
    """

    keys: Array
    variables: Array
    quantiles: Array
    count: Array
    usual: Array
    deviations: Array
    pooled: Array

    @classmethod
    def fit(cls, entities: Array, values: Array, numbers: list[int], levels: list[int]) -> Self:
        """``numbers`` and ``levels`` are the variables that may have baselines."""
        variables = np.array([*numbers, *levels], int)
        quantiles = np.full((len(variables), len(LEVELS)), np.nan)
        for row, column in zip(quantiles, values[:, numbers].T, strict=False):
            owners = owners_of(entities)
            # A few machines that a user names as entities are no individuals.
            known = (ranked if len(np.unique(owners)) >= COMMON else once_each)(column, owners)
            row[:] = shared_quantiles(known, LEVELS) if len(known) else 0
        empty = np.zeros(0)
        baselines = cls(empty, variables, quantiles, empty, empty, empty, empty).of(
            entities, values, 2
        )
        overall = baselines.of(np.ones_like(entities), values, 2)
        within = baselines.deviations.sum(0) / (baselines.count - 1).clip(0).sum(0).clip(1)
        kept = within < TELLING * overall.deviations[0] / overall.count[0].clip(1)
        kept &= (baselines.count >= MIN_ROWS).any(0)
        chosen = replace(baselines, variables=variables[kept], quantiles=quantiles[kept])
        return replace(chosen, pooled=within[kept]).of(entities, values)

    @property
    def _is_number(self) -> Array:
        return np.asarray(np.isfinite(self.quantiles[:, 0]))

    def _scaled(self, values: Array) -> Array:
        found = values[:, self.variables]
        found[np.isinf(found)] = np.nan
        for j in np.flatnonzero(self._is_number):
            # Equal quantiles share the middle of their scores.
            scale = pd.Series(special.ndtri(LEVELS)).groupby(self.quantiles[j]).mean()
            found[:, j] = np.interp(found[:, j], scale.index, scale) + 0 * found[:, j]
        return np.asarray(found)

    def of(self, entities: Array, values: Array, least: int = MIN_ROWS) -> Self:
        """Compute the baselines of the same columns in these rows."""
        keyed = entities != NO_KEY
        keys, entity = np.unique(entities[keyed], return_inverse=True)
        found = np.zeros((3, len(keys), len(self.variables)))
        for j, column in enumerate(self._scaled(values[keyed]).T):
            rows = pd.DataFrame({"entity": entity, "value": column}).dropna()
            own = rows.groupby("entity")["value"]
            if self._is_number[j]:
                usual = own.mean()
                deviations = own.var(ddof=0) * own.size()
            else:
                top = rows.value_counts().reset_index().groupby("entity").first()
                usual = top["value"]
                deviations = own.size() - top["count"]
            found[:, usual.index, j] = own.size(), usual, deviations
        count, usual, deviations = found * (found[0] >= least)
        return replace(self, keys=keys, count=count, usual=usual, deviations=deviations)

    def knows(self, entities: Array) -> Array:
        return np.isin(entities, self.keys)

    def surprises(self, entities: Array, values: Array) -> tuple[Array, Array]:
        """-log p of each cell, or NaN where there is no baseline; and the baseline in the user's units."""
        place = pd.Index(self.keys).get_indexer(entities)
        count = np.where(place[:, None] >= 0, self.count[place], 0)
        count = np.where(count > 0, count, np.nan)
        usual = self.usual[place]
        deviations = self.deviations[place]
        found = self._scaled(values)
        freedom = PRIOR_ROWS + count - 1
        variance = ((PRIOR_ROWS * self.pooled + deviations) / freedom).clip(LEAST_VARIANCE)
        t = np.abs(found - usual) / np.sqrt(variance * (1 + 1 / count))
        other = (deviations + 2 * self.pooled.clip(1e-3)) / (count + 2)
        chance = np.where(
            self._is_number, 2 * special.stdtr(freedom, -t), np.where(t > 0, other, 1)
        )
        for j in np.flatnonzero(self._is_number):
            usual[:, j] = np.interp(usual[:, j], special.ndtri(LEVELS), self.quantiles[j])
        return -np.log(chance.clip(1e-300)) + 0 * t, usual

    def added(self, new: Self) -> Self:
        """Merge in the baselines of later rows, which :meth:`of` gave."""
        keys = np.union1d(self.keys, new.keys)
        both = []
        for baselines in (self, new):
            both.append(np.zeros((3, len(keys), len(self.variables))))
            both[-1][:, np.searchsorted(keys, baselines.keys)] = (
                baselines.count,
                baselines.usual,
                baselines.deviations,
            )
        (n, a, s), (m, b, t) = both
        mean = (n * a + m * b) / (n + m).clip(1)
        squares = s + t + n * (a - mean) ** 2 + m * (b - mean) ** 2
        level = np.where(n - s > m - t, a, b)
        others = n + m - (n - s) * (a == level) - (m - t) * (b == level)
        usual, deviations = np.where(self._is_number, [mean, squares], [level, others])
        count, usual, deviations = np.array([n + m, usual, deviations]) * (n + m >= MIN_ROWS)
        return replace(self, keys=keys, count=count, usual=usual, deviations=deviations)
