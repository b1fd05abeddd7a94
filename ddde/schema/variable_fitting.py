"""Learning a variable's levels, units and special values from the rows that will be fitted."""

import numpy as np
import pandas as pd

from ddde.arrays import Array
from ddde.resolution import decimal_grid, resolution, robust_scale
from ddde.schema.cells import Parsed
from ddde.schema.variables import NOVEL, Category, Number

MAX_LEVELS = 1000
MAX_CELL_SCALE = 100
SIGN_ROWS = 100
TAIL_ROWS = 20
TAIL_NATS = 12


def fit_category(name: str, parsed: Parsed, max_levels: int = MAX_LEVELS) -> Category:
    cell = np.nan_to_num(parsed.values, nan=-1).astype(int)
    keys = pd.Series([*parsed.keys, ""], dtype="str").iloc[cell]
    counts = keys.value_counts().sort_index().sort_values(ascending=False, kind="stable")
    levels = counts.index[:max_levels].tolist()
    # Good-Turing: new levels turn up about as often as levels seen just once did.
    rare = (counts.iloc[:max_levels] == 1).sum() + counts.iloc[max_levels:].sum()
    unseen = float(np.clip(rare / len(keys), NOVEL, 0.5)) if len(levels) > 1 else NOVEL
    first = pd.Series(cell).groupby(keys.array).first()[levels]
    labels = [parsed.labels[i] if i >= 0 else None for i in first]
    return Category(name, levels=levels, labels=labels, unseen=unseen)


def negative_below(values: Array) -> float | None:
    """Where a column without negatives has one that its lower tail cannot explain.

    Values can all be positive by luck. An exponential tail, fitted to the lowest ones, gets
    ``TAIL_NATS`` of its scales below their least once in e^TAIL_NATS such tables.
    """
    if len(values) < SIGN_ROWS or values.min() < 0:
        return None
    lowest = np.partition(values, TAIL_ROWS)[: TAIL_ROWS + 1]
    return min(0.0, float(lowest.min() - TAIL_NATS * (lowest[-1] - lowest[:-1]).mean()))


def fit_number(
    name: str, values: Array, whole: bool, atoms: bool, recorded: Array | None = None
) -> Number:
    """``recorded`` are the distinct values that the rows really have, if ``values`` are smoothed ones."""
    is_missing = np.isnan(values)
    known = values[~is_missing] if not is_missing.all() else np.zeros(1)
    distinct, counts = np.unique(known, return_counts=True)
    recorded = distinct if recorded is None else recorded
    number = Number(name, whole=whole, exact_mass=whole and robust_scale(known) <= MAX_CELL_SCALE)
    special: list[float] = []
    if atoms and not number.exact_mass and len(distinct) > 3:
        for index in sorted({0, len(distinct) - 1, *np.flatnonzero(distinct == 0)}):
            neighbours = np.delete(counts, index)[max(0, index - 3) : index + 3]
            is_frequent = counts[index] >= max(5, 0.005 * len(known), 4 * np.median(neighbours))
            # Smoothing piles the extremes on one mean, which no row has.
            if is_frequent and distinct[index] in recorded:
                special.append(float(distinct[index]))
    if atoms:
        number.floor = (
            float(distinct[0]) if distinct[0] in special else 0.0 if distinct[0] >= 0 else None
        )
        number.cap = float(distinct[-1]) if distinct[-1] in special else None
        number.negative_below = negative_below(known)
        number.grid = 0.0 if number.exact_mass else decimal_grid(recorded)
    number.atoms = [*special, None] if is_missing.any() else [*special]
    ordinary = known[~np.isin(known, special)]
    number.centre = float(np.quantile(ordinary, 0.5, method="lower"))
    number.scale = robust_scale(ordinary)
    if number.exact_mass:
        number.centre = round(number.centre)
        number.scale = min(number.scale, 1e3)
        number.step = 1.0
    else:
        step = resolution(recorded[~np.isin(recorded, special)], number.scale)
        number.step = min(max(step, float(whole)), 4 * number.scale)
    number.low, number.high = np.quantile(known, [0.001, 0.999], method="nearest").tolist()
    if whole:
        number.low, number.high = float(round(number.low)), float(round(number.high))
    return number
