"""A histogram in one to three dimensions."""

import numpy as np

from ddde.arrays import Array
from ddde.baselines.base import Baseline, column_units, folds
from ddde.errors import InputError

MAX_COLUMNS = 3
MAX_CELLS = 250_000


class Histogram(Baseline):
    """Equal bins over each column's range, smoothed by one extra row spread over all cells.

    The density is zero outside the range. No bin is narrower than the column's resolution.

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
        self.low_, self.span_ = rows.min(0) - step / 2, np.ptp(rows, axis=0) + step
        finest = np.rint(self.span_ / step).astype(int)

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
        self.mass_ = (counts + 1 / len(counts)) / (len(rows) + 1)

    def _cell(self, rows: Array) -> Array:
        index = (np.clip((rows - self.low_) / self.span_, 0, 1) * self.shape_).astype(int)
        return np.asarray(np.ravel_multi_index(tuple(index.T), tuple(self.shape_), mode="clip"))

    def _log_density(self, rows: Array) -> Array:
        inside = ((rows >= self.low_) & (rows <= self.low_ + self.span_)).all(1)
        value = np.log(self.mass_[self._cell(rows)]) - np.log(self.span_ / self.shape_).sum()
        return np.where(inside, value, -np.inf)

    def _draw(self, count: int, rng: np.random.Generator) -> Array:
        cells = rng.choice(len(self.mass_), count, p=self.mass_)
        index = np.column_stack(np.unravel_index(cells, tuple(self.shape_)))
        return np.asarray(self.low_ + (index + rng.random(index.shape)) * self.span_ / self.shape_)
