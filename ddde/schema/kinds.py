"""Guessing a column's kind. Its values decide; its name and its order only back them up."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd
from pandas.api import types

from ddde.arrays import Array
from ddde.io.notation import TIME
from ddde.schema import cells, dates, numbers
from ddde.schema.columns import Kind

FEW_LEVELS = 20
# Up to this share of a column's cells can be slips.
SLIPS = 0.1
YEAR = 365 * 86_400
ID_WORDS = {"id", "uuid", "guid", "#"}
# These also end the names of measurements, such as a heat index.
WEAK_ID_WORDS = {
    "key", "no", "nr", "number", "index", "idx", "serial", "seq", "ref", "invoice", "order",
    "ticket", "batch",
}  # fmt: skip
TIME_WORDS = {"time", "timestamp", "ts", "date", "datetime", "at", "epoch", "created", "updated"}


def words(name: str) -> list[str]:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)
    return re.findall(r"[^\W_]+|#", spaced.lower()) or [""]


def named_as_id(name: str) -> bool:
    return words(name)[-1] in ID_WORDS or words(name)[0] in ("id", "unnamed")


def perhaps_id(name: str) -> bool:
    last = words(name)[-1]
    return last in WEAK_ID_WORDS or bool(re.search(r"(?<![acul])id$", last))


def _mostly(filled: pd.Series, fits: pd.Series) -> bool:
    """Whether the cells that do not fit are slips or, among many values, a few words for a blank.

    Among few values, as in 1, 2, 3+, a frequent word belongs there.
    """
    frequent = cells.recurring(filled[~fits], len(filled))
    slips = (~fits).sum() - frequent.sum()
    marks_blanks = len(frequent) <= 3 and filled[fits].nunique() > FEW_LEVELS
    return bool(
        slips <= max(2, SLIPS * fits.sum())
        and fits.sum() > 2 * slips
        and (frequent.empty or marks_blanks)
    )


def cell_type(name: str, probe: pd.Series, blanks: Sequence[str], unit: str | None) -> str:
    """One of number, time, truth and text."""
    if not cells.is_text(probe):
        typed = "truth" if types.is_bool_dtype(probe) else "number"
        return "text" if probe.empty else "time" if types.is_datetime64_any_dtype(probe) else typed
    plain = numbers.bare(probe, blanks, unit)
    plain = plain[plain != ""]
    fits = numbers.are_numbers(plain)
    # Padding with zeros, and letters among the digits of an id, are how codes are written.
    few = max(1, min(3, len(plain) / 10), len(plain) / 100)
    strays = 0 if named_as_id(name) else few if perhaps_id(name) else len(plain)
    coded = plain.str.fullmatch(r"0\d+").sum() > few or (~fits).sum() > strays
    if not coded and fits.any() and fits.all():
        return "number"
    filled = cells.text(probe[plain.index], blanks)
    if _mostly(filled, filled.str.fullmatch(TIME)):
        return "time"
    if _mostly(filled, fits):
        return "text" if coded else "number"
    truth = filled.isin(cells.BOOLEANS)
    both = filled[truth].map(cells.BOOLEANS).nunique() == 2
    return "truth" if both and (~truth).sum() <= few and _mostly(filled, truth) else "text"


def in_order(values: Array) -> bool:
    steps = np.diff(values)
    return bool(steps.any() and min((steps < 0).mean(), (steps > 0).mean()) <= 0.01)


def _tapers(values: Array) -> bool:
    """Measurements thin out towards both ends of their range. Counters and clocks do not."""
    low, lower, upper, high = np.quantile(values, [0.005, 0.1, 0.9, 0.995])
    return bool(min(lower - low, high - upper) > 0.16 * (high - low))


def _are_times(name: str, values: Array) -> bool:
    seconds = dates.of_numbers(values).values
    valid = np.isfinite(seconds)
    if valid.mean() < 0.98:
        return False
    values, seconds = values[valid], seconds[valid]
    size, count, named = np.median(values), len(np.unique(values)), TIME_WORDS & {*words(name)}
    # Few numbers of eight digits are dates.
    if 19e6 < size < 21e6:
        return count > 3 or bool(named)
    fractional = (values != np.rint(values)).any()
    if size > 1e9:
        on_clock = count > 10 and not (seconds % 60).any()
        hinted = bool(named) or in_order(values)
    else:
        # Fractions that are all whole seconds of a day, yet not round decimals, are no accident.
        on_clock = (
            np.abs(values * 86_400 % 1 - 0.5).min() > 0.49 and (values.round(3) != values).any()
        )
        hinted = bool(named & {"date", "datetime"})
    # Amounts of this size vary by more than the tenth that five years make, or have cents.
    cents = fractional and (values.round(2) == values).all() and (values * 4 % 1).any()
    recent = np.ptp(np.quantile(seconds, [0.01, 0.99])) < 5 * YEAR
    return bool(on_clock or (hinted and recent and not cents and not _tapers(values)))


def _are_ids(name: str, values: Array) -> bool:
    count, distinct = len(values), len(np.unique(values))
    low, high = np.quantile(values, [0.01, 0.99], method="nearest")
    span, ordered = high - low + 1, in_order(values)
    # Measurements this dense would repeat by chance; serial numbers do not.
    by_chance = count + span * np.expm1(-count / span)
    unique = count - distinct <= by_chance / 50
    if (unique and by_chance > 10) or (count > 4 and (abs(np.diff(values)) == 1).all() and ordered):
        return True
    # A counter that starts again for each group.
    if perhaps_id(name) and distinct > FEW_LEVELS and (np.diff(values) == 1).mean() > 0.8:
        return True
    even = not _tapers(values)
    # A counter, with several rows to a number: it uses most numbers of its range, in turn.
    counts_up = ordered and even and distinct > FEW_LEVELS and distinct > 0.6 * span
    if named_as_id(name) or (perhaps_id(name) and name.lower().endswith("id")):
        one_width = low >= 10_000 and len(f"{low:.0f}") == len(f"{high:.0f}")
        many = ordered or distinct > min(50, count / 10)
        return bool(low >= 0 and many and (even or one_width or distinct == count))
    return bool(counts_up and low > span * (1 if perhaps_id(name) else 10) and low > 1000)


def of_numbers(name: str, values: Array, numeric_times: bool) -> Kind:
    """The kind of a numeric column, its values in file order.

    Args:
        numeric_times: Whether numbers that are dates are timestamps.
    """
    known = values[np.isfinite(values)]
    distinct = np.unique(known)
    if numeric_times and len(known) and _are_times(name, known):
        return "timestamp"
    if len(distinct) <= 1:
        return "id" if named_as_id(name) else "constant"
    if (distinct != np.rint(distinct)).any() or np.abs(distinct).max() > 2**64:
        return "continuous"
    if distinct.tolist() == [0, 1]:
        return "boolean"
    if _are_ids(name, known):
        return "id"
    if named_as_id(name) and len(distinct) <= 50:
        return "category"
    return "count" if np.abs(distinct).max() < 2**53 else "continuous"


def of_text(name: str, keys: pd.Series) -> Kind:
    """The kind of a column of category keys."""
    counts = keys[keys != ""].value_counts()
    # An id whose values each come in one run names batches, and the next file will bring new ones.
    if named_as_id(name) and (keys != keys.shift()).sum() <= max(len(counts), 1):
        return "id"
    if len(counts) <= 1:
        return "constant"
    if set(counts.index) <= set(cells.BOOLEANS):
        return "boolean"
    wordy = counts.index[:1000].str.count(" ").to_numpy().mean() >= 3
    mostly_new = len(counts) > max(10, counts.sum() / 3) or (counts == 1).all()
    if wordy and (mostly_new or (len(counts) > 8 and len(counts) > counts.sum() / 10)):
        return "text"
    return "id" if mostly_new or (named_as_id(name) and len(counts) > 50) else "category"
