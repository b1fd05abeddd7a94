"""scikit-learn's Gaussian mixture, with the component count chosen on held-out rows."""

import warnings

import numpy as np
from sklearn import mixture
from sklearn.exceptions import ConvergenceWarning

from ddde.arrays import Array
from ddde.baselines.base import Baseline, column_units, folds

COMPONENTS = (1, 2, 4, 8, 16, 32, 64)


class GaussianMixture(Baseline):
    """Full covariances; the count doubles until held-out likelihood has twice failed to improve."""

    def __init__(self, random_state: int | None = 0) -> None:
        self.random_state = random_state

    def _fit(self, rows: Array) -> None:
        self.centre_, self.scale_, step = column_units(rows)
        noise = step * np.random.default_rng(self.random_state).uniform(-0.5, 0.5, rows.shape)
        standard = (rows + noise - self.centre_) / self.scale_
        train, test = folds(rows)[0]
        scores: list[float] = []
        for components in COMPONENTS:
            if scores and (5 * components > len(train) or len(scores) - np.argmax(scores) > 2):
                break
            scores.append(self._em(standard[train], components).score(standard[test]))
        self.mixture_ = self._em(standard, COMPONENTS[np.argmax(scores)])

    def _em(self, rows: Array, components: int) -> mixture.GaussianMixture:
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            return mixture.GaussianMixture(components, random_state=self.random_state).fit(rows)

    def _log_density(self, rows: Array) -> Array:
        standard = (rows - self.centre_) / self.scale_
        return np.asarray(self.mixture_.score_samples(standard) - np.log(self.scale_).sum())

    def _draw(self, count: int, rng: np.random.Generator) -> Array:
        self.mixture_.random_state = int(rng.integers(2**31))
        standard = rng.permutation(self.mixture_.sample(count)[0])
        return np.asarray(self.centre_ + self.scale_ * standard)
