"""Whether some rows, as a whole, are stranger than the calibration rows."""

import math

import numpy as np

from ddde.arrays import Array
from ddde.model.calibration import Calibration

MIN_ROWS = 20


def notes(calibration: Calibration, p_values: Array) -> list[str]:
    """The mean p-value is the Mann-Whitney statistic of these rows against the calibration rows.

    Only a fall counts: the training rows themselves score as more typical than held-out ones.
    """
    rows, count = max(len(calibration.scores), 1), len(p_values)
    if count < MIN_ROWS:
        return []
    # The chance that two calibration scores are equal. Ties raise every p-value.
    ties = np.unique(calibration.scores, return_counts=True)[1]
    tied = (ties * (ties - 1)).sum() / rows**2
    shift = 0.5 + 0.5 / (rows + 1) + tied / 2 - p_values.mean()
    if shift <= max(0.08, 4 * math.sqrt((1 / count + 1 / rows) / 12)):
        return []
    return [
        f"The data as a whole has drifted: its mean p-value is {p_values.mean():.2f}, where "
        "0.5 is expected. The false-alarm rate does not hold for it; consider fitting again."
    ]
