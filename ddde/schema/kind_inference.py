"""Guessing a column's kind. Its values decide; its name and its order only back them up."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd
from pandas.api import types

from ddde.arrays import Array
from ddde.io.cell_patterns import TIME
from ddde.schema import cells
from ddde.schema.columns import Kind
from ddde.schema.notation import date_parsing, number_parsing
from ddde.schema.time_features import DAY

# Up to this share of a column's cells can be errors.
ERROR_RATE = 0.1
YEAR = 365 * DAY
ID_WORDS = {"id", "uuid", "guid", "#"}
# These also end the names of measurements, such as a heat index.
WEAK_ID_WORDS = {
    "key", "no", "nr", "number", "index", "idx", "serial", "seq", "ref", "invoice", "order",
    "ticket", "batch",
}  # fmt: skip
# Whole numbers under these names are labels, whose order and distances mean nothing.
CODE_WORDS = {"code", "postcode", "zip", "zipcode"}
TIME_WORDS = {"time", "timestamp", "ts", "date", "datetime", "at", "epoch", "created", "updated"}


def words(name: str) -> list[str]:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)
    return re.findall(r"[^\W_]+|#", spaced.lower()) or [""]


def named_as_id(name: str) -> bool:
    parts = words(name)
    # A yearID is a year.
    return (parts[-1] in ID_WORDS and parts[-2:-1] != ["year"]) or parts[0] in ("id", "unnamed")


def perhaps_id(name: str) -> bool:
    *rest, last = words(name)
    return (last in WEAK_ID_WORDS and "per" not in rest) or _ends_in_id(last)


def _ends_in_id(word: str) -> bool:
    """Say whether a word ends in "id" as userid does, and as bid, lipid and prepaid do not."""
    return len(word) > 5 and bool(re.search(r"(?<![acul])(?<!br|ro)id$", word))


def _mostly(filled: pd.Series, fits: pd.Series) -> bool:
    """Whether the cells that do not fit are errors or, among many values, a few words for a missing value.

    Among few values, as in 1, 2, 3+, a frequent word belongs there.
    """
    frequent = cells.recurring(filled[~fits], len(filled))
    slips = (~fits).sum() - frequent.sum()
    marks_missing = len(frequent) <= 3 and filled[fits].nunique() > cells.FEW_LEVELS
    return bool(
        slips <= max(2, ERROR_RATE * fits.sum())
        and fits.sum() > 2 * slips
        and (frequent.empty or marks_missing)
    )


def cell_type(name: str, probe: pd.Series, missing_markers: Sequence[str], unit: str | None) -> str:
    """One of number, time, truth and text."""
    if not cells.is_text(probe):
        typed = "truth" if types.is_bool_dtype(probe) else "number"
        return "text" if probe.empty else "time" if types.is_datetime64_any_dtype(probe) else typed
    plain = number_parsing.bare(probe, missing_markers, unit)
    plain = plain[plain != ""]
    fits = number_parsing.are_numbers(plain)
    # Padding with zeros, and letters among the digits of an id, are how codes are written.
    few = max(1, min(3, len(plain) / 10), len(plain) / 50)
    lettered = plain.str.fullmatch(r"[a-z]+\W?\d+").sum() > few and perhaps_id(name)
    coded = (
        lettered
        or plain.str.fullmatch(r"0\d+").sum() > few
        or (named_as_id(name) and not fits.all())
    )
    if not coded and fits.any() and fits.all():
        return "number"
    filled = cells.text(probe[plain.index], missing_markers)
    finite = filled[~filled.isin(date_parsing.ENDLESS)]
    if _mostly(finite, finite.str.fullmatch(TIME)):
        return "time"
    if _mostly(filled, fits):
        return "text" if coded else "number"
    truth = filled.isin(cells.BOOLEANS)
    both = filled[truth].map(cells.BOOLEANS).nunique() == 2
    rare = (filled[~truth].value_counts() <= 3).all()
    paired = cells.are_truth_values(filled[truth])
    return "truth" if both and paired and rare and _mostly(filled, truth) else "text"


def in_order(values: Array) -> bool:
    steps = np.diff(values)
    return bool(steps.any() and min((steps < 0).mean(), (steps > 0).mean()) <= 0.01)


def _tapers(values: Array) -> bool:
    """Measurements thin out towards both ends of their range. Counters and clocks do not."""
    low, lower, upper, high = np.quantile(values, [0.005, 0.1, 0.9, 0.995])
    return bool(min(lower - low, high - upper) > 0.16 * (high - low))


def _are_times(name: str, values: Array) -> bool:
    seconds = date_parsing.of_numbers(values).values
    valid = np.isfinite(seconds)
    if valid.mean() < 0.98:
        return False
    values = values[valid]
    seconds = seconds[valid]
    size = np.median(values)
    count = len(np.unique(values))
    named = TIME_WORDS & {*words(name)}
    named -= {"date"} if words(name)[-2:] == ["to", "date"] else set()
    # Few numbers of eight digits are dates.
    if 19e6 < size < 21e6:
        return count > 3 or bool(named)
    if size > 1e9:
        # The years 2001 to 2049 are a narrow range for a column that claims to count Unix time.
        plainly = (count > 10 and not (seconds % 60).any()) or named & {"timestamp", "epoch", "ts"}
        years = 5 if named else in_order(values)
    else:
        # Fractions that are all whole seconds of a day, yet not round decimals, are no accident.
        ticks = np.abs(values * DAY % 1 - 0.5).min() > 0.49
        plainly = ticks and (values.round(3) != values).any()
        years = 5 * bool(named & {"date", "datetime"})
    # Amounts have cents, or vary by more than the 2% that a year makes.
    cents = (values.round(2) == values).all() and (values * 4 % 1).any()
    recent = np.ptp(np.quantile(seconds, [0.01, 0.99])) < years * YEAR
    return bool(plainly or (recent and not cents and not _tapers(values)))


def _are_ids(name: str, values: Array) -> bool:
    count = len(values)
    distinct = len(np.unique(values))
    steps = np.diff(values)
    low, high = np.quantile(values, [0.01, 0.99], method="nearest")
    span = high - low + 1
    ordered = in_order(values)
    even = not _tapers(values)
    # Measurements this dense would repeat by chance; serial numbers do not.
    by_chance = count + span * np.expm1(-count / span)
    if (by_chance > 10 and count - distinct <= by_chance / 50) or (
        count > 4 and {*steps} in ({1}, {-1})
    ):
        return True
    one_width = low >= 10_000 and len(f"{low:.0f}") == len(f"{high:.0f}")
    unique = distinct == count
    if named_as_id(name) or _ends_in_id(words(name)[-1]):
        many = ordered or distinct > min(50, count / 10)
        return bool(low >= 0 and many and (even or one_width or unique))
    if distinct <= cells.FEW_LEVELS or low < 0:
        return False
    if not perhaps_id(name):
        # A counter with several rows to a number: far from zero, it uses every number in turn.
        return bool(ordered and even and distinct >= span and low > max(10 * span, 10_000))
    restarting = (steps == 1).mean() > 0.8
    issued = (ordered and (unique or one_width)) or (one_width and low >= 1e6)
    return bool(restarting or (even and issued and words(name)[-1] != "index"))


def of_numbers(name: str, values: Array, numeric_times: bool) -> Kind:
    """The kind of a numeric column, its values in file order.

    Args:
        numeric_times: Whether Unix times and spreadsheet days are timestamps, as YYYYMMDD always is.
    """
    known = values[np.isfinite(values)]
    distinct = np.unique(known)
    if len(known) and (numeric_times or 19e6 < known[0] < 21e6) and _are_times(name, known):
        return "timestamp"
    if len(distinct) <= 1:
        return "id" if named_as_id(name) else "constant"
    if distinct.tolist() == [0, 1]:
        return "boolean"
    whole = (known == np.rint(known)) & (np.abs(known) <= 2**64)
    if whole.mean() >= 0.99 and _are_ids(name, known[whole]):
        return "id"
    if not whole.all():
        return "continuous"
    if named_as_id(name) and len(distinct) <= 50:
        return "category"
    if words(name)[-1] in CODE_WORDS and "of" not in words(name):
        return "category" if len(distinct) <= max(50, len(known) / 3) else "id"
    return "count" if np.abs(distinct).max() < 2**53 else "continuous"


def of_text(name: str, keys: pd.Series) -> Kind:
    """The kind of a column of category keys."""
    counts = keys[keys != ""].value_counts()
    # An id whose values each come in one run names batches, and the next file will bring new ones.
    if named_as_id(name) and (keys != keys.shift()).sum() <= max(len(counts), 1):
        return "id"
    if len(counts) <= 1:
        return "constant"
    if cells.are_truth_values(keys[keys != ""]):
        return "boolean"
    wordy = counts.index[:1000].str.count(" ").to_numpy().mean() >= 3
    mostly_new = len(counts) > max(10, counts.sum() / 3) or (counts == 1).all()
    if wordy and (mostly_new or (len(counts) > 8 and len(counts) > counts.sum() / 10)):
        return "text"
    return "id" if mostly_new or (named_as_id(name) and len(counts) > 50) else "category"
