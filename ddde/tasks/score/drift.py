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
from ddde.schema.structure import Structure
from ddde.schema.variables import UNSEEN, Category, Constant, Variable
from ddde.structure import profile
from ddde.tasks.errors.messages import shown

SHOWN = 10
# In a smaller file, a changed constant flags its rows like any other novelty.
BURYING_ROWS = 50


class Drift(NamedTuple):
    """Something that has moved, in one column or in the load as a whole.

    Attributes:
        change: Its kind, in a word or two, such as "higher", "new level" or "gap".
        size: The share of rows by which it moved.
        constant: The index of its variable, if that is a constant that most rows have changed.
    """

    column: str | None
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
        # The median is quoted only if it shows much of the change.
        shows = 4 * abs(middle - was_middle) > max(abs(low - was_low), abs(high - was_high))
        return way, f"is {way}: {medians if shows else ranges}"
    ratio = (high - low) / max(was_high - was_low, 1e-300)
    if 0.8 < ratio < 1.25:
        return "shape", f"is spread in another way: {ranges}"
    return (
        ("wider", f"varies more: {ranges}") if ratio > 1 else ("narrower", f"varies less: {ranges}")
    )


def _percent(share: float) -> str:
    return f"{share:.1%}" if 0 < share < 0.02 else f"{share:.0%}"


def _of_share(
    variable: Variable, top: int, before: Array, now: Array, values: Array, parsed: Parsed
) -> tuple[str, str]:
    """Describe the change in one share: of a level, of unseen levels, or of missing values."""
    shares = f"in {_percent(now[top])} of rows, where it was in {_percent(before[top])}"
    if top == len(now) - 1:
        return "blanks", f"is blank {shares}"
    assert isinstance(variable, Category | Constant)
    if isinstance(variable, Constant) or (
        len(variable.levels) == 1 and before[0] > 1 - profile.LEAST
    ):
        was = variable.value if isinstance(variable, Constant) else variable.labels[0]
        changed = values != (was if isinstance(variable, Constant) else 0)
        words = (
            f"has changed in {_percent(changed.mean())} of rows, to {_commonest(parsed, changed)}"
        )
        return "constant", f"was always {shown(was)}, and {words}"
    if top == len(variable.levels):
        example = _commonest(parsed, values == UNSEEN)
        return "new level", f"has new values, such as {example}, in {_percent(now[top])} of rows"
    return "level", f"is {shown(variable.labels[top])} {shares}"


def _out_of_range(quantiles: list[float], values: Array) -> tuple[float, str, str] | None:
    """A column that drifts by nature is news only once it leaves the training data's range."""
    known = values[np.isfinite(values)]
    if not quantiles or not len(known):
        return None
    low, high = quantiles[0], quantiles[-1]
    # The outer quantiles lie somewhat inside the range.
    margin = (high - low) / 4
    above, below = np.mean(known > high + margin), np.mean(known < low - margin)
    if max(above, below) <= profile.LEAST:
        return None
    way, end = ("higher", known.max()) if above > below else ("lower", known.min())
    words = f"has left its range of about {low:.6g} to {high:.6g}, and reaches {end:.6g}"
    return float(max(above, below)), way, words


def _moved(
    model: FittedModel, index: int, values: Array, parsed: Parsed
) -> tuple[float, str, str] | None:
    """Return the size, the kind and the description of one variable's drift, if it has drifted."""
    known = model.profile
    assert known is not None
    variable = model.schema.variables[index]
    quantiles = known.quantiles[index]
    before = np.array(known.shares[index])
    now = profile.shares_of(variable, quantiles, values)
    limit = known.limit(index, len(values))
    if isinstance(variable, Category):
        # New levels are news only beyond the rate at which they have always come.
        before[-2] = max(before[-2], min(variable.unseen, now[-2]))
    has_levels = isinstance(variable, Category | Constant)
    if has_levels and _is_constant(model, index):
        limit = min(limit, float(profile.angles(0, profile.LEAST)))
    changed = profile.has_changed(before, now, limit)
    changed[:-1] &= has_levels
    if has_levels and _is_constant(model, index) and now[0] >= before[0]:
        # It has only kept more closely to its one value.
        changed[:-1] = False
    if changed.any():
        # Of shares that moved alike, the one that grew is the news.
        top = int(
            np.argmax(changed * profile.angles(before, now) * np.where(now > before, 1.01, 1))
        )
        return abs(now[top] - before[top]), *_of_share(variable, top, before, now, values, parsed)
    if has_levels:
        return None
    if variable.column in (model.schema.structure or Structure()).random_walks:
        return _out_of_range(quantiles, values)
    size = float(np.ptp(profile.gaps(before, now)))
    if size <= max(limit, profile.LEAST):
        return None
    unit = variable.shown_unit[0]
    return size, *_of_number([each / unit for each in quantiles], before, now, values / unit)


def _is_constant(model: FittedModel, index: int) -> bool:
    return bool(model.schema.spans[index].stop == model.schema.spans[index].start)


def by_column(model: FittedModel, reader: Reader) -> list[Drift]:
    """List the columns that have drifted, the largest first. Clocks and counters are left out."""
    schema = model.schema
    structure = schema.structure or Structure()
    found = []
    if model.profile is None or reader.count < profile.MIN_ROWS:
        return []
    for index, values in enumerate(reader.sampled_values().T):
        variable = schema.variables[index]
        name = variable.column
        if name in (*structure.advancing, *structure.clock) or variable.part not in (
            "value",
            "since",
        ):
            continue
        if moved := _moved(model, index, values, reader.sampled[name]):
            size, change, words = moved
            subject = (
                f"{name}, in {variable.shown_unit[1]} since {schema.anchor},"
                if variable.part == "since"
                else name
            )
            excused = (
                _is_constant(model, index) and float(size) > 0.5 and len(values) >= BURYING_ROWS
            )
            words += "; its rows are not flagged for that" * excused
            found.append(
                Drift(name, change, float(size), f"{subject} {words}", index if excused else None)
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
    if isinstance(calibration, ContextCalibration):
        # Rows that depend on each other move together.
        usual, least = 0.5, 0.25
    else:
        # Ties raise every p-value, by half the chance that two calibration scores are equal.
        ties = np.unique(calibration.scores, return_counts=True)[1]
        usual, least = 0.5 + 0.5 / (rows + 1) + (ties * (ties - 1)).sum() / rows**2 / 2, 0.08
    shift = usual - p_values.mean()
    return bool(shift > max(least, 4 * math.sqrt((1 / count + 1 / rows) / 12)))


def notes(whole: bool, p_values: Array, drifts: list[Drift]) -> list[str]:
    lines = [f"Drift: {each.description}." for each in drifts[:SHOWN]]
    lines += [f"{len(drifts) - SHOWN} more things have drifted."] * (len(drifts) > SHOWN)
    if whole:
        lines.insert(
            0,
            f"The data as a whole has drifted: its mean p-value is {p_values.mean():.2f}, where "
            "0.5 is expected. The false-alarm rate does not hold for it; consider a new fit, or an update.",
        )
    return lines
