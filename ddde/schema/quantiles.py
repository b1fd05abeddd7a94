"""A stored quantile function that keeps common values exact and leaves the extremes out."""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view

from ddde.arrays import Array

# A value is stored as common only if this many rows, of as many entities, have it.
COMMON = 5
MAX_COMMON = 300
QUANTILES = 33


def once_each(values: Array, owners: Array) -> Array:
    """Return the known values, with each counted once for each individual."""
    pairs = pd.DataFrame({"value": values, "owner": owners})[np.isfinite(values)]
    return np.asarray((pairs if pairs["owner"].is_unique else pairs.drop_duplicates())["value"])


def smoothed(ordered: Array) -> Array:
    """Replace each of some ascending values that is not common by the mean of the five around it."""
    if len(ordered) < COMMON:
        return np.full(len(ordered), ordered.mean())
    means = np.pad(sliding_window_view(ordered, COMMON).mean(1), COMMON // 2, "edge")
    counts = np.unique(ordered, return_counts=True)[1]
    is_common = np.repeat(counts >= COMMON, counts)
    # No value may pass a common one, or they would be out of order.
    floor = np.maximum.accumulate(np.where(is_common, ordered, -np.inf))
    ceiling = np.minimum.accumulate(np.where(is_common, ordered, np.inf)[::-1])[::-1]
    return np.asarray(means.clip(floor, ceiling))


def shared_quantiles(values: Array, levels: Any) -> Array:
    """Return quantiles of known values, none of which is one row's own."""
    return np.asarray(np.quantile(smoothed(np.sort(values)), levels, method="nearest"))


@dataclass
class Quantiles:
    """A quantile function, linear between its knots, and so flat at each common value."""

    levels: list[float]
    values: list[float]

    @classmethod
    def of(cls, values: Array) -> Self:
        ordered = np.sort(values)
        count = len(values)
        _, first, counts = np.unique(ordered, return_index=True, return_counts=True)
        top = np.argsort(-counts, kind="stable")[: min((counts >= COMMON).sum(), MAX_COMMON)]
        starts = first[top]
        ends = first[top] + counts[top]
        # The most extreme rows are left out, and the tails followed closely.
        tails = 2 ** np.arange(1, int(math.log2(max(count / QUANTILES, 2))) + 1)
        regular = np.linspace(1, count - 2, QUANTILES).astype(int)
        others = np.concatenate([regular, tails, count - 1 - tails, starts - 1, ends])
        others = np.unique(others.clip(min(1, count - 1), max(count - 2, 0)))
        knots = pd.DataFrame(
            {
                "level": np.concatenate([starts, ends - 1e-3, others + 0.5]) / count,
                "value": smoothed(ordered)[np.concatenate([starts, starts, others])],
            }
        ).sort_values("level")
        # Two knots at one value would pass for a common value.
        knots = knots[knots["value"].isin(ordered[starts]) | ~knots["value"].duplicated()]
        inner = (knots["value"].diff() == 0) & (knots["value"].diff(-1) == 0)
        return cls(knots["level"][~inner].round(9).tolist(), knots["value"][~inner].tolist())

    @property
    def common(self) -> Array:
        return np.asarray(np.array(self.values[1:])[np.diff(self.values) == 0])

    def __call__(self, levels: Array) -> Array:
        """Beside a common value there is none but the next that the rows had, however far off."""
        values = np.array(self.values)
        knots = np.array(self.levels)
        right = np.searchsorted(knots, levels).clip(min(1, len(knots) - 1), len(knots) - 1)
        nearest = np.where(levels - knots[right - 1] < knots[right] - levels, right - 1, right)
        is_common = np.isin(values, self.common)
        leaps = is_common[right - 1] | is_common[right]
        return np.where(leaps, values[nearest], np.interp(levels, knots, values))
