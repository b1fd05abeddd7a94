"""How a column moves from row to row: it may advance, wander, or follow its own past."""

from itertools import pairwise

import numpy as np
import pandas as pd

from ddde.arrays import Array
from ddde.structure.row_order import RowOrder

BLOCKS = 8
MIN_ROWS = 40
# A column wanders if this share of its variance lies between long stretches of the training data.
SLOW = 0.3
DEPENDENT = 0.3


def winsorised(values: Array) -> Array:
    """Pull far values in, so that a few errors decide nothing."""
    return np.asarray(values.clip(*np.quantile(values, [0.005, 0.995], method="nearest")))


def stretches(order: RowOrder, count: int, least: int = 10) -> Array:
    """Each row's stretch: up to ``count`` an entity, of at least ``least`` rows."""
    size = np.bincount(order.group)[order.group]
    return np.asarray(order.group * count + order.depth * (size // least).clip(1, count) // size)


def slow_share(order: RowOrder, values: Array) -> float:
    """The share of the variance within entities that lies between stretches of their rows."""
    centred = pd.Series(order.centred(winsorised(values)))
    means = centred.groupby(stretches(order, BLOCKS)).transform("mean")
    return float(means.var() / centred.var()) if centred.var() > 0 else 0.0


def is_random_walk(order: RowOrder, values: Array, least: float = SLOW) -> bool:
    """Whether the level keeps moving, as in a trend or a random walk. One jump is not that."""
    if len(values) < MIN_ROWS or slow_share(order, values) < least:
        return False
    blocks = pd.Series(winsorised(values)).groupby(stretches(order, 2 * BLOCKS))
    means = blocks.mean()
    same_entity = np.diff(blocks.mean().index // (2 * BLOCKS)) == 0
    moves = np.abs(np.diff(means))[same_entity]
    by_chance = (blocks.std() / np.sqrt(blocks.size())).median()
    return bool(len(moves) and np.median(moves) > 1.5 * by_chance)


def follows_past(order: RowOrder, values: Array) -> bool:
    """Whether a value is like the one before it, within most stretches of the training data."""
    if (order.depth > 0).sum() < MIN_ROWS:
        return False
    ranks = pd.Series(values).rank()
    centred = np.asarray(ranks - ranks.groupby(stretches(order, BLOCKS)).transform("mean"))
    pairs = pd.DataFrame({"both": centred * order.back(centred, 1), "own": centred**2})
    later = order.depth > 0
    sums = pairs[later].groupby(np.arange(later.sum()) * BLOCKS // later.sum()).sum()
    autocorrelation = (sums["both"] / sums["own"].clip(lower=1e-9)).median()
    return bool(autocorrelation > max(DEPENDENT, 4 / np.sqrt(later.sum())))


def roughness(order: RowOrder, values: Array) -> float:
    """Half the mean squared step of the ranks, over their variance: 1 for shuffled rows."""
    ranks = pd.Series(values).rank().to_numpy()
    steps = order.steps(ranks)
    return float((steps**2).mean() / 2 / ranks.var()) if len(steps) and ranks.var() else 1.0


def only_advances(order: RowOrder, values: Array, moves: int = 2) -> bool:
    """Whether it moves one way only, and has done so at least ``moves`` times."""
    steps = order.steps(values)
    fewer, more = sorted(((steps < 0).sum(), (steps > 0).sum()))
    return bool(more >= moves and fewer <= 0.02 * more and len(values) >= MIN_ROWS)


def at_an_even_pace(values: Array) -> bool:
    """Say whether values move as a counter does. Measurements that were merely sorted thin out towards an end."""
    parts = min(10, (len(np.unique(values)) - 1) // 2)
    if parts < 2:
        return False
    spans = np.diff(np.quantile(values, np.linspace(0.005, 0.995, parts + 1)))
    return bool(spans.max() <= 2.2 * np.median(spans))


def arrivals(codes: Array) -> float:
    """The usual share of rows, in a fifth of the training data, whose key no earlier row has."""
    if not len(codes := codes[codes >= 0]):
        return 0.0
    _, first, index = np.unique(codes, return_index=True, return_inverse=True)
    cuts = [len(codes) * fifth // 5 for fifth in (2, 3, 4, 5)]
    shares = [
        (first[index[start:end]] >= start).sum() / max(end - start, 1)
        for start, end in pairwise(cuts)
    ]
    return float(np.median(shares))


def runs(codes: Array) -> int:
    return int((np.diff(codes) != 0).sum() + 1)


def ticks(steps: Array) -> bool:
    """Whether most steps are of about one size, as a clock's are."""
    sizes = np.abs(steps[steps != 0])
    return bool((np.abs(sizes / np.median(sizes) - 1) < 0.5).mean() > 0.7)


def walks(values: Array) -> bool:
    """Whether it creeps both ways, without the jumps of rows that are grouped by place or by entity."""
    if len(values) < 5 * MIN_ROWS:
        return False
    steps = np.diff(winsorised(values))
    turns = (steps[1:] * steps[:-1] < 0).mean()
    creeps = steps.var() < 0.1 * winsorised(values).var()
    return bool(
        creeps and turns > 0.2 and np.quantile(abs(steps), 0.995) < 8 * np.median(abs(steps))
    )
