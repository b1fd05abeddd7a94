"""The multivariate Gaussian, with its closed forms."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np
from scipy import linalg, stats
from sklearn.covariance import OAS, EmpiricalCovariance, MinCovDet

from ddde.arrays import Array
from ddde.baselines.base import Baseline, column_units
from ddde.errors import InputError

# Added to a singular covariance, relative to each column's variance.
RIDGE = 1e-8


class Gaussian(Baseline):
    """N(``mean_``, ``covariance_``).

    Args:
        estimate: ``"mle"``; ``"shrunk"`` (oracle approximating shrinkage) for few rows; or
            ``"robust"`` (minimum covariance determinant) for corrupt rows.
    """

    def __init__(self, estimate: Literal["mle", "shrunk", "robust"] = "mle") -> None:
        self.estimate = estimate

    @classmethod
    def from_moments(cls, mean: Any, covariance: Any) -> "Gaussian":
        """The Gaussian with this mean (d,) and covariance (d, d)."""
        gaussian = cls()
        gaussian._set(np.atleast_1d(mean).astype(float), np.atleast_2d(covariance).astype(float))
        return gaussian

    def _set(self, mean: Array, covariance: Array) -> None:
        try:
            self.factor_ = np.linalg.cholesky(covariance)
        except np.linalg.LinAlgError:
            raise InputError("The covariance is singular, so there is no density.") from None
        self.mean_ = mean
        self.covariance_ = covariance
        self.n_features_in_ = len(mean)

    def _fit(self, rows: Array) -> None:
        estimators = {
            "mle": EmpiricalCovariance(store_precision=False),
            "shrunk": OAS(store_precision=False),
            "robust": MinCovDet(random_state=0),
        }
        if self.estimate not in estimators:
            raise InputError(f"estimate is {self.estimate!r}; use one of {', '.join(estimators)}.")
        centre, scale, step = column_units(rows)
        if self.estimate == "robust":
            # Spread over their resolution, tied rows cannot form a core with no volume.
            rows = rows + step * np.random.default_rng(0).uniform(-0.5, 0.5, rows.shape)
        fitted = estimators[self.estimate].fit((rows - centre) / scale)
        covariance = fitted.covariance_
        if np.linalg.eigvalsh(covariance)[0] < RIDGE:
            covariance = covariance + RIDGE * np.diag(np.maximum(np.diag(covariance), 1))
        self._set(centre + scale * fitted.location_, covariance * np.outer(scale, scale))

    def _whiten(self, columns: Array) -> Array:
        return np.asarray(linalg.solve_triangular(self.factor_, columns, lower=True))

    def _log_volume(self) -> float:
        return float(np.log(np.diag(self.factor_)).sum())

    def _log_density(self, rows: Array) -> Array:
        standard = self._whiten((rows - self.mean_).T)
        return np.asarray(stats.norm.logpdf(standard).sum(0) - self._log_volume())

    def _draw(self, count: int, rng: np.random.Generator) -> Array:
        return np.asarray(self.mean_ + rng.normal(size=(count, len(self.mean_))) @ self.factor_.T)

    def entropy(self) -> float:
        """½ log det(2πe Σ), in nats."""
        return len(self.mean_) * float(stats.norm.entropy()) + self._log_volume()

    def kl_divergence(self, other: "Gaussian") -> float:
        """½ (tr(Σ'⁻¹ Σ) + (μ - μ')ᵀ Σ'⁻¹ (μ - μ') - d + log det Σ' - log det Σ)."""
        squares = (
            other._whiten(np.column_stack([self.factor_, self.mean_ - other.mean_])) ** 2
        ).sum()
        return float((squares - len(self.mean_)) / 2 + other._log_volume() - self._log_volume())

    def marginal(self, columns: Sequence[int]) -> "Gaussian":
        """The distribution of these columns, by position."""
        return self.affine(np.eye(len(self.mean_))[list(columns)])

    def conditional(self, given: Mapping[int, float]) -> "Gaussian":
        """The other columns (a) given values b: μa + Σab Σbb⁻¹ (b - μb), Σaa - Σab Σbb⁻¹ Σba."""
        known = np.array(list(given))
        rest = np.delete(np.arange(len(self.mean_)), known)
        cross = self.covariance_[np.ix_(rest, known)]
        gain = np.linalg.solve(self.covariance_[np.ix_(known, known)], cross.T).T
        mean = self.mean_[rest] + gain @ (np.array(list(given.values())) - self.mean_[known])
        return Gaussian.from_moments(mean, self.covariance_[np.ix_(rest, rest)] - gain @ cross.T)

    def affine(self, matrix: Any, shift: Any = 0.0) -> "Gaussian":
        """The distribution of A x + b: N(A μ + b, A Σ Aᵀ)."""
        matrix = np.atleast_2d(matrix)
        covariance = matrix @ self.covariance_ @ matrix.T
        return Gaussian.from_moments(matrix @ self.mean_ + shift, covariance)
