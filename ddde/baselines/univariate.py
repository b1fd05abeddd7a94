"""One-parameter families, fitted to each column independently by maximum likelihood."""

import numpy as np
from scipy import special, stats

from ddde.arrays import Array
from ddde.baselines.base import Baseline
from ddde.errors import InputError


class Bernoulli(Baseline):
    """P(x) = p^x (1 - p)^(1 - x), with ``p_`` the share of ones."""

    def _fit(self, rows: Array) -> None:
        if not np.isin(rows, (0, 1)).all():
            raise InputError("Bernoulli needs values that are 0 or 1.")
        self.p_ = rows.mean(0)

    def _log_density(self, rows: Array) -> Array:
        return np.asarray(stats.bernoulli.logpmf(rows, self.p_).sum(1))

    def _draw(self, count: int, rng: np.random.Generator) -> Array:
        return rng.binomial(1, self.p_, (count, len(self.p_)))

    def entropy(self) -> float:
        """-p log p - (1 - p) log(1 - p), in nats."""
        return float(stats.bernoulli.entropy(self.p_).sum())

    def kl_divergence(self, other: "Bernoulli") -> float:
        """p log(p / p') + (1 - p) log((1 - p) / (1 - p'))."""
        ones = special.rel_entr(self.p_, other.p_)
        zeros = special.rel_entr(1 - self.p_, 1 - other.p_)
        return float((ones + zeros).sum())


class Exponential(Baseline):
    """p(x) = r exp(-r x) for x >= 0, with ``rate_`` r the reciprocal of the mean."""

    def _fit(self, rows: Array) -> None:
        if (rows < 0).any() or not rows.any(0).all():
            raise InputError("Exponential needs values of at least 0, and not all of them 0.")
        self.rate_ = 1 / rows.mean(0)

    def _log_density(self, rows: Array) -> Array:
        return np.asarray(stats.expon.logpdf(rows, scale=1 / self.rate_).sum(1))

    def _draw(self, count: int, rng: np.random.Generator) -> Array:
        return rng.exponential(1 / self.rate_, (count, len(self.rate_)))

    def entropy(self) -> float:
        """1 - log r, in nats."""
        return float((1 - np.log(self.rate_)).sum())

    def kl_divergence(self, other: "Exponential") -> float:
        """log(r / r') + r' / r - 1."""
        ratio = other.rate_ / self.rate_
        return float((ratio - np.log(ratio) - 1).sum())
