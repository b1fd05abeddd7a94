"""Joining several views of one row or photo into one score.

Each view has its own p-value, and a share w of the false alarms. With h = -log(1 - p), which is
exponential among normal rows, the score is -log(min h / w), the shares being scaled to sum to 1 over the
views that the row has. So any one view can flag a row, and a row that lacks a view is calibrated like any other.
"""

import numpy as np

from ddde.arrays import Array


def strength(surprise: Array, share: float) -> Array:
    """Return one view's -log(h / w), from its -log p."""
    hazard = -np.log1p(-np.exp(-surprise.clip(1e-4, 30)))
    return np.asarray(np.log(share / hazard) + (surprise - 30).clip(0))


def joined(strengths: list[Array], total_share: Array | float) -> Array:
    """Return the score, from the strengths of views whose shares have this sum. NaN is a view that a row lacks."""
    return np.asarray(np.fmax.reduce(strengths) - np.log(total_share))
