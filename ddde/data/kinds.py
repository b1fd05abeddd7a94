"""Guessing a column's kind from its name and its cells."""

import re

import numpy as np
import pandas as pd

from ddde.arrays import Array
from ddde.data import cells, dates
from ddde.data.cells import Spelling
from ddde.data.schema import Kind

PROBE_ROWS = 5000
FEW_LEVELS = 20
# Above this share of numbers or dates, the other cells are mistakes to report, not categories.
TYPED_SHARE = 0.9
ID_WORDS = {"id", "uuid", "guid", "#"}
# These also end the names of measurements, such as a heat index.
WEAK_ID_WORDS = {
    "key",
    "no",
    "nr",
    "number",
    "index",
    "idx",
    "serial",
    "seq",
    "ref",
    "invoice",
    "order",
    "ticket",
    "batch",
}
TIME_WORDS = {"time", "timestamp", "ts", "date", "datetime", "at", "epoch", "created", "updated"}


def _words(name: object) -> list[str]:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", str(name))
    return re.findall(r"[^\W_]+|#", spaced.lower()) or [""]


def _named_as_id(name: object) -> bool:
    words = _words(name)
    return words[-1] in ID_WORDS or words[0] in ("id", "unnamed")


def _perhaps_id(name: object) -> bool:
    last = _words(name)[-1]
    return last in WEAK_ID_WORDS or (
        last.endswith("id") and not last.endswith(("aid", "cid", "uid", "lid"))
    )


def probe_of(column: pd.Series) -> pd.Series:
    """Filled cells spread through the column."""
    filled = column.dropna()
    return filled.iloc[:: max(1, len(filled) // PROBE_ROWS)]


def cell_type(column: pd.Series, spelling: Spelling) -> str:
    """One of number, time and text."""
    probe = probe_of(column)
    if not len(probe):
        return "text"
    share = cells.number_share(probe, spelling)
    if share == 1:
        return "number"
    if dates.time_share(probe, spelling) >= TYPED_SHARE:
        return "time"
    distinct = probe.drop_duplicates()
    # Among many different numbers, a few words are mistakes or markers of blanks, however frequent.
    # Among a few, as in 1, 2, 3+, or among ids, they belong there.
    stray_words = (
        share > 0.3
        and len(distinct) > FEW_LEVELS
        and cells.number_share(distinct, spelling) >= TYPED_SHARE
    )
    return (
        "number"
        if stray_words and not _named_as_id(column.name) and not _perhaps_id(column.name)
        else "text"
    )


def _are_times(name: str, distinct: Array, rising: bool) -> bool:
    if np.isnan(dates.numbers_as_seconds(distinct)).any():
        return False
    words = set(_words(name))
    if distinct[0] >= 1e9:
        return rising or bool(TIME_WORDS & words)
    if distinct[0] > 19e6:
        return len(distinct) > 3 or bool(TIME_WORDS & words)
    # Fractions that are all whole seconds of a day, yet not round decimals, are no accident.
    clock = (
        np.abs(distinct * 86_400 % 1 - 0.5).min() > 0.49 and (distinct.round(3) != distinct).any()
    )
    return bool(clock or {"date", "datetime"} & words)


def _are_ids(name: str, distinct: Array, count: int, rising: bool) -> bool:
    span = distinct[-1] - distinct[0]
    if _named_as_id(name):
        return rising or len(distinct) > min(50, count / 10)
    if _perhaps_id(name) and (rising or len(distinct) > max(FEW_LEVELS, count / 3)):
        return True
    # A counter that has been running for a while: in file order, and far from zero.
    if rising and len(distinct) > FEW_LEVELS and distinct[0] > max(span, 10_000):
        return True
    # Measurements this dense would repeat by chance; serial numbers never do.
    repeats_expected = count**2 / (2 * (span + 1))
    return bool(len(distinct) == count and repeats_expected > (2 if rising else 10))


def of_numbers(name: str, values: Array, numeric_times: bool) -> Kind:
    """The kind of a numeric column, its values in file order.

    Args:
        numeric_times: Whether numbers that look like dates are timestamps.
    """
    known = values[~np.isnan(values)]
    distinct = np.unique(known)
    steps = np.diff(known)
    rising = len(distinct) > 1 and bool((steps >= 0).all() or (steps <= 0).all())
    if numeric_times and len(distinct) and _are_times(name, distinct, rising):
        return "timestamp"
    if len(distinct) <= 1:
        return "id" if _named_as_id(name) else "constant"
    if (distinct != np.rint(distinct)).any() or np.abs(distinct).max() > 2**63:
        return "continuous"
    if distinct.tolist() == [0, 1]:
        return "boolean"
    if _are_ids(name, distinct, len(known), rising):
        return "id"
    if _named_as_id(name):
        return "category"
    return "count" if np.abs(distinct).max() < 2**53 else "continuous"


def of_text(name: str, keys: pd.Series) -> Kind:
    """The kind of a column of category keys."""
    counts = keys[keys != ""].value_counts()
    # An id whose values each come in one run names batches, and the next file will bring new ones.
    if _named_as_id(name) and (keys != keys.shift()).sum() <= max(len(counts), 1):
        return "id"
    if len(counts) <= 1:
        return "constant"
    if set(counts.index) <= set(cells.BOOLEANS):
        return "boolean"
    wordy = counts.index[:1000].str.count(" ").to_numpy().mean() >= 3
    mostly_new = len(counts) > max(10, counts.sum() / 3) or (counts == 1).all()
    if wordy and (mostly_new or (len(counts) > 8 and len(counts) > counts.sum() / 10)):
        return "text"
    return "id" if mostly_new or (_named_as_id(name) and len(counts) > 50) else "category"
