"""Where a sensor's level is expected to be: a Kalman filter that learns nothing from a fault.

The level is a random walk under noise. A window's mean that is too far away does not move the
estimate, so a shift stays in sight until it ends, or until ordinary wander could have explained it.
A machine seldom comes back to just where it was, so the further a shift has receded, the less exact
its return has to be. A return to the long-run level is always in order.
"""

from typing import NamedTuple

import numpy as np

from ddde.arrays import Array

GATE = 3.0
# While rows are watched, the level may move at this share of the training data's pace. The rest of that
# pace came and went, and is in the noise.
WATCHED = 0.1
# The doubt about the level, as a share of how far a shift has receded.
RECOVERY = 0.2
# The long-run level moves this share of the way to the present one in a window.
HOME = 0.02


class Tracked(NamedTuple):
    """For each row, the level and its variance; and the level at the end."""

    level: Array
    variance: Array
    last: float


def track(
    means: Array,
    times: Array,
    window: int,
    start: tuple[float, float],
    diffusion: float,
    trend: float,
) -> Tracked:
    """For one entity's window means, in units of their noise. Each is judged by earlier windows only.

    Args:
        start: The level that was last known, or NaN, and its time.
        diffusion, trend: The variance that the level gains in a unit of time, and in one squared.
    """
    (level, known_at) = start
    doubt = 1.0
    if np.isnan(level):
        level = means[0]
        known_at = times[0]
    doubt += diffusion * abs(times[0] - known_at)
    ends = np.minimum(np.arange(window - 1, len(means) + window - 1, window), len(means) - 1)
    before = []
    peak = 0.0
    home = level
    for mean, time in zip(means[ends].tolist(), times[::window].tolist(), strict=True):
        age = abs(time - known_at)
        apart = abs(mean - level)
        now = doubt + WATCHED * diffusion * age + trend * age**2
        before.append((level, now, peak, home))
        peak = max(peak, apart)
        if apart**2 < GATE**2 * (now + 1):
            gain = now / (now + 1)
            level = level + gain * (mean - level)
            doubt = now * (1 - gain)
            known_at = time
            peak = 0.0
            home += HOME * (level - home)
        elif abs(mean - home) < GATE:
            level = home
            known_at = time
            peak = 0.0
    by_row: Array = np.array(before).repeat(window, 0)[: len(means)]
    levels, doubts, peaks, homes = by_row.T
    receded = (peaks - np.abs(means - levels)).clip(0)
    nearer = np.where(np.abs(means - homes) < np.abs(means - levels), homes, levels)
    return Tracked(nearer, 1 + doubts + (RECOVERY * receded) ** 2, level)
