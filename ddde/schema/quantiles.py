"""A stored quantile function that keeps common values exact and leaves the extremes out."""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view

from ddde.arrays import Array

# A value, or the prefix of an id, is stored as common only if this many rows, of as many entities, have it.
COMMON = 5
MAX_COMMON = 300
QUANTILES = 33
# A tail's scale is the mean excess of this many values, and one this many scales past them stands alone.
TAIL = 15
ISOLATED = 10


def repeats(values: Array, owners: Array) -> Array:
    """Say which rows have a value that an earlier row of the same individual has, (n,)."""
    if pd.Index(owners).is_unique:
        return np.zeros(len(values), bool)
    return np.asarray(pd.DataFrame({"value": values, "owner": owners}).duplicated())


def once_each(values: Array, owners: Array) -> Array:
    """Return the known values, with each counted once for each individual."""
    known = np.isfinite(values)
    return np.asarray(values[known & ~repeats(values, owners)])


def _are_common(ordered: Array) -> Array:
    counts = np.unique(ordered, return_counts=True)[1]
    return np.repeat(counts >= COMMON, counts)


def _reach(ordered: Array) -> float:
    """Return the value past which one of some ascending values would stand alone."""
    if len(ordered) < 2 * (COMMON + TAIL):
        return math.inf
    tail = ordered[-COMMON - TAIL : 1 - COMMON]
    # Ties, as of a count, show no tail; the distance from the middle then stands in.
    scale = max((tail - tail[0]).mean(), (tail[-1] - np.median(ordered)) / ISOLATED)
    return float(tail[-1] + ISOLATED * scale)


def exposed(ordered: Array) -> Array:
    """Say which of some ascending values no others can hide, so that any statistic might give them away.

    A value that five share is safe. Any other needs four more such values to be averaged with,
    and must not lie far beyond them.
    """
    rare = ~_are_common(ordered)
    far = rare & ((ordered > _reach(ordered)) | (-ordered > _reach(-ordered[::-1])))
    return np.asarray(far if (rare & ~far).sum() >= COMMON else rare)


def standing_apart(values: Array, owners: Array) -> Array:
    """Say which rows have a value that only its own individual's other values would hide, (n,).

    This is :func:`exposed`, with each individual counted once, by its most extreme value.
    """
    known = np.isfinite(values)
    if pd.Index(owners).is_unique or not known.any():
        return np.zeros(len(values), bool)
    rows = pd.DataFrame({"value": values, "owner": owners})[known]
    is_rare = rows.groupby("value")["owner"].transform("nunique") < COMMON
    each = rows.groupby("owner")["value"]
    is_high = rows["value"] > _reach(np.sort(each.max()))
    is_low = -rows["value"] > _reach(np.sort(-each.min()))
    is_far = is_rare & (is_high | is_low)
    found = np.zeros(len(values), bool)
    found[known] = is_far if rows["owner"][is_rare & ~is_far].nunique() >= COMMON else is_rare
    return found


def ranked(values: Array, owners: Array) -> Array:
    """Return the values that a statistic may rest on, ascending, and each once for each individual."""
    return np.sort(once_each(np.where(standing_apart(values, owners), np.nan, values), owners))


def smoothed(ordered: Array) -> Array:
    """Replace each of some ascending values that is not common by a mean of five such values around it.

    An exposed value takes no part in those means, and becomes like its nearest neighbour.
    """
    is_hidden = ~exposed(ordered)
    if not is_hidden.any():
        return np.zeros(len(ordered))
    found = ordered[is_hidden].astype(float)
    is_common = _are_common(found)
    if not is_common.all():
        # No value may pass a common one, or they would be out of order.
        floor = np.maximum.accumulate(np.where(is_common, found, -np.inf))
        ceiling = np.minimum.accumulate(np.where(is_common, found, np.inf)[::-1])[::-1]
        means = sliding_window_view(found[~is_common], COMMON).mean(1)
        found[~is_common] = np.pad(means, COMMON // 2, "edge")
        with np.errstate(invalid="ignore"):
            between = (floor + ceiling) / 2
        passes = np.isfinite(between) & ((found <= floor) | (found >= ceiling))
        found = np.sort(np.where(passes, between, found.clip(floor, ceiling)))
    return np.asarray(found[(is_hidden.cumsum() - 1).clip(0)])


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
