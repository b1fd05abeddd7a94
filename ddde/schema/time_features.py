"""What is modelled of a timestamp: the parts that recur, never the date itself.

One timestamp column, the anchor, gives its hour and weekday. Each other one gives its distance from
the anchor.
"""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from ddde.arrays import Array
from ddde.schema.cells import UNREADABLE, Parsed

HOUR = 3600
DAY = 86_400
WEEK = 604_800
LABELS = {
    "hour": [f"{hour:02d}:00-{hour:02d}:59" for hour in range(24)],
    "weekday": ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"],
}
EPOCH_WEEKDAY = 3
OPEN_GAP = 20 * 365 * DAY


def handy_unit(seconds: float) -> tuple[int, str]:
    """The largest unit of which this span holds at least two: its seconds and its name."""
    units = ((DAY, "days"), (HOUR, "hours"), (60, "minutes"))
    return next((unit for unit in units if abs(seconds) >= 2 * unit[0]), (1, "seconds"))


def weekday(seconds: Array) -> Array:
    return np.asarray((seconds // DAY + EPOCH_WEEKDAY) % 7)


def part_of(part: str, own: Parsed, anchor: Parsed) -> Array:
    """The "hour", the "weekday" or the seconds "since" the anchor.

    A distance from an unreadable anchor is minus ``UNREADABLE``, so that the right cell is blamed.
    """
    seconds, start = (
        np.where(np.isinf(each.values), np.nan, each.values) for each in (own, anchor)
    )
    if part == "since":
        shift = np.nan_to_num(np.subtract(own.offsets, anchor.offsets))  # type: ignore[arg-type]
        # Rounding to the millisecond removes float noise, so that equal distances stay equal.
        values = np.where(np.isinf(anchor.values), -UNREADABLE, (seconds - start - shift).round(3))
    else:
        values = seconds % DAY // HOUR if part == "hour" else weekday(seconds)
    return np.where(np.isinf(own.values), UNREADABLE, values)


def joined(date: Parsed, time: Parsed) -> Parsed:
    """One timestamp from a date and a time of day."""
    with np.errstate(invalid="ignore"):
        values = date.values + time.values % DAY
    unreadable = np.isinf(date.values) | np.isinf(time.values)
    return time._replace(values=np.where(unreadable, UNREADABLE, values))


def choose_anchor(clocks: Mapping[str, Parsed]) -> str | None:
    """The first column with a time of day, which a date of birth lacks; failing that, the first."""
    filled = [name for name, clock in clocks.items() if not np.isnan(clock.values).all()]
    return max(
        filled, key=lambda name: "hour" in recurring_parts(clocks[name].values), default=None
    )


def keeps_pace(clock: Parsed, anchor: Parsed) -> bool:
    """False for the likes of a sign-up or export date, whose distance just grows as time passes."""
    both = pd.DataFrame(
        {"gap": part_of("since", clock, anchor), "own": clock.values, "anchor": anchor.values}
    ).dropna()
    if both.empty:
        return False
    fixed_anchor = both["anchor"].nunique() == 1 < both["own"].nunique()
    return not (fixed_anchor or abs(both.corr().loc["gap", "anchor"]) > 0.5 + 1 / len(both) ** 0.5)


def recurring_parts(seconds: Array) -> list[str]:
    """The parts whose cycle the rows cover twice. Otherwise a later time alone would look odd."""
    known = seconds[~np.isnan(seconds)]
    days = np.unique(known // DAY)
    daily = (known % DAY).any() and (np.ptp(known) >= 2 * DAY or not days.any())
    # Month ends and the like fall on any weekday sooner or later.
    weekly = len(days) >= 10 and np.ptp(days) >= 13 and np.median(np.diff(days)) <= 7
    return ["hour"] * bool(daily) + ["weekday"] * bool(weekly)


def open_end(seconds: Array) -> float | None:
    """A date such as 9999-12-31, which recurs at one end of a column and far from all its others."""
    distinct, counts = np.unique(seconds[np.isfinite(seconds)], return_counts=True)
    if len(distinct) < 5:
        return None
    for end, inner, far in ((-1, -2, 1), (0, 1, -2)):
        rest = abs(distinct[inner] - distinct[far])
        if counts[end] >= 2 and abs(distinct[end] - distinct[inner]) > max(2 * rest, OPEN_GAP):
            return float(distinct[end])
    return None


def completed(
    anchor: str,
    parsed_columns: Mapping[str, Parsed],
    gaps: Mapping[str, Array],
    chained: bool = True,
) -> dict[str, pd.Series]:
    """The missing times that follow from a known one and ``gaps``, the distances from the anchor.

    Args:
        chained: Whether an anchor found this way gives further times.

    Returns:
        By column, times indexed by position. They are in UTC if the known ones have offsets.
    """
    clocks = {name: np.array(parsed_columns[name][:2]) for name in (anchor, *gaps)}
    for clock in clocks.values():
        clock[0, np.isinf(clock[0])] = np.nan
    start = clocks[anchor].copy()
    for name, gap in gaps.items():
        start = np.where(np.isnan(start[0]), clocks[name] - [gap, 0 * gap], start)
    origin = start if chained else clocks[anchor]
    found = {anchor: start} | {
        name: origin + np.array([gap, 0 * gap]) for name, gap in gaps.items()
    }
    result = {}
    for name, (seconds, offsets) in found.items():
        rows = np.flatnonzero(np.isnan(parsed_columns[name].values) & ~np.isnan(seconds))
        zoned = len(rows) and not np.isnan(offsets[rows]).any()
        instants = np.rint(1000 * (seconds - offsets if zoned else seconds)[rows])
        times = pd.Series(instants.astype("datetime64[ms]"), rows)
        result[name] = times.dt.tz_localize("UTC") if zoned else times
    return result
