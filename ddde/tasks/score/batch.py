"""Faults of a load as a whole: gaps, too few or too many rows, repeated rows, and ids that have gone missing."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from ddde.arrays import Array
from ddde.schema.time_features import handy_unit
from ddde.structure import profile
from ddde.structure.batch_profile import BatchProfile, Load, Pace
from ddde.tasks.score.drift import Drift

# A gap is this many times the longest usual one, and at least this many ticks.
LONG_GAP = 2
LEAST_TICKS = 4
# The volume must be under this share of the least usual one, or over the most divided by it.
MARGIN = 0.6


def _duration(seconds: float) -> str:
    size, unit = handy_unit(seconds)
    return f"{seconds / size:.3g} {unit}"


def _of_times(pace: Pace, times: Array, wall_times: Array, clock: str) -> Iterator[Drift]:
    order = np.argsort(times)[: np.isfinite(times).sum()]
    times = times[order]
    # Rows from the training data's own period may be any part of it, such as a random test set.
    if len(times) < 2 or np.median(times) <= pace.last:
        return
    span = times[-1] - times[0] + pace.tick
    gaps = np.diff(times)
    long = gaps > max(LONG_GAP * pace.longest_gap, LEAST_TICKS * pace.tick)
    if long.any():
        start = np.datetime64(int(wall_times[order[gaps.argmax()]]), "s")
        words = f"{clock} has a gap, with no rows for {_duration(gaps.max())} after {pd.Timestamp(start)}"
        words += f", and {long.sum() - 1:,} more" if long.sum() > 1 else ""
        usual = f"the longest usual one is {_duration(pace.longest_gap)}"
        yield Drift(clock, "gap", float(gaps[long].sum() / span), f"{words}; {usual}")
    least, most = pace.usual_rows(span)
    rows = len(times)
    noise = 2 * np.sqrt(rows)
    if rows + noise < MARGIN * least or rows - noise > most / MARGIN:
        usual = " to ".join(dict.fromkeys(f"{each:,.0f}" for each in (least, most)))
        words = f"there are {rows:,} rows in {_duration(span)}, where {usual} are usual"
        size = 1 - min(rows / least, most / rows)
        yield Drift(clock, "fewer rows" if rows < least else "more rows", float(size), words)


def faults(known: BatchProfile, load: Load, clock: str, drifted: bool) -> Iterator[Drift]:
    """Yield what is wrong with a load, whose rows ``clock`` dates and whose columns may have ``drifted``."""
    rows = len(load.marks)
    lost = False
    for name, count in load.missing.items():
        before = known.missing.get(name, 1.0)
        now = count / rows
        if now > before and profile.has_changed(before, now, profile.by_chance(known.rows, rows)):
            lost = True
            words = f"{name} is blank in {now:.0%} of rows, where it was in {before:.0%}"
            yield Drift(name, "blanks", now - before, words)
    # Without its ids, or with more missing values, a table's rows repeat more readily.
    if not lost and load.missing.keys() == known.missing.keys():
        repeats = load.repeats()[0]
        expected = known.expected_repeats(rows) + drifted * profile.LEAST * rows
        if repeats > expected + 4 * np.sqrt(expected) + 1:
            words = f"{repeats:,} of the {rows:,} rows are duplicates of an earlier row"
            yield Drift(None, "duplicate rows", repeats / rows, words)
    if known.pace:
        yield from _of_times(known.pace, load.times, load.wall_times, clock)
