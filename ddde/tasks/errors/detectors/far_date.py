"""Dates that a wide gap cuts off from all the others, as a wrong century does."""

from collections.abc import Iterator
from datetime import MAXYEAR
from typing import Any

import numpy as np
import pandas as pd

from ddde import priors
from ddde.arrays import Array
from ddde.schema.columns import DatetimeColumn
from ddde.schema.time_features import DAY
from ddde.tasks.errors.detector import ErrorDetector, Suspect
from ddde.tasks.errors.finding import Proposal

MIN_DATES = 20
# At most this share of the distinct dates are cut off.
MOST_FAR = 0.05
TAIL = 0.1
LEAST_ODDS = 0.1


def _odds(dates: Array) -> Array:
    """Return, for ascending dates, the odds that the most surprising gap before each cuts it off.

    Under an exponential tail with mean excess m, the k-th gap from the end has mean m / k. A heavier
    tail would make wide gaps likelier, so the odds grow only as the square of a gap over its mean.
    """
    count = max(int(MOST_FAR * len(dates)), 1)
    window = max(int(TAIL * len(dates)), 10)
    ends = np.arange(len(dates) - 1 - count, len(dates) - 1)
    starts = (ends - window).clip(0)
    # The mean excess of the dates just before each gap.
    totals = np.append(0, (dates - dates[0]).cumsum())
    means = (totals[ends + 1] - totals[starts]) / (ends + 1 - starts) - (dates[starts] - dates[0])
    gaps = dates[ends + 1] - dates[ends]
    surprises = gaps * np.sqrt(len(dates) - 1 - ends) / np.maximum(means, 10 * DAY)
    odds = np.maximum.accumulate(priors.FAR_DATE * surprises**2)
    return np.append(np.zeros(len(dates) - count), odds)


def _in_another_year(time: Any, first: np.datetime64, last: np.datetime64) -> Any:
    """Return the date in the one other year, or century, that brings it among the others."""
    years = sorted({pd.Timestamp(first).year, pd.Timestamp(last).year})
    years = years if years[-1] - years[0] <= 1 else [time.year - 100, time.year + 100]
    if not all(1 <= year <= MAXYEAR for year in (*years, time.year)):
        return None
    moved = [time + pd.DateOffset(year=year) for year in years]
    slack = (last - first) // 2 * (years[-1] - years[0] > 1)
    fitting = [each for each in moved if first - slack <= np.datetime64(each.date()) <= last]
    return fitting[0] if len(fitting) == 1 else None


class FarDateDetector(ErrorDetector):
    conclusive = True

    def find(self) -> Iterator[Suspect]:
        table = self.table
        for index, column in enumerate(table.columns):
            if not (isinstance(column, DatetimeColumn) and table.is_measured(index)):
                continue
            seconds = table.parsed[column.name].values
            seconds = np.where(seconds == column.open_end, np.nan, seconds)
            dates = np.unique(seconds[np.isfinite(seconds)])
            if len(dates) < MIN_DATES:
                continue
            by_date = np.maximum(_odds(dates), _odds(-dates[::-1])[::-1])
            odds = np.append(by_date, 0)[np.searchsorted(dates, seconds)]
            rest = seconds[np.isfinite(seconds) & (odds < LEAST_ODDS)]
            # NumPy's days, because a typed column may hold years past Python's 9999.
            ends = np.array([rest.min(), rest.max()]).astype("datetime64[s]")
            first, last = ends.astype("datetime64[D]")
            reason = (
                f"a wide gap parts it from the other dates, which lie between {first} and {last}"
            )
            for row in np.flatnonzero(odds >= LEAST_ODDS).tolist():
                value = _in_another_year(table.value(row, index), first, last)
                proposal = Proposal(
                    "far from the other dates", reason, value, 0.5 * (value is not None)
                )
                yield Suspect(row, index, min(float(odds[row]), 6.0), proposal)
