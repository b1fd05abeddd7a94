"""A numeric column's scale and resolution, shared by the schema and the classical estimators."""

import numpy as np

from ddde.arrays import Array

# Relative to the scale. Finer steps would be lost in float32.
FINEST = 1e-4
MAX_PLACES = 6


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


def decimal_grid(values: Array) -> float:
    """The largest decimal, such as 0.05 or 25, that all values are multiples of; 0 if there is none."""
    with np.errstate(over="ignore"):
        noise = 1e-7 if (values.astype(np.float32) == values).all() else 1e-13
    for places in range(MAX_PLACES + 1):
        if np.abs(values).max() >= 1e12 / 10**places:
            break
        if np.allclose(values.round(places), values, rtol=noise, atol=0):
            return float(np.gcd.reduce(np.rint(values * 10**places).astype(np.int64)) / 10**places)
    return 0.0


def usual_grid(values: Array) -> float:
    """Return the :func:`decimal_grid` of the nine tenths of the values that have the fewest decimals."""
    for places in range(MAX_PLACES + 1):
        usual = values[np.isclose(values.round(places), values, rtol=1e-13, atol=0)]
        if len(usual) >= 0.9 * len(values):
            return decimal_grid(usual)
    return 0.0


def on_grid(values: Array, grid: float) -> Array:
    """Say which values are multiples of ``grid``."""
    return np.asarray(np.abs(values / grid - np.rint(values / grid)) < 1e-6)
