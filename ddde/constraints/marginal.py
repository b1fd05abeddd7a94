"""What a smooth density blurs in one number's marginal: its common values, its usual grid and its bounds."""

import dataclasses
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from ddde.arrays import Array
from ddde.constraints.records import Records
from ddde.resolution import MAX_PLACES, on_grid
from ddde.schema.quantiles import COMMON, Quantiles
from ddde.schema.support import own_repeats
from ddde.schema.variables import Category, Number

NEIGHBOURS = 5
STANDS_OUT = 2.5
GRIDS = (0.05, 0.1, 0.25, 0.5, 1, 5, 10, 15, 25, 30, 50, 60, 100, 300, 500, 900, 1000, 3600, 86_400)
# Common values are kept apart for each level of a category that has at most this many.
MAX_GROUPS = 8
GROUP_ROWS = 100
TAIL_ROWS = 10
TAIL_SCALES = 4
MIN_ROWS = 30
MAX_GROUPINGS = 20
SHOWN_VALUES = 3


def _has_common_values(values: Array, grid: float) -> bool:
    """Whether a value comes far more often than the grid's points around it."""
    distinct, counts = np.unique(values, return_counts=True)
    place = np.arange(len(distinct))
    before = np.append(0, counts.cumsum())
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


def _telling_group(values: Array, groups: dict[str, Array]) -> str | None:
    """The category of which the common values tell the largest share, if any."""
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
    return max(gains, key=gains.__getitem__) if gains and max(gains.values()) > 0.02 else None


@dataclass
class Marginal:
    """The marginal of one field's ordinary values: those that are neither missing nor one of its atoms.

    Attributes:
        grid, share: A grid coarser than the column's, and the share of its other values on it.
        group: The category by whose levels ``quantiles`` are listed, if any. The last serves all others.
    """

    field: str
    low: float
    high: float
    grid: float = 0.0
    share: float = 0.0
    group: str | None = None
    quantiles: list[Quantiles | None] = dataclasses.field(default_factory=list)

    def __post_init__(self) -> None:
        self.quantiles = [Quantiles(**q) if isinstance(q, dict) else q for q in self.quantiles]

    @classmethod
    def fit(cls, name: str, values: Array, grid: float, groups: dict[str, Array]) -> Self:
        """``groups`` has the levels, in the same rows, of each small category."""
        marginal = cls(name, -_bound(-values) + 0.0, _bound(values))
        if _has_common_values(values, grid):
            marginal.group = _telling_group(values, groups)
            levels = groups.get(marginal.group or "", np.full(len(values), -1))
            each = (values[levels == level] for level in range(levels.max() + 1))
            whole = Quantiles.of(values)
            marginal.quantiles = [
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
            marginal.grid = coarser[best]
            marginal.share = float(gains[best] / (1 - grid / coarser[best]))
        return marginal

    def bounds(self, variable: Number) -> tuple[float, float]:
        """Return the lowest and the highest ordinary value that a drawn row may have."""
        return self.low if variable.floor is None else max(self.low, variable.floor), self.high

    def describe(self) -> str:
        """Say what is special about the marginal, or nothing."""
        parts = []
        if self.quantiles and (whole := self.quantiles[-1]):
            shares = np.diff(whole.levels)[np.diff(whole.values) == 0]
            top = whole.common[np.argsort(-shares)[:SHOWN_VALUES]]
            parts.append(f"is often {', '.join(f'{value:.12g}' for value in top)}")
        if self.grid:
            otherwise = "otherwise " if parts else ""
            parts.append(f"is {otherwise}a multiple of {self.grid:g} in {self.share:.0%} of rows")
        return f"{self.field} {', and '.join(parts)}" if parts else ""


def levels_of(values: Array) -> Array:
    """Return a category's values as integers, with -1 for a missing or an unseen level."""
    return np.nan_to_num(values, nan=-1, posinf=-1, neginf=-1).astype(int)


def marginals_of(records: Records) -> Iterator[Marginal]:
    """Fit each number's marginal. A value that recurs only within a few entities is theirs, and is left out."""
    variables = {name: records.variable(name) for name in records.fields}
    small = [
        n
        for n, v in variables.items()
        if isinstance(v, Category) and 1 < len(v.levels) <= MAX_GROUPS
    ]
    owners = np.arange(len(records)) if records.owners is None else records.owners
    for name, variable in variables.items():
        if not isinstance(variable, Number):
            continue
        column = records[name]
        kept = records.ordinary(name) & ~own_repeats(column, owners)
        if kept.sum() >= MIN_ROWS:
            groups = {each: levels_of(records[each][kept]) for each in small[:MAX_GROUPINGS]}
            yield Marginal.fit(name, column[kept], records.step(name), groups)
