"""What ``conditional`` returns: one distribution a row, in the user's units."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from ddde.arrays import Array
from ddde.density.cell import NumberCell
from ddde.errors import InputError
from ddde.schema.variables import NOVEL, Number, equal

BLOCK_POINTS = 100_000
# Quantiles are bisected in asinh of the standardised value.
BISECTIONS, REACH = 42, 25.0
MAX_VALUES = 1000


def _checked_levels(q: Any) -> Array:
    levels = np.asarray(q, float)
    if not ((levels >= 0) & (levels <= 1)).all():
        raise InputError(f"A quantile's level lies between 0 and 1; got {q}.")
    return levels


class Distribution:
    """For n rows. ``cdf`` and ``log_prob`` broadcast y against the rows, as scipy's distributions do."""

    def __len__(self) -> int:
        raise NotImplementedError

    def inverse(self, u: Array) -> Array:
        """The schema's values at levels u (points, n)."""
        raise NotImplementedError

    def best_guess(self) -> Array:
        """The schema's value to put in a blank, (n,)."""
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


@dataclass
class NumberDistribution(Distribution):
    """A density, or for a count a probability of each number, beside a frequent zero's or cap's own.

    Attributes:
        shares: The probability of an ordinary value, then of each of ``atoms``, (1 + atoms, n).
    """

    variable: Number
    cell: NumberCell
    shares: Array

    def __len__(self) -> int:
        return int(self.shares.shape[1])

    @property
    def atoms(self) -> list[float]:
        return [atom for atom in self.variable.atoms if atom is not None]

    def _blockwise(
        self, function: Callable[[Any, Array], Array], points: Array, cost: int = 1
    ) -> Array:
        """``cost`` is how many points the function evaluates for each that it is given."""
        size = max(BLOCK_POINTS // (cost * max(len(points), 1)), 1)
        parts = [slice(start, start + size) for start in range(0, len(self), size)]
        return np.hstack(
            [points[:, :0]]
            + [
                function(
                    replace(self, cell=self.cell.at(rows), shares=self.shares[:, rows]),
                    points[:, rows],
                )
                for rows in parts
            ]
        )

    def _standard(self, y: Array) -> Tensor:
        return torch.as_tensor(self.variable.standard(y)).nan_to_num().clamp(-1e30, 1e30)

    def _cdf(self, y: Array) -> Array:
        edge = np.floor(y) + 0.5 if self.variable.whole else y
        total = self.shares[0] * self.cell.cdf(self._standard(edge)).numpy()
        for atom, share in zip(self.atoms, self.shares[1:], strict=True):
            total += share * (y >= atom)
        return np.where(np.isnan(y), np.nan, total.clip(0, 1))

    def _log_prob(self, y: Array) -> Array:
        ordinary = self.cell.density(self._standard(y)).numpy() / self.variable.scale
        if self.variable.exact_mass:
            below, above = (self.cell.cdf(self._standard(y + side)).numpy() for side in (-0.5, 0.5))
            # Far out the difference cancels, and the density is as good.
            ordinary = np.where(above - below > 1e-10, above - below, ordinary) * (y == np.rint(y))
        chance = self.shares[0] * ordinary
        for atom, share in zip(self.atoms, self.shares[1:], strict=True):
            chance = np.where(equal(y, atom), share, chance)
        with np.errstate(divide="ignore"):
            return np.where(np.isnan(y), np.nan, np.log(chance))

    def _inverse(self, u: Array) -> Array:
        variable = self.variable
        low, high = np.full(u.shape, -REACH), np.full(u.shape, REACH)
        for _ in range(BISECTIONS):
            middle = (low + high) / 2
            short = self._cdf(variable.centre + variable.scale * np.sinh(middle)) < u
            low, high = np.where(short, middle, low), np.where(short, high, middle)
        below, found = variable.centre + variable.scale * np.sinh([low, high])
        for atom in self.atoms:
            found[(below < atom) & (atom <= found)] = atom
        found = np.rint(found) + 0.0 if variable.whole else found
        return np.asarray(np.clip(found, variable.floor, variable.cap))

    def _mean(self, _: Array) -> Array:
        variable = self.variable
        ordinary = self.cell.mean(variable.exact_mass / variable.scale).numpy()
        total = self.shares[0] * (variable.centre + variable.scale * ordinary)
        return np.asarray(total + np.array(self.atoms) @ self.shares[1:])[None]

    def inverse(self, u: Array) -> Array:
        return self._blockwise(NumberDistribution._inverse, u)

    def draws(self, count: int, rng: np.random.Generator) -> Array:
        tame = replace(self, cell=replace(self.cell, stray=1e-12))
        return self.variable.on_grid(tame.inverse(rng.random((count, len(self)))))

    def cdf(self, y: Any) -> Array:
        """The probability of y or less."""
        return self._against_rows(
            lambda y: self._blockwise(NumberDistribution._cdf, y), np.asarray(y, float)
        )

    def log_prob(self, y: Any) -> Array:
        """The log-density of y, or the log-probability of a count or of a value such as a frequent zero."""
        return self._against_rows(
            lambda y: self._blockwise(NumberDistribution._log_prob, y), np.asarray(y, float)
        )

    def mean(self) -> Array:
        """Without the small share that is kept for wild values, (n,)."""
        return np.asarray(
            self._blockwise(NumberDistribution._mean, np.zeros((1, len(self))), 100)[0]
        )

    def best_guess(self) -> Array:
        """The value that is more likely than not, if there is one, and otherwise the mean."""
        guess = self.variable.on_grid(self.mean())
        for atom, share in zip(self.atoms, self.shares[1:], strict=True):
            guess[share > 0.5] = atom
        if self.variable.exact_mass:
            median = self.quantile(0.5)
            guess = np.where(self.log_prob(median) > math.log(0.5), median, guess)
        return guess

    def probabilities(self) -> pd.DataFrame:
        """For a count: a column for each usual value. The first and last include those beyond them."""
        low, high = int(self.variable.low), int(self.variable.high)
        if not self.variable.whole or high - low >= MAX_VALUES:
            raise InputError(
                f"{self.variable.column!r} has too many values to list; use cdf or log_prob."
            )
        cumulative = (
            self.cdf(np.arange(low, high)[:, None]) if high > low else np.empty((0, len(self)))
        )
        return pd.DataFrame(
            np.diff(cumulative, axis=0, prepend=0, append=1).T, columns=range(low, high + 1)
        )


@dataclass
class LevelDistribution(Distribution):
    """A probability for each level of a category, or the one value of a constant.

    Attributes:
        chances: (levels, n).
        values: The schema's value for each level.
        amounts: Each level as a number, if they all are numbers or truth values.
        find: From cells to the schema's values.
    """

    column: str
    chances: Array
    values: Array
    labels: list[Any]
    amounts: Array | None
    find: Callable[[Array], Array]
    index: Any = None

    def __len__(self) -> int:
        return int(self.chances.shape[1])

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
        """For the schema's values, (points, n)."""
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


@dataclass
class TimeDistribution(Distribution):
    """A time, as ``origin + sign * gap`` seconds since 1970. It is NaT where the origin is unknown.

    Attributes:
        find: From cells to seconds on the origin's clock.
    """

    gap: NumberDistribution
    origin: Array
    sign: int
    find: Callable[[Array], Array]

    def __len__(self) -> int:
        return len(self.gap)

    def _shown(self, values: Array) -> Array:
        return np.asarray(
            (1000 * (self.origin + self.sign * values)).round().astype("datetime64[ms]")
        )

    def _gaps(self, y: Any) -> Array:
        cells = np.asarray(y)
        return np.asarray(self.sign * (self.find(cells.ravel()).reshape(cells.shape) - self.origin))

    def inverse(self, u: Array) -> Array:
        return self.gap.inverse(u if self.sign > 0 else 1 - u)

    def draws(self, count: int, rng: np.random.Generator) -> Array:
        return self.gap.draws(count, rng)

    def mean(self) -> Array:
        return self._shown(self.gap.mean())

    def cdf(self, y: Any) -> Array:
        gaps = self._gaps(y)
        return (
            self.gap.cdf(gaps) if self.sign > 0 else 1 - self.gap.cdf(np.nextafter(gaps, -np.inf))
        )

    def log_prob(self, y: Any) -> Array:
        """The log-density by the second."""
        return self.gap.log_prob(self._gaps(y))
