"""Dates for drawn rows: from the history's span, on each row's weekday and at its hour."""

from collections.abc import Collection, Mapping

import numpy as np
import pandas as pd

from ddde.arrays import Array
from ddde.errors import InputError
from ddde.schema.rules.margins import Quantiles
from ddde.schema.styles import Dates, parts_of
from ddde.schema.timestamps import DAY, HOUR

CANDIDATES = 8000


def snapped(seconds: Array, dates: Dates) -> Array:
    """Back to the last time that the column could have recorded."""
    if not dates.monthly:
        return np.asarray(np.floor(seconds / dates.tick + 1e-6) * dates.tick)
    is_last = dates.monthly == "last"
    month = np.nan_to_num(seconds).astype("datetime64[s]").astype("datetime64[M]") + is_last
    return np.asarray(month.astype("datetime64[s]").astype(float) - DAY * is_last + 0 * seconds)


def span_within(dates: Dates, low: float, high: float) -> Quantiles:
    """An open end stops where the history does, or else after as long as the history lasted."""
    first, last = dates.span.values[0], dates.span.values[-1]
    low = low if np.isfinite(low) else first if first < high else high - (last - first)
    high = high if np.isfinite(high) else last if last > low else low + (last - first)
    return Quantiles([0, 1], [low, high])


def drawn(
    span: Quantiles,
    dates: Dates,
    parts: Mapping[str, Array],
    asked: Collection[str],
    count: int,
    rng: np.random.Generator,
) -> Array:
    """Seconds, with as many of each row's calendar ``parts`` as the span has together.

    Args:
        asked: The parts that the user gave, which must hold.
    """
    candidates = snapped(span((np.arange(CANDIDATES) + 0.5) / CANDIDATES), dates)
    calendar, times = parts_of(candidates), snapped(span(rng.random(count)), dates)
    names = sorted(
        parts.keys() - {"hour"}, key=lambda name: (name not in asked, name != "day_of_week", name)
    )
    own = {name: getattr(calendar, name).to_numpy() for name in names}
    groups = pd.DataFrame({name: parts[name] for name in names}).fillna(-1)
    for wanted, rows in groups.groupby(names).indices.items() if names else ():
        fitting = np.arange(CANDIDATES)
        for name, value in zip(names, np.atleast_1d(wanted), strict=True):
            narrower = fitting[own[name][fitting] == value]
            if not len(narrower) and name in asked and value >= 0:
                raise InputError(
                    f"No date in the span has {name.replace('_', ' ')} {value:g} and the rest that is asked."
                )
            fitting = narrower if len(narrower) else fitting
        chosen = candidates[rng.choice(fitting, len(rows))]
        times[rows] = chosen // DAY * DAY + times[rows] % DAY
    if "hour" in parts:
        hours = np.where(np.isnan(parts["hour"]), times % DAY // HOUR, parts["hour"])
        times = snapped(times // DAY * DAY + (hours + rng.random(count)) * HOUR, dates)
    low, high = span.values[0], span.values[-1]
    # Only the span's first and last days can be left, by an hour too early or too late for them.
    inside = times + DAY * (times < low) - DAY * (times > high)
    return np.asarray(np.where((inside >= low) & (inside <= high), inside, times.clip(low, high)))
