"""The interface that the classical estimators share."""

from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, DensityMixin
from sklearn.model_selection import GroupKFold
from sklearn.utils.validation import check_is_fitted, validate_data

from ddde.arrays import Array
from ddde.errors import as_input_error
from ddde.resolution import resolution, robust_scale

FOLDS = 5


class Baseline(DensityMixin, BaseEstimator):  # type: ignore[misc]
    """Checks input and names columns; a subclass supplies ``_fit``, ``_log_density`` and ``_draw``.

    A one-dimensional array is read as one column.
    """

    def fit(self, X: Any, y: None = None) -> Self:
        self._fit(self._rows(X, reset=True))
        return self

    def score_samples(self, X: Any) -> Array:
        """The normalised log-density of each row, (n,)."""
        check_is_fitted(self)
        return self._log_density(self._rows(X, reset=False))

    def score(self, X: Any, y: None = None) -> float:
        """The mean log-density."""
        return float(self.score_samples(X).mean())

    def sample(self, n: int = 1, random_state: int | None = None) -> Any:
        """Draw n rows: a DataFrame if ``fit`` was given one, otherwise an array."""
        check_is_fitted(self)
        rows = self._draw(n, np.random.default_rng(random_state))
        names = getattr(self, "feature_names_in_", None)
        return rows if names is None else pd.DataFrame(rows, columns=names)

    def _rows(self, X: Any, reset: bool) -> Array:
        with as_input_error():
            columns = np.reshape(X, (-1, 1)) if np.ndim(X) == 1 else X
            return np.asarray(validate_data(self, columns, reset=reset, dtype=np.float64))

    def _fit(self, rows: Array) -> None:
        raise NotImplementedError

    def _log_density(self, rows: Array) -> Array:
        raise NotImplementedError

    def _draw(self, count: int, rng: np.random.Generator) -> Array:
        raise NotImplementedError


def column_units(rows: Array) -> tuple[Array, Array, Array]:
    """Each column's centre, scale and resolution, each (d,)."""
    scale = np.array([robust_scale(column) for column in rows.T])
    step = np.array([resolution(column, unit) for column, unit in zip(rows.T, scale, strict=True)])
    return np.median(rows, axis=0), scale, step


def folds(rows: Array) -> list[tuple[Array, Array]]:
    """Cross-validation folds that keep equal rows together, so a copy cannot vouch for its twin."""
    groups = np.unique(rows, axis=0, return_inverse=True)[1].ravel()
    if groups.max() == 0:
        return [(np.arange(len(rows)), np.arange(len(rows)))]
    splitter = GroupKFold(min(FOLDS, groups.max() + 1), shuffle=True, random_state=0)
    return list(splitter.split(rows, groups=groups))
