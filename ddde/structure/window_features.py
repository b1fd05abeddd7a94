"""One column of a series as a table: the features of the trailing windows that end at each row."""

import numpy as np
from scipy import ndimage

from ddde.arrays import Array
from ddde.structure.row_order import RowOrder

LENGTHS = (1, 4, 16, 64)
FEATURES = MEAN, LEAST, GREATEST, SPREAD, JUMP = range(5)
# This share of each feature's values at each end is pulled in, since training data has faults too.
TRIMMED = 0.02


def jumps(order: RowOrder, residuals: Array) -> Array:
    """Return each value less the median of the three before it, so that a spike leaves no echo."""
    first, second, third = (order.back(residuals, lag) for lag in (1, 2, 3))
    median = np.clip(third, np.minimum(first, second), np.maximum(first, second))
    return np.asarray(residuals - median)


def window_features(
    residuals: Array, jump: Array, steps: Array, length: int, limits: Array
) -> Array:
    """Return the ``FEATURES`` of each row's window, (5, n), whether or not it lies within one entity.

    Args:
        residuals: The distances from the expected values.
        steps: The size of each change from the row before.
        limits: The usual least and greatest residual, and the least and greatest step. Earlier rows
            are cut to these, so that a fault that has passed does not go on raising alarms.
    """
    features = np.zeros((len(FEATURES), len(residuals)), np.float32)
    if length == 1:
        features[MEAN] = residuals
        return features
    trailing = {"size": length, "origin": (length - 1) // 2, "mode": "nearest"}
    tame = residuals.clip(*limits[:2])
    features[MEAN] = ndimage.uniform_filter1d(tame, **trailing)
    features[LEAST] = np.minimum(ndimage.minimum_filter1d(tame, **trailing), residuals)
    features[GREATEST] = np.maximum(ndimage.maximum_filter1d(tame, **trailing), residuals)
    spread = ndimage.uniform_filter1d(steps.clip(*limits[2:]), **trailing)
    features[SPREAD] = np.log(spread.clip(limits[2]))
    features[JUMP] = jump
    return features


def moments(features: Array, ridge: float, least: Array | float) -> tuple[Array, Array]:
    """Return the median (f,) and a robust covariance (f, f) of features (f, n).

    Args:
        ridge: Each variance grows by this share of itself.
        least: And by the square of this.
    """
    centre = np.median(features, 1).astype(float)
    centred = features - centre[:, None]
    tame = centred.clip(*np.quantile(centred, [TRIMMED, 1 - TRIMMED], axis=1, keepdims=True))
    # A column that is mostly flat shows its scale only in what was pulled in.
    scale = tame.std(1) + 0.1 * centred.std(1) + 1e-6
    return centre, tame @ tame.T / tame.shape[1] + np.diag(ridge * scale**2 + least**2)


def mahalanobis(features: Array, centre: Array, covariance: Array) -> Array:
    """Return the squared distances (n,) of features (f, n)."""
    whiten = np.linalg.inv(np.linalg.cholesky(covariance)).astype(np.float32)
    z = whiten @ (features - centre[:, None].astype(np.float32))
    return np.asarray(np.einsum("fn,fn->n", z, z), float)
