"""What is modelled of a timestamp: the parts that recur, never the date itself.

One timestamp column, the anchor, gives its hour and weekday. Each other one gives its distance from
the anchor.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ddde.arrays import Array
from ddde.data import dates
from ddde.data.cells import Spelling

HOUR, DAY, WEEK = 3600, 86_400, 604_800
LABELS = {
    "hour": [f"{hour:02d}:00-{hour:02d}:59" for hour in range(24)],
    "weekday": ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"],
}
EPOCH_WEEKDAY = 3


def handy_unit(seconds: float) -> tuple[int, str]:
    """The largest unit of which this span holds at least two: its seconds and its name."""
    units = ((DAY, "days"), (HOUR, "hours"), (60, "minutes"))
    return next((unit for unit in units if abs(seconds) >= 2 * unit[0]), (1, "seconds"))


def _weekday(seconds: Array) -> Array:
    return np.asarray((seconds // DAY + EPOCH_WEEKDAY) % 7)


class Clock(NamedTuple):
    """A column's seconds on the clock as written, and how far ahead of UTC that is, if it says."""

    seconds: Array
    offsets: Array | None

    @classmethod
    def read(cls, column: pd.Series, spelling: Spelling) -> "Clock":
        return cls(dates.seconds(column, spelling), dates.utc_offsets(column, spelling))

    def part(self, name: str, anchor: "Clock") -> Array:
        if name == "hour":
            return np.asarray(self.seconds % DAY // HOUR)
        if name == "weekday":
            return _weekday(self.seconds)
        gaps = self.seconds - anchor.seconds
        if self.offsets is not None and anchor.offsets is not None:
            gaps -= self.offsets - anchor.offsets
        # Rounding to the millisecond removes float noise, so that equal distances stay equal.
        return np.asarray(gaps.round(3))


def choose_anchor(clocks: Mapping[str, Clock]) -> str | None:
    """The first column with a time of day, which a date of birth lacks; failing that, the first."""
    filled = [name for name, clock in clocks.items() if not np.isnan(clock.seconds).all()]
    return max(
        filled, key=lambda name: "hour" in recurring_parts(clocks[name].seconds), default=None
    )


def keeps_pace(clock: Clock, anchor: Clock) -> bool:
    """False for the likes of a sign-up or export date, whose distance just grows as time passes."""
    both = pd.DataFrame(
        {"gap": clock.part("since", anchor), "own": clock.seconds, "anchor": anchor.seconds}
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


def assemble(
    anchor: str,
    parts: Mapping[tuple[str, str], Array],
    last: float,
    count: int,
    rng: np.random.Generator,
) -> dict[str, Any]:
    """Timestamps with the sampled parts, dated in the last week of the training rows."""
    first = np.full(count, last // DAY * DAY)
    if (weekday := parts.get((anchor, "weekday"))) is not None:
        first -= (_weekday(first) - weekday) % 7 * DAY
    if (hour := parts.get((anchor, "hour"))) is not None:
        first += hour * HOUR + rng.integers(HOUR, size=count)
    limit = 1000 * 365 * DAY
    distances = {
        name: gap.clip(-limit, limit) for (name, part), gap in parts.items() if part == "since"
    }
    distances[anchor] = np.zeros(count)
    return {name: (first + gap).astype("datetime64[s]") for name, gap in distances.items()}
