"""Gaussian kernel density estimation."""

from collections.abc import Sequence

import numpy as np
from sklearn.metrics import pairwise_distances_chunked

from ddde.arrays import Array
from ddde.baselines.base import FOLDS, Baseline, column_units, folds

BANDWIDTHS = tuple(np.geomspace(0.005, 2.0, 24))
MAX_HELD_OUT = 2000


class KDE(Baseline):
    """The mean of N(x; row, diag(``widths_``²)) over the training rows.

    The sum is exact. scikit-learn's tree search loses far points' densities to rounding, which
    overstates the likelihood of narrow bandwidths.

    Args:
        bandwidth: One value, or candidates to choose from by cross-validated likelihood.
        scaled: Whether a bandwidth is in units of each column's scale, and never narrower than
            half its resolution. Otherwise it is in the data's units.
    """

    def __init__(
        self, bandwidth: float | Sequence[float] = BANDWIDTHS, scaled: bool = True
    ) -> None:
        self.bandwidth = bandwidth
        self.scaled = scaled

    def _fit(self, rows: Array) -> None:
        self.centre_, scale, step = column_units(rows)
        self.rows_ = rows - self.centre_

        def widths(bandwidth: float) -> Array:
            return np.maximum(bandwidth * scale, step / 2) if self.scaled else 0 * scale + bandwidth

        def held_out(bandwidth: float) -> float:
            values = np.concatenate(
                [
                    _log_kde(self.rows_[train], self.rows_[test], widths(bandwidth))
                    for train, test in splits
                ]
            )
            # One stray row would otherwise widen the kernel for all the others.
            return float(np.maximum(values, np.median(values) - 50 - 5 * len(scale)).mean())

        candidates = np.atleast_1d(np.asarray(self.bandwidth, dtype=float))
        self.bandwidth_ = float(candidates[0])
        if len(candidates) > 1:
            rng = np.random.default_rng(0)
            keep = MAX_HELD_OUT // FOLDS + 10
            splits = [(train, rng.permutation(test)[:keep]) for train, test in folds(rows)]
            self.bandwidth_ = float(max(candidates, key=held_out))
        self.widths_ = widths(self.bandwidth_)

    def _log_density(self, rows: Array) -> Array:
        return _log_kde(self.rows_, rows - self.centre_, self.widths_)

    def _draw(self, count: int, rng: np.random.Generator) -> Array:
        rows = rng.choice(self.rows_, count)
        return np.asarray(self.centre_ + rows + self.widths_ * rng.normal(size=rows.shape))


def _log_kde(train: Array, rows: Array, widths: Array) -> Array:
    def reduce(squares: Array, _: int) -> Array:
        nearest = squares.min(1)
        # Kernels below e^-40 of the nearest add nothing, and exp is slow where it underflows.
        kernels = np.exp(np.maximum((nearest[:, None] - squares) / 2, -40))
        return np.asarray(np.log(kernels.sum(1)) - nearest / 2)

    chunks = pairwise_distances_chunked(
        rows / widths, train / widths, reduce_func=reduce, squared=True, working_memory=4
    )
    constant = np.log(len(train)) + np.log(np.sqrt(2 * np.pi) * widths).sum()
    return np.asarray(np.concatenate(list(chunks)) - constant)
