"""One number's habits that a smooth density blurs: its common values, its usual grid and its bounds."""

import math
from dataclasses import dataclass, field
from typing import Self

import numpy as np
import pandas as pd

from ddde.arrays import Array
from ddde.resolution import MAX_PLACES

# A value is stored as common only if this many rows, of as many entities, have it.
COMMON = 5
MAX_COMMON, QUANTILES = 300, 33
NEIGHBOURS, STANDS_OUT = 5, 2.5
GRIDS = (0.05, 0.1, 0.25, 0.5, 1, 5, 10, 15, 25, 30, 50, 60, 100, 300, 500, 900, 1000, 3600, 86_400)
# Common values are kept apart for each level of a category that has at most this many.
MAX_GROUPS, GROUP_ROWS = 8, 100
TAIL_ROWS, TAIL_SCALES = 10, 4


def on_grid(values: Array, grid: float) -> Array:
    return np.asarray(np.abs(values / grid - np.rint(values / grid)) < 1e-6)


@dataclass
class Quantiles:
    """A quantile function, linear between its knots, and so flat at each common value."""

    levels: list[float]
    values: list[float]

    @classmethod
    def of(cls, values: Array) -> Self:
        ordered, count = np.sort(values), len(values)
        _, first, counts = np.unique(ordered, return_index=True, return_counts=True)
        top = np.argsort(-counts, kind="stable")[: min((counts >= COMMON).sum(), MAX_COMMON)]
        starts, ends = first[top], first[top] + counts[top]
        # The most extreme rows are left out, and the tails followed closely.
        tails = 2 ** np.arange(1, int(math.log2(max(count / QUANTILES, 2))) + 1)
        regular = np.linspace(1, count - 2, QUANTILES).astype(int)
        others = np.concatenate([regular, tails, count - 1 - tails, starts - 1, ends])
        others = np.unique(others.clip(min(1, count - 1), max(count - 2, 0)))
        knots = pd.DataFrame(
            {
                "level": np.concatenate([starts, ends - 1e-3, others + 0.5]) / count,
                "value": ordered[np.concatenate([starts, starts, others])],
            }
        ).sort_values("level")
        inner = (knots["value"].diff() == 0) & (knots["value"].diff(-1) == 0)
        return cls(knots["level"][~inner].round(9).tolist(), knots["value"][~inner].tolist())

    @property
    def common(self) -> Array:
        return np.asarray(np.array(self.values[1:])[np.diff(self.values) == 0])

    def __call__(self, levels: Array) -> Array:
        """Beside a common value there is none but the next that the rows had, however far off."""
        values, knots = np.array(self.values), np.array(self.levels)
        right = np.searchsorted(knots, levels).clip(min(1, len(knots) - 1), len(knots) - 1)
        nearest = np.where(levels - knots[right - 1] < knots[right] - levels, right - 1, right)
        is_common = np.isin(values, self.common)
        leaps = is_common[right - 1] | is_common[right]
        return np.where(leaps, values[nearest], np.interp(levels, knots, values))


def _has_common_values(values: Array, grid: float) -> bool:
    """Whether a value comes far more often than the grid's points around it."""
    distinct, counts = np.unique(values, return_counts=True)
    place, before = np.arange(len(distinct)), np.append(0, counts.cumsum())
    low, high = (place - NEIGHBOURS).clip(0), (place + NEIGHBOURS).clip(max=len(place) - 1)
    points = (distinct[high] - distinct[low]) / grid if grid else np.inf
    around = (before[high + 1] - before[low] - counts) / np.maximum(points, 1)
    often = counts >= max(COMMON, 0.005 * len(values))
    return bool(
        len(distinct) > 2 and (often & (counts > STANDS_OUT * around + 5 * np.sqrt(around))).any()
    )


def _bound(values: Array) -> float:
    """The roundest number between the highest value and where its tail would have died out."""
    top = np.sort(values)[-TAIL_ROWS - 1 :]
    reach = top[-1] + TAIL_SCALES * (top - top[0]).mean()
    for power in range(
        math.ceil(math.log10(max(abs(top[-1]), abs(reach), 1e-300))), -MAX_PLACES - 1, -1
    ):
        if (rounded := round(math.ceil(top[-1] / 10.0**power) * 10.0**power, MAX_PLACES)) <= reach:
            return float(max(rounded, top[-1]))
    return float(reach)


def _telling_group(values: Array, groups: dict[int, Array]) -> int:
    """The category of which the common values tell the largest share, or -1."""
    distinct, value = np.unique(values, return_inverse=True)

    def gain(levels: Array) -> float:
        _, level = np.unique(levels, return_inverse=True)
        counts = np.zeros((len(distinct), level.max() + 1), int)
        np.add.at(counts, (value, level), 1)
        counts = counts[counts.sum(1) >= COMMON]
        expected = np.outer(counts.sum(1), counts.sum(0)) / max(counts.sum(), 1)
        told = (counts * np.log(counts.clip(1) / expected.clip(1e-9))).sum() - counts.size / 2
        totals = counts.sum(0).clip(1)
        return float(told / (COMMON - (totals * np.log(totals / totals.sum())).sum()))

    gains = {index: gain(levels) for index, levels in groups.items()}
    return max(gains, key=gains.__getitem__) if gains and max(gains.values()) > 0.02 else -1


@dataclass
class Margin:
    """Of one variable's ordinary values: those that are neither blank nor one of its own atoms.

    Attributes:
        grid, share: A grid coarser than the column's, and the share of its other values on it.
        group: The category by whose levels ``quantiles`` are listed, or -1. The last serves all others.
    """

    variable: int
    low: float
    high: float
    grid: float = 0.0
    share: float = 0.0
    group: int = -1
    quantiles: list[Quantiles | None] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.quantiles = [Quantiles(**q) if isinstance(q, dict) else q for q in self.quantiles]

    @classmethod
    def fit(cls, variable: int, values: Array, grid: float, groups: dict[int, Array]) -> Self:
        """``groups`` has the levels, in the same rows, of each small category."""
        margin = cls(variable, -_bound(-values) + 0.0, _bound(values))
        if _has_common_values(values, grid):
            margin.group = _telling_group(values, groups)
            levels = groups.get(margin.group, np.full(len(values), -1))
            each = (values[levels == level] for level in range(levels.max() + 1))
            whole = Quantiles.of(values)
            margin.quantiles = [
                *(Quantiles.of(v) if len(v) >= GROUP_ROWS else None for v in each),
                whole,
            ]
            values = values[~np.isin(values, whole.common)]
        coarser = [
            each
            for each in GRIDS
            if each > 1.5 * grid
            and len(values)
            and np.ptp(values) / 1e9 < each < np.ptp(values) / 4
        ]
        shares = [on_grid(values, each).mean() for each in coarser]
        gains = [share - grid / each for share, each in zip(shares, coarser, strict=True)]
        if max(gains, default=0) > 0.2 + 2 / math.sqrt(max(len(values), 1)):
            best = int(np.argmax(gains))
            margin.grid, margin.share = (
                coarser[best],
                float(gains[best] / (1 - grid / coarser[best])),
            )
        return margin
