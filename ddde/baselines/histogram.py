"""A histogram in one to three dimensions."""

import numpy as np
from scipy import stats

from ddde.arrays import Array
from ddde.baselines.base import Baseline, column_units, folds
from ddde.errors import InputError

MAX_COLUMNS = 3
MAX_CELLS = 250_000


class Histogram(Baseline):
    """Equal bins over each column's range, none narrower than the column's resolution.

    One extra row's mass is spread everywhere, as a Cauchy density on each column, so that an empty
    cell or a row outside the range is unlikely but not impossible.

    Args:
        bins: Bins a column, or None to choose by cross-validated likelihood.
    """

    def __init__(self, bins: int | None = None) -> None:
        self.bins = bins

    def _fit(self, rows: Array) -> None:
        count, width = rows.shape
        if width > MAX_COLUMNS:
            raise InputError(f"Histogram takes at most {MAX_COLUMNS} columns, not {width}.")
        step = column_units(rows)[2]
        self.low_ = rows.min(0) - step / 2
        self.span_ = np.ptp(rows, axis=0) + step
        finest = np.rint(np.minimum(self.span_ / step, MAX_CELLS)).astype(int)
        self.tail_ = stats.cauchy(self.low_ + self.span_ / 2, self.span_ / 2)

        def held_out(bins: int) -> float:
            total = 0.0
            for train, test in splits:
                self._count(rows[train], np.minimum(bins, finest))
                total += self._log_density(rows[test]).sum()
            return total

        self.bins_ = self.bins
        if self.bins_ is None:
            splits = folds(rows)
            most = min(count, MAX_CELLS ** (1 / width))
            self.bins_ = int(max(np.unique(np.geomspace(1, most, 30).astype(int)), key=held_out))
        self._count(rows, np.minimum(self.bins_, finest))

    def _count(self, rows: Array, shape: Array) -> None:
        self.shape_ = shape
        counts = np.bincount(self._cell(rows), minlength=shape.prod())
        self.mass_ = counts / len(rows)
        self.tail_share_ = 1 / (len(rows) + 1)

    def _cell(self, rows: Array) -> Array:
        index = (np.clip((rows - self.low_) / self.span_, 0, 1) * self.shape_).astype(int)
        return np.asarray(np.ravel_multi_index(tuple(index.T), tuple(self.shape_), mode="clip"))

    def _log_density(self, rows: Array) -> Array:
        inside = ((rows >= self.low_) & (rows <= self.low_ + self.span_)).all(1)
        binned = inside * self.mass_[self._cell(rows)] * (1 - self.tail_share_)
        with np.errstate(divide="ignore"):
            value = np.log(binned) - np.log(self.span_ / self.shape_).sum()
        return np.asarray(
            np.logaddexp(value, self.tail_.logpdf(rows).sum(1) + np.log(self.tail_share_))
        )

    def _draw(self, count: int, rng: np.random.Generator) -> Array:
        cells = rng.choice(len(self.mass_), count, p=self.mass_)
        index = np.column_stack(np.unravel_index(cells, tuple(self.shape_)))
        binned = self.low_ + (index + rng.random(index.shape)) * self.span_ / self.shape_
        return np.where(
            rng.random((count, 1)) < self.tail_share_,
            np.asarray(self.tail_.rvs(index.shape, rng)),
            np.asarray(binned),
        )
