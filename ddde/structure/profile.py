"""Each column's distribution in the training data, and how far stretches of the training data stray from it."""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from ddde.arrays import Array
from ddde.schema.quantiles import shared_quantiles
from ddde.schema.schema import Schema
from ddde.schema.support import own_repeats
from ddde.schema.variables import UNSEEN, Category, Constant, Variable, equal
from ddde.structure.batch_profile import BatchProfile

LEVELS = np.linspace(0.05, 0.95, 19)
MIN_ROWS = 20
STRETCHES = 16
MAX_ROWS = 100_000
# A smaller distance is no news, however sure.
LEAST = 0.1
# Unless a share has grown or shrunk this many times.
LEAST_RATIO = 3


def shares_of(variable: Variable, quantiles: list[float], values: Array) -> Array:
    """Return the share of each level and of unseen ones, or of each quantile bin; then of missing values."""
    is_missing = ~np.isfinite(values)
    known = values[~is_missing]
    if isinstance(variable, Category):
        size = len(variable.levels) + 1
        bins = np.where(known == UNSEEN, len(variable.levels), known)
    elif isinstance(variable, Constant):
        size = 2
        bins = ~equal(known, variable.value)
    else:
        # A value that equals a quantile has a bin of its own.
        size = 2 * len(quantiles) + 1
        bins = np.searchsorted(quantiles, known) + np.searchsorted(quantiles, known, "right")
    counts = np.append(np.bincount(bins.astype(int), minlength=size), is_missing.sum())
    return np.asarray(counts / max(len(values), 1))


def gaps(before: Array, now: Array) -> Array:
    """The earlier distribution function less the later, of the filled cells."""
    first, second = (
        shares[:-1].cumsum() / max(shares[:-1].sum(), 1e-9) for shares in (before, now)
    )
    return np.asarray((first - second) * (min(before[:-1].sum(), now[:-1].sum()) ** 0.5))


def by_chance(rows: int, other_rows: int) -> float:
    """Return the distance, five standard errors, that chance does not put between two samples."""
    return 2.5 * math.sqrt(1 / rows + 1 / other_rows)


def angles(before: Any, now: Any) -> Array:
    """Return the change in each share on the arcsine scale, on which rare and common shares are equally noisy."""
    return np.asarray(np.abs(np.arcsin(np.sqrt(now)) - np.arcsin(np.sqrt(before))))


def has_changed(before: Any, now: Any, limit: float) -> Array:
    """Say which shares moved beyond the limit, and by enough to matter: by a difference or by a ratio."""
    by_ratio = np.maximum(before, now) >= LEAST_RATIO * np.minimum(before, now)
    return np.asarray((angles(before, now) > limit) & (by_ratio | (np.abs(now - before) > LEAST)))


def distance(variable: Variable, before: Array, now: Array) -> float:
    """Return the most that the share of one level, of one range of values, or of missing values has changed."""
    if isinstance(variable, Category | Constant):
        return float(angles(before, now).max())
    return float(max(np.ptp(gaps(before, now)), angles(before[-1], now[-1])))


@dataclass
class Profile:
    """Lists are by variable.

    Attributes:
        sizes: Lengths of stretches of the training data, ascending.
        fluctuation: For each of them, the largest distance of such a stretch from the whole.
        batch: What the training data showed as a load.
    """

    rows: int
    quantiles: list[list[float]]
    shares: list[list[float]]
    sizes: list[int]
    fluctuation: list[list[float]]
    batch: BatchProfile | None = None

    def __post_init__(self) -> None:
        if isinstance(self.batch, dict):
            self.batch = BatchProfile(**self.batch)

    @classmethod
    def of(cls, schema: Schema, values: Array, in_order: bool, owners: Array | None = None) -> Self:
        """``in_order`` says that the rows come as later ones will. ``owners`` are their individuals."""
        count = len(values)
        stride = 1 + len(values) // MAX_ROWS
        sizes = [
            size for part in (256, 64, 16, 4) if in_order and (size := count // part) >= MIN_ROWS
        ]
        profile = cls(count, [], [], sizes, [])
        for variable, column in zip(schema.variables, values.T, strict=True):
            counted = np.isfinite(column[::stride])
            if owners is not None:
                counted &= ~own_repeats(column[::stride], owners[::stride])
            known = column[::stride][counted]
            measured = len(known) and not isinstance(variable, Category | Constant)
            quantiles = shared_quantiles(known, LEVELS).tolist() if measured else []
            whole = shares_of(variable, quantiles, column[::stride])
            stretches = (
                [
                    column[start : start + size : 1 + size // 5000]
                    for start in np.linspace(0, count - size, STRETCHES).astype(int)
                ]
                for size in sizes
            )
            profile.quantiles.append(quantiles)
            profile.shares.append(whole.round(6).tolist())
            profile.fluctuation.append(
                [
                    max(distance(variable, whole, shares_of(variable, quantiles, s)) for s in each)
                    for each in stretches
                ]
            )
        return profile

    def limit(self, index: int, count: int) -> float:
        """The distance that a file of this many rows must pass: beyond chance, and beyond the training data's own."""
        fluctuation = (
            np.interp(np.log(count), np.log(self.sizes), self.fluctuation[index])
            if self.sizes
            else 0
        )
        return float(
            max(by_chance(count, self.rows), min(1.5 * fluctuation, (1 + fluctuation) / 2))
        )
