"""A numeric column's scale and resolution, shared by the schema and the classical estimators."""

import numpy as np

from ddde.arrays import Array

# Relative to the scale. Finer steps would be lost in float32.
FINEST = 1e-4


def robust_scale(values: Array) -> float:
    """The standard deviation, with far values pulled in so that one of them cannot set it."""
    deviation = values - np.median(values)
    moved = np.abs(deviation[deviation != 0])
    if not len(moved):
        return float(abs(values[0])) or 1.0
    unit = np.quantile(moved, 0.9, method="lower")
    with np.errstate(over="ignore"):
        return float(unit * np.clip(deviation / unit, -10, 10).std())


def resolution(values: Array, scale: float) -> float:
    """The median gap between distinct values: how finely the column was recorded."""
    gaps = np.diff(np.unique(values))
    return max(float(np.quantile(gaps, 0.5, method="lower")) if len(gaps) else 0.0, FINEST * scale)
