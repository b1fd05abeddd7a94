"""Units after numbers, in cleaned lower-case cells. They are recognised, never converted."""

import re

import pandas as pd

from ddde.io.cell_patterns import UNIT, UNIT_WORDS
from ddde.schema.cells import FEW_LEVELS

DURATION = r"\d{1,6}:[0-5]\d:[0-5]\d"
SECONDS = "seconds"


def usual(cells: pd.Series, measured: bool) -> str | None:
    """The unit of most of these filled cells, if no other is common.

    Args:
        measured: The user says that the column holds numbers. Otherwise it must have many values,
            and durations must show hours past 23, as times of day do only by an error.
    """
    durations = cells[cells.str.fullmatch(DURATION)]
    if 2 * len(durations) > len(cells):
        long = (~durations.str.match(r"([01]?\d|2[0-3]):")).sum()
        return SECONDS if measured or long > min(3, len(cells) / 100) else None
    suffixed = cells[cells.str.fullmatch(rf"[-+(]?[\d.,']*\d ?{UNIT}")]
    # A few values are left to a category, which can also price a new one, such as 1TB.
    if 2 * len(suffixed) <= len(cells) or not (measured or suffixed.nunique() > FEW_LEVELS):
        return None
    names = suffixed.str.replace(r"^[^a-z°]+|\.$", "", regex=True)
    singular = names.str.replace(rf"^({UNIT_WORDS})e?s$", r"\1", regex=True)
    shares = singular.value_counts(normalize=True)
    unit = str(shares.index[0])
    # 850 among 12m and 3m may well be without the million.
    unclear = unit == "m" and len(suffixed) < 0.9 * len(cells)
    return None if shares.iloc[0] < 0.9 or unclear else unit


def removed(cells: pd.Series, unit: str) -> pd.Series:
    """The cells without this unit; h:mm:ss becomes seconds."""
    if unit == SECONDS and (timed := cells.str.fullmatch(DURATION)).any():
        seconds = pd.to_timedelta(cells[timed]) // pd.Timedelta(seconds=1)
        cells = cells.mask(timed, seconds.astype("str"))
    plural = "(?:e?s)?" if re.fullmatch(UNIT_WORDS, unit) else ""
    return cells.str.replace(rf"(\d) ?{unit}{plural}\.?$", r"\1", regex=True)
