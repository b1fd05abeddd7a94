"""What is modelled of a timestamp: the parts that recur, never the date itself.

A table's first timestamp column gives its hour and weekday. Each later one gives its distance
from the first.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ddde.arrays import Array

HOUR, DAY, WEEK = 3600, 86_400, 604_800
LABELS = {
    "hour": [f"{hour:02d}:00-{hour:02d}:59" for hour in range(24)],
    "weekday": ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"],
}
EPOCH_WEEKDAY = 3


def part(name: str, seconds: Array, first: Array) -> Array:
    if name == "hour":
        return np.asarray(seconds % DAY // HOUR)
    if name == "weekday":
        return np.asarray((seconds // DAY + EPOCH_WEEKDAY) % 7)
    # Rounding to the millisecond removes float noise, so that equal distances stay equal.
    return np.round(seconds - first, 3)


def recurring_parts(seconds: Array) -> list[str]:
    """The parts whose cycle the rows cover twice. Otherwise a later time alone would look odd."""
    known = seconds[~np.isnan(seconds)]
    days = np.unique(known // DAY)
    daily = (known % DAY).any() and (np.ptp(known) >= 2 * DAY or not days.any())
    # Month ends and the like fall on any weekday sooner or later.
    weekly = len(days) >= 10 and np.ptp(days) >= 13 and np.median(np.diff(days)) <= 7
    return ["hour"] * bool(daily) + ["weekday"] * bool(weekly)


def assemble(
    columns: Sequence[str],
    parts: Mapping[tuple[str, str], Array],
    last: float,
    count: int,
    rng: np.random.Generator,
) -> dict[str, Any]:
    """Timestamps with the sampled parts, dated in the last week of the training rows."""
    if not columns:
        return {}
    first = np.full(count, last // DAY * DAY)
    if (weekday := parts.get((columns[0], "weekday"))) is not None:
        first -= (part("weekday", first, first) - weekday) % 7 * DAY
    if (hour := parts.get((columns[0], "hour"))) is not None:
        first += hour * HOUR + rng.integers(HOUR, size=count)
    limit = 1000 * 365 * DAY
    distances = {name: np.clip(parts.get((name, "since"), 0.0), -limit, limit) for name in columns}
    return {name: (first + gap).astype("datetime64[s]") for name, gap in distances.items()}
