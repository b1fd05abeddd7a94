"""Whether a file has moved away from the training data: as a whole, and column by column."""

import math
from typing import NamedTuple

import numpy as np
import pandas as pd

from ddde.arrays import Array
from ddde.model.calibration import Calibration, ContextCalibration
from ddde.model.fitted import FittedModel
from ddde.schema.cells import Parsed
from ddde.schema.reader import Reader
from ddde.schema.variables import UNSEEN, Category, Constant, Variable
from ddde.structure import profile
from ddde.tasks.errors.messages import shown

SHOWN = 10
# In a smaller file, a changed constant flags its rows like any other novelty.
BURYING_ROWS = 50


class Drift(NamedTuple):
    """A column that moved.

    Attributes:
        change: One of higher, lower, wider, narrower, shape, missing values, level, new level and constant.
        size: The share of rows by which it moved.
        constant: The index of its variable, if that is a constant that most rows have changed.
    """

    column: str
    change: str
    size: float
    description: str
    constant: int | None = None


def _commonest(parsed: Parsed, rows: Array) -> str:
    value = pd.Series(parsed.values[rows]).mode(dropna=False).iloc[0]
    return shown(parsed.labels[int(value)] if parsed.keys and value == value else float(value))


def _of_number(quantiles: list[float], before: Array, now: Array, values: Array) -> tuple[str, str]:
    gaps = profile.gaps(before, now)
    low, middle, high = np.quantile(values[np.isfinite(values)], [0.1, 0.5, 0.9], method="nearest")
    was_low = quantiles[1]
    was_middle = quantiles[9]
    was_high = quantiles[-2]
    ranges = f"mostly {low:.6g} to {high:.6g}, where it was {was_low:.6g} to {was_high:.6g}"
    if max(gaps.max(), -gaps.min()) > 0.8 * np.ptp(gaps):
        way = "higher" if gaps.max() > -gaps.min() else "lower"
        medians = f"its median is {middle:.6g}, where it was {was_middle:.6g}"
        return way, f"is {way}: {ranges if middle == was_middle else medians}"
    ratio = (high - low) / max(was_high - was_low, 1e-300)
    if 0.8 < ratio < 1.25:
        return "shape", f"is spread in another way: {ranges}"
    return (
        ("wider", f"varies more: {ranges}") if ratio > 1 else ("narrower", f"varies less: {ranges}")
    )


def _described(
    variable: Variable,
    quantiles: list[float],
    before: Array,
    now: Array,
    values: Array,
    parsed: Parsed,
) -> tuple[str, str]:
    size = profile.distance(variable, before, now)
    top = int((now - before).argmax())
    if abs(now[-1] - before[-1]) >= size - 1e-9:
        return "blanks", f"is blank in {now[-1]:.0%} of rows, where it was in {before[-1]:.0%}"
    if not isinstance(variable, Category | Constant):
        return _of_number(quantiles, before, now, values)
    if isinstance(variable, Constant) or len(variable.levels) == 1:
        was = variable.value if isinstance(variable, Constant) else variable.labels[0]
        new = _commonest(parsed, values != (was if isinstance(variable, Constant) else 0))
        return (
            "constant",
            f"was always {shown(was)}, and has changed in {size:.0%} of rows, to {new}",
        )
    if top == len(variable.levels):
        example = _commonest(parsed, values == UNSEEN)
        return "new level", f"has new values, such as {example}, in {now[top]:.0%} of rows"
    top = int(np.abs(now - before)[: len(variable.levels)].argmax())
    label = shown(variable.labels[top])
    return "level", f"is {label} in {now[top]:.0%} of rows, where it was in {before[top]:.0%}"


def by_column(model: FittedModel, reader: Reader) -> list[Drift]:
    """The largest first. Hours and weekdays are left out, as are columns that move with time."""
    known = model.profile
    schema = model.schema
    found = []
    if known is None or reader.count < profile.MIN_ROWS:
        return []
    for index, values in enumerate(reader.sampled_values().T):
        variable = schema.variables[index]
        quantiles = known.quantiles[index]
        if not schema.stationary[index] or variable.part not in ("value", "since"):
            continue
        before = np.array(known.shares[index])
        now = profile.shares_of(variable, quantiles, values)
        if isinstance(variable, Category):
            # New levels are news only beyond the rate at which they have always come.
            before[-2] = max(before[-2], min(variable.unseen, now[-2]))
        size = profile.distance(variable, before, now)
        fixed = schema.spans[index].stop == schema.spans[index].start
        if size > (profile.LEAST if fixed else known.limit(index, len(values))):
            parsed = reader.sampled[variable.column]
            change, words = _described(variable, quantiles, before, now, values, parsed)
            name = variable.column + f", in seconds since {schema.anchor}," * (
                variable.part == "since"
            )
            excused = fixed and size > 0.5 and len(values) >= BURYING_ROWS
            words += "; its rows are not flagged for that" * excused
            found.append(
                Drift(variable.column, change, size, f"{name} {words}", index if excused else None)
            )
    return sorted(found, key=lambda each: -each.size)


def as_a_whole(calibration: Calibration, p_values: Array) -> bool:
    """The mean p-value is the Mann-Whitney statistic of these rows against the calibration rows.

    Only a fall counts: the training rows themselves score as more typical than held-out ones.
    """
    rows = max(len(calibration.scores), 1)
    count = len(p_values)
    if count < profile.MIN_ROWS:
        return False
    # The chance that two calibration scores are equal. Ties raise every p-value.
    ties = np.unique(calibration.scores, return_counts=True)[1]
    tied = (ties * (ties - 1)).sum() / rows**2
    shift = 0.5 + 0.5 / (rows + 1) + tied / 2 - p_values.mean()
    # Rows that depend on each other move together.
    least = 0.25 if isinstance(calibration, ContextCalibration) else 0.08
    return bool(shift > max(least, 4 * math.sqrt((1 / count + 1 / rows) / 12)))


def notes(whole: bool, p_values: Array, drifts: list[Drift]) -> list[str]:
    lines = [f"Drift: {each.description}." for each in drifts[:SHOWN]]
    lines += [f"{len(drifts) - SHOWN} more columns have drifted."] * (len(drifts) > SHOWN)
    if whole:
        lines.insert(
            0,
            f"The data as a whole has drifted: its mean p-value is {p_values.mean():.2f}, where "
            "0.5 is expected. The false-alarm rate does not hold for it; consider a new fit, or an update.",
        )
    return lines
