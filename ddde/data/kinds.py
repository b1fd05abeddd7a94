"""Guessing a column's kind from its name and its cells."""

import re

import numpy as np
import pandas as pd

from ddde.arrays import Array
from ddde.data import cells
from ddde.data.cells import Spelling
from ddde.data.schema import Kind

PROBE_ROWS = 5000
# Above this share of numbers or dates, the other cells are mistakes to report, not categories.
TYPED_SHARE = 0.9
ID_WORDS = {"id", "uuid", "guid", "key", "no", "nr", "number", "index", "idx", "serial", "seq", "#"}
TIME_WORDS = {"time", "timestamp", "ts", "date", "datetime", "at", "epoch", "created", "updated"}


def _words(name: object) -> list[str]:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", str(name))
    return re.findall(r"[^\W_]+|#", spaced.lower()) or [""]


def _named_as_id(name: object) -> bool:
    words = _words(name)
    return words[-1] in ID_WORDS or words[0] in ("id", "unnamed")


def cell_type(column: pd.Series, spelling: Spelling) -> str:
    """ "number", "time" or "text", judged on rows spread through the column."""
    probe = column.dropna()
    probe = probe.iloc[:: max(1, len(probe) // PROBE_ROWS)]
    if not len(probe):
        return "text"
    if cells.number_share(probe, spelling) >= TYPED_SHARE:
        return "number"
    return "time" if cells.time_share(probe, spelling) >= TYPED_SHARE else "text"


def of_numbers(name: str, values: Array, numeric_times: bool) -> Kind:
    """The kind of a numeric column, its values in file order."""
    known = values[~np.isnan(values)]
    distinct, count = np.unique(known), len(known)
    if len(distinct) <= 1:
        return "constant"
    span = distinct[-1] - distinct[0]
    recent = any(unit <= distinct[0] and distinct[-1] < 2.5 * unit for unit in (1e9, 1e12))
    rising = bool((np.diff(known) >= 0).all() or (np.diff(known) <= 0).all())
    if numeric_times and recent and (rising or TIME_WORDS & set(_words(name))):
        return "timestamp"
    if (
        numeric_times
        and cells.SERIAL_DAYS[0] <= distinct[0]
        and distinct[-1] < cells.SERIAL_DAYS[1]
    ):
        # Fractions that are all whole seconds of a day, yet not round decimals, are no accident.
        clock = (
            np.abs(distinct * 86_400 % 1 - 0.5).min() > 0.49
            and (distinct.round(3) != distinct).any()
        )
        if clock or {"date", "datetime"} & set(_words(name)):
            return "timestamp"
    if (distinct != np.rint(distinct)).any() or np.abs(distinct).max() > 2**63:
        return "continuous"
    if distinct.tolist() == [0, 1]:
        return "boolean"
    if _named_as_id(name):
        return "id" if rising or len(distinct) > min(50, count / 10) else "category"
    # Measurements this dense would repeat by chance; serial numbers never do.
    repeats_expected = count**2 / (2 * (span + 1))
    if len(distinct) == count and repeats_expected > (2 if rising else 10):
        return "id"
    return "count" if np.abs(distinct).max() < 2**53 else "continuous"


def of_text(name: str, keys: pd.Series) -> Kind:
    """The kind of a column of category keys."""
    counts = keys[keys != ""].value_counts()
    if not len(counts) and _words(name)[0] == "unnamed":
        return "ignore"
    if len(counts) <= 1:
        return "constant"
    if set(counts.index) <= set(cells.BOOLEANS):
        return "boolean"
    wordy = counts.index[:1000].str.count(" ").to_numpy().mean() >= 3
    mostly_new = len(counts) > max(10, counts.sum() / 3) or (counts == 1).all()
    if wordy and (mostly_new or (len(counts) > 8 and len(counts) > counts.sum() / 10)):
        return "text"
    return "id" if mostly_new or (_named_as_id(name) and len(counts) > 50) else "category"
