"""The level around which a column of a series is expected, from its earlier rows alone.

It is the recent median, held within a band around the training data's level. The band is narrow for a
column that has kept returning to its level, and widens with time for one that has moved slowly.
"""

from typing import Any

import numpy as np
import pandas as pd
from pandas.api.indexers import BaseIndexer

from ddde.arrays import Array
from ddde.structure import trends
from ddde.structure.row_order import RowOrder

# These lengths are in blocks of rows. The first gives the recent median, and an excursion is remembered
# for the second.
RECENT = 4
REMEMBERED = 64
MAX_BLOCK = 16
# The band's least half-width, in standard deviations.
TOLERANCE = 0.25
# A machine seldom comes back to just where it was: it may stay off by this share of its way back.
RECOVERY = 0.06
PACE = 0.003
# A column of this mobility has no level to return to, even within its training data.
DRIFTING = 10.0


class _WithinEntity(BaseIndexer):  # type: ignore[misc]
    """Trailing windows that stop at the start of each entity."""

    def get_window_bounds(
        self,
        num_values: int = 0,
        min_periods: Any = None,
        center: Any = None,
        closed: Any = None,
        step: Any = None,
    ) -> tuple[Array, Array]:
        ends = np.arange(1, num_values + 1)
        return ends - np.minimum(self.depth + 1, self.window_size), ends


def block_size(order: RowOrder) -> int:
    return int(np.clip(np.median(np.bincount(order.group)[order.group]) // 24, 1, MAX_BLOCK))


def mobility(order: RowOrder, values: Array) -> float:
    """Return how far the band widens, in standard deviations, over a time as long as the training data.

    With s the share of the variance that is slow, and r the von Neumann ratio of 16 stretches' means,
    which is 1 if they are independent, it is PACE (s / (1 - s))² (1 / r - 0.7).
    """
    centred = pd.Series(order.centred(trends.winsorised(values)))
    slow = centred.groupby(trends.stretches(order, 32, 16)).transform("mean").var()
    means = centred.groupby(trends.stretches(order, 16, 3)).mean()
    steps = np.diff(means)[np.diff(means.index // 16) == 0]
    if not (len(steps) and means.var() > 0):
        return 0.0
    share = min(slow / centred.var(), 0.99)
    ratio = np.clip((steps**2).mean() / 2 / means.var(), 0.02, 1)
    return float(PACE * (share / (1 - share)) ** 2 * (1 / ratio - 0.7))


def expected(order: RowOrder, values: Array, block: int, reach: Array) -> Array:
    """Return each row's expected level, (n,), in the units of ``values``, whose training level is 0.

    Args:
        reach: The band's half-width at each row, beyond ``TOLERANCE``.
    """
    starts = order.depth % block == 0
    number = np.cumsum(starts) - 1
    depth = order.depth[starts] // block
    medians = pd.Series(values).groupby(number).median()

    def trailing(of: pd.Series, blocks: int) -> Any:
        return of.rolling(_WithinEntity(window_size=blocks, depth=depth), min_periods=1)

    def before(of: pd.Series, otherwise: Array | float) -> Array:
        """A block is judged by the blocks before it."""
        earlier = of.shift().to_numpy()
        return np.where((depth > 0) & np.isfinite(earlier), earlier, otherwise)

    recent = before(trailing(medians, RECENT).median(), values[starts])
    level = recent.clip(-reach[starts] - TOLERANCE, reach[starts] + TOLERANCE)
    away = medians - level
    slack = RECOVERY * (trailing(away.abs(), REMEMBERED).max() - away.abs())
    return np.asarray((level + before(away.clip(-slack, slack), 0.0))[number])
