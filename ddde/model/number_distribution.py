"""The distribution of a number, or of a time that is measured from another."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from ddde.arrays import Array
from ddde.density.calibrated_head import CalibratedHead
from ddde.errors import InputError
from ddde.model.distributions import Allowed, Distribution, VariableDistribution
from ddde.schema.variables import Number, equal

BLOCK_POINTS = 100_000
COARSE_BISECTIONS = 5
NODES = 22
MAX_VALUES = 1000
# In Kelly's measure, from the deciles.
MOST_SKEW = 0.2


def _floats(y: Any) -> Array:
    """Convert to floats, with NaN for any kind of missing value."""
    values = np.asarray(y)
    return np.asarray(np.where(pd.isna(values), np.nan, values), float)


@dataclass
class NumberDistribution(VariableDistribution):
    """A density, or for a count a probability of each number, beside a frequent zero's or cap's own.

    Attributes:
        shares: The probability of an ordinary value, then of each of ``atoms``, (1 + atoms, n).
        bisections: The precision of its quantiles.
    """

    variable: Number
    head: CalibratedHead
    shares: Array
    missing: Array
    bisections: int = 14

    def __len__(self) -> int:
        return int(self.shares.shape[1])

    @property
    def atoms(self) -> list[float]:
        return [atom for atom in self.variable.atoms if atom is not None]

    def at(self, rows: slice | Array) -> Self:
        head = self.head.at(rows if isinstance(rows, slice) else torch.as_tensor(rows))
        return replace(self, head=head, shares=self.shares[:, rows], missing=self.missing[rows])

    def _blockwise(
        self, function: Callable[[Any, Array], Array], points: Array, cost: int = 1
    ) -> Array:
        """``cost`` is how many points the function evaluates for each that it is given."""
        size = max(BLOCK_POINTS // (cost * max(len(points), 1)), 1)
        parts = [slice(start, start + size) for start in range(0, len(self), size)]
        return np.hstack(
            [points[:, :0], *(function(self.at(rows), points[:, rows]) for rows in parts)]
        )

    def _standard(self, y: Array) -> Tensor:
        return torch.as_tensor(self.variable.standard(y)).nan_to_num().clamp(-1e30, 1e30)

    def _cdf(self, y: Array) -> Array:
        edge = np.floor(y) + 0.5 if self.variable.whole else y
        total = self.shares[0] * self.head.cdf(self._standard(edge)).numpy()
        for atom, share in zip(self.atoms, self.shares[1:], strict=True):
            total += share * (y >= atom)
        return np.where(np.isnan(y), np.nan, total.clip(0, 1))

    def _log_prob(self, y: Array) -> Array:
        ordinary = self.head.density(self._standard(y)).numpy() / self.variable.scale
        if self.variable.exact_mass:
            below, above = (self.head.cdf(self._standard(y + side)).numpy() for side in (-0.5, 0.5))
            # Far out the difference cancels, and the density is as good.
            ordinary = np.where(above - below > 1e-10, above - below, ordinary) * (y == np.rint(y))
        chance = self.shares[0] * ordinary
        for atom, share in zip(self.atoms, self.shares[1:], strict=True):
            chance = np.where(equal(y, atom), share, chance)
        with np.errstate(divide="ignore"):
            return np.where(np.isnan(y), np.nan, np.log(chance))

    def _inverse(self, u: Array) -> Array:
        variable = self.variable
        found = np.full(u.shape, np.nan)
        ordinary = u
        for atom, share in zip(self.atoms, self.shares[1:], strict=True):
            upto = self._cdf(np.full((1, len(self)), atom))
            found[(u >= upto - share) & (u <= upto)] = atom
            ordinary = ordinary - share * (u > upto)
        levels = torch.as_tensor((ordinary / self.shares[0].clip(1e-300)).clip(0, 1))
        values = (
            variable.centre + variable.scale * self.head.quantile(levels, self.bisections).numpy()
        )
        values = np.rint(values) + 0.0 if variable.whole else values
        return np.where(np.isnan(found), np.clip(values, variable.floor, variable.cap), found)

    def _mean(self, _: Array) -> Array:
        variable = self.variable
        ordinary = self.head.mean(variable.exact_mass / variable.scale).numpy()
        total = self.shares[0] * (variable.centre + variable.scale * ordinary)
        return np.asarray(total + np.array(self.atoms) @ self.shares[1:])[None]

    def inverse(self, u: Array) -> Array:
        return self._blockwise(NumberDistribution._inverse, u, 1 + NODES // max(len(u), 1))

    @property
    def coarse(self) -> Self:
        """Return the distribution with quicker quantiles, which are rough in the far tails."""
        return replace(self, bisections=COARSE_BISECTIONS)

    @property
    def _for_drawing(self) -> Self:
        """Return the distribution without the share that is kept for wild values."""
        return replace(self.coarse, head=replace(self.head, stray=1e-12))

    def draws(self, count: int, rng: np.random.Generator) -> Array:
        return self.variable.on_grid(self._for_drawing.inverse(rng.random((count, len(self)))))

    def _within(self, allowed: Allowed, u: Array) -> tuple[Array, Array]:
        tame = self._for_drawing
        below = np.zeros(len(self))
        upto = np.ones(len(self))
        if np.isfinite([allowed.low, allowed.high]).any():
            half = (self.variable.grid or self.variable.whole) / 2
            low = np.nextafter(allowed.low - half, -np.inf)
            below, upto = tame.cdf(
                np.array([[low], [allowed.high + half * (not self.variable.whole)]])
            )
        values = self.variable.on_grid(tame.inverse((below + u * (upto - below))[None])[0])
        return values, (upto - below).clip(0)

    def log_prob_of_values(self, values: Array) -> Array:
        return self._blockwise(NumberDistribution._log_prob, values)

    def cdf(self, y: Any) -> Array:
        """The probability of y or less."""
        return self._against_rows(lambda y: self._blockwise(NumberDistribution._cdf, y), _floats(y))

    def log_prob(self, y: Any) -> Array:
        """The log-density of y, or the log-probability of a count or of a value such as a frequent zero."""
        return self._against_rows(self.log_prob_of_values, _floats(y))

    def mean(self) -> Array:
        """Return the means (n,), without the small share that is kept for wild values."""
        return np.asarray(
            self._blockwise(NumberDistribution._mean, np.zeros((1, len(self))), 100)[0]
        )

    def centre(self) -> Array:
        """Return the median, or in a continuous column without a skew the mean, which is steadier, (n,)."""
        median = self.quantile(0.5)
        low, middle, high = np.quantile(self.head.edges.numpy(), [0.1, 0.5, 0.9])
        is_skewed = abs(high + low - 2 * middle) > MOST_SKEW * (high - low)
        if self.variable.whole or self.atoms or is_skewed:
            return median
        mean = self.mean()
        # Beside a sharp peak, or between two, the mean is a most unlikely value.
        return np.where(self.log_prob(mean) > self.log_prob(median) - 2, mean, median)

    def best_guess(self) -> Array:
        return self.variable.on_grid(self.centre())

    def probabilities(self) -> pd.DataFrame:
        """Return a count's probabilities, by usual value. The first and last include those beyond them."""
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
