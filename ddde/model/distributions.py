"""What ``conditional`` returns: one distribution a row, in the user's units."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from ddde.arrays import Array
from ddde.errors import InputError
from ddde.schema.variables import NOVEL


def _checked_levels(q: Any) -> Array:
    levels = np.asarray(q, float)
    if not ((levels >= 0) & (levels <= 1)).all():
        raise InputError(f"A quantile's level lies between 0 and 1; got {q}.")
    return levels


@dataclass(frozen=True)
class Allowed:
    """What a draw may be: within ``low`` and ``high`` or, for a category, one of any ``levels``; or ``missing``."""

    low: float = -np.inf
    high: float = np.inf
    levels: tuple[int, ...] | None = None
    missing: bool = True

    def has(self, values: Array) -> Array:
        inside = (values >= self.low) & (values <= self.high)
        inside = inside if self.levels is None else np.isin(values, self.levels)
        return np.where(np.isnan(values), self.missing, inside)


class Draw(NamedTuple):
    """One value for each row, its log-probability without the restriction, and the chance of what was allowed."""

    values: Array
    log_prob: Array
    chance: Array


class Distribution:
    """For n rows. ``cdf`` and ``log_prob`` broadcast y against the rows, as scipy's distributions do."""

    def __len__(self) -> int:
        raise NotImplementedError

    def inverse(self, u: Array) -> Array:
        """The schema's values at levels u (points, n)."""
        raise NotImplementedError

    def best_guess(self) -> Array:
        """The schema's value to put in a missing value, (n,)."""
        raise NotImplementedError

    def draws(self, count: int, rng: np.random.Generator) -> Array:
        return self.inverse(rng.random((count, len(self))))

    def _shown(self, values: Array) -> Array:
        return values

    def quantile(self, q: Any) -> Array:
        """(n,) for one level, and (levels, n) for several."""
        levels = _checked_levels(q)
        found = self.inverse(np.broadcast_to(levels.reshape(-1, 1), (levels.size, len(self))))
        return self._shown(found.reshape(*levels.shape, len(self)))

    def sample(self, n: int = 1, random_state: Any = None) -> Array:
        """Draws of shape (n, rows)."""
        return self._shown(self.draws(n, np.random.default_rng(random_state)))

    def _against_rows(self, function: Callable[[Array], Array], y: Array) -> Array:
        if y.ndim and len(self) > 1 and y.shape[-1] not in (1, len(self)):
            raise InputError(
                f"y has shape {y.shape}; its last length must be 1 or the {len(self)} rows."
            )
        shape = np.broadcast_shapes(y.shape, (len(self),))
        return function(np.broadcast_to(y, shape).reshape(-1, len(self))).reshape(shape)


class VariableDistribution(Distribution):
    """The distribution of one variable where it is present. ``missing`` is the chance that it is not, (n,)."""

    missing: Array

    def log_prob_of_values(self, values: Array) -> Array:
        """Return the log-probability of the schema's values, (points, n)."""
        raise NotImplementedError

    def _within(self, allowed: Allowed, u: Array) -> tuple[Array, Array]:
        """Return the allowed values at levels u (n,) of their own distribution, and their total chance."""
        raise NotImplementedError

    def draw(self, rng: np.random.Generator, allowed: Allowed) -> Draw:
        values, chance = self._within(allowed, rng.random(len(self)))
        missing = self.missing * allowed.missing
        chance = missing + (1 - self.missing) * chance
        is_missing = rng.random(len(self)) * chance < missing
        present = (1 - self.missing) * np.exp(self.log_prob_of_values(values[None])[0])
        log_prob = np.log(np.where(is_missing, missing, present).clip(1e-300))
        return Draw(np.where(is_missing, np.nan, values), log_prob, chance)


@dataclass
class LevelDistribution(VariableDistribution):
    """A probability for each level of a category, or the one value of a constant.

    Attributes:
        chances: (levels, n).
        values: The schema's value for each level.
        amounts: Each level as a number, if they all are numbers or truth values.
        find: From cells to the schema's values.
    """

    column: str
    chances: Array
    missing: Array
    values: Array
    labels: list[Any]
    amounts: Array | None
    find: Callable[[Array], Array]
    index: Any = None

    def __len__(self) -> int:
        return int(self.chances.shape[1])

    def at(self, rows: slice | Array) -> Self:
        return replace(self, chances=self.chances[:, rows], missing=self.missing[rows])

    def _amounts(self) -> Array:
        if self.amounts is None:
            raise InputError(
                f"The levels of {self.column!r} have no order; use probabilities() or mode()."
            )
        return self.amounts

    def _shown(self, values: Array) -> Array:
        return np.asarray(pd.Series(self.labels).to_numpy()[np.searchsorted(self.values, values)])

    def inverse(self, u: Array) -> Array:
        order = np.arange(len(self.values)) if self.amounts is None else self.amounts.argsort()
        cumulative = self.chances[order].cumsum(0)[:-1]
        return np.asarray(self.values[order[[(cumulative < level).sum(0) for level in u]]]).reshape(
            u.shape
        )

    def best_guess(self) -> Array:
        return np.asarray(self.values[self.chances.argmax(0)])

    def _within(self, allowed: Allowed, u: Array) -> tuple[Array, Array]:
        cumulative = (self.chances * allowed.has(self.values)[:, None]).cumsum(0)
        return self.values[(cumulative[:-1] < u * cumulative[-1]).sum(0)], cumulative[-1]

    def mode(self) -> Array:
        """The likeliest level of each row."""
        return self._shown(self.best_guess())

    def probabilities(self) -> pd.DataFrame:
        """A column for each level; each row sums to 1."""
        return pd.DataFrame(self.chances.T, self.index, self.labels)

    def mean(self) -> Array:
        return np.asarray(self._amounts() @ self.chances)

    def quantile(self, q: Any) -> Array:
        self._amounts()
        return super().quantile(q)

    def cdf(self, y: Any) -> Array:
        return self._against_rows(
            lambda y: (self.chances[:, None] * (self._amounts()[:, None, None] <= y)).sum(0),
            np.asarray(y, float),
        )

    def log_prob_of_values(self, values: Array) -> Array:
        """Return the log-probabilities of the schema's values, (points, n)."""
        level = np.searchsorted(self.values, values).clip(max=len(self.values) - 1)
        chance = np.take_along_axis(self.chances, level, 0)
        chance = np.where(self.values[level] == values, chance, NOVEL)
        return np.where(np.isnan(values), np.nan, np.log(chance))

    def log_prob(self, y: Any) -> Array:
        """A level that the fit never saw gets 1e-6."""
        cells = np.asarray(y, object)
        return self._against_rows(
            self.log_prob_of_values, self.find(cells.ravel()).reshape(cells.shape)
        )
