"""Distributions with a known answer: the paper's toys on the unit square, and two in any dimension."""

from dataclasses import dataclass
from itertools import product
from typing import Literal

import numpy as np
from scipy import special, stats

from ddde.arrays import Array

ToyName = Literal["gaussian", "correlated", "moons", "circles", "gmm"]


@dataclass(frozen=True)
class Blobs:
    """Equally likely Gaussians at ``centres`` (k, d) with one ``covariance``."""

    centres: Array
    covariance: Array

    def sample(self, count: int, rng: np.random.Generator) -> Array:
        noise = rng.multivariate_normal(np.zeros(len(self.covariance)), self.covariance, count)
        return np.asarray(rng.choice(self.centres, count) + noise)

    def sample_in_cube(self, count: int, rng: np.random.Generator) -> Array:
        """Draws inside the unit cube, which holds all but 1e-4 of each toy's mass."""
        rows = self.sample(2 * count + 10, rng)
        return np.asarray(rows[((rows > 0) & (rows < 1)).all(1)][:count])

    def score_samples(self, rows: Array) -> Array:
        each = [stats.multivariate_normal.logpdf(rows, c, self.covariance) for c in self.centres]
        return np.asarray(special.logsumexp(each, axis=0) - np.log(len(self.centres)))


def toy(name: ToyName) -> Blobs:
    """The paper gives the Gaussian's and the mixture's parameters; the other three are ours."""
    if name in ("gaussian", "correlated"):
        rho = 0.8 * (name == "correlated")
        return Blobs(np.full((1, 2), 0.5), 0.01 * np.array([[1, rho], [rho, 1]]))
    if name == "gmm":
        return Blobs(np.array(list(product((0.2, 0.5, 0.8), repeat=2))), 0.05**2 * np.eye(2))
    angle = (np.arange(64) + 0.5) / 64 * (np.pi if name == "moons" else 2 * np.pi)
    arc = np.column_stack([np.cos(angle), np.sin(angle)])
    if name == "moons":
        centres = 0.5 + 0.25 * np.concatenate([arc - (0.5, 0.25), (0.5, 0.25) - arc])
    else:
        centres = 0.5 + np.concatenate([0.38 * arc, 0.19 * arc])
    return Blobs(centres, 0.025**2 * np.eye(2))


def random_mixture(dimension: int, rng: np.random.Generator) -> Blobs:
    """Eight Gaussians of standard deviation 0.05, centred uniformly in [0.25, 0.75]^d."""
    return Blobs(rng.uniform(0.25, 0.75, (8, dimension)), 0.05**2 * np.eye(dimension))


@dataclass(frozen=True)
class Bananas:
    """x_1 ~ N(0, 1) and x_j ~ N(2 tanh(x_{j-1}² - 1), 0.4²)."""

    dimension: int

    def sample(self, count: int, rng: np.random.Generator) -> Array:
        rows = rng.normal(size=(count, self.dimension))
        for j in range(1, self.dimension):
            rows[:, j] = 2 * np.tanh(rows[:, j - 1] ** 2 - 1) + 0.4 * rows[:, j]
        return rows

    def score_samples(self, rows: Array) -> Array:
        later = stats.norm.logpdf(rows[:, 1:], 2 * np.tanh(rows[:, :-1] ** 2 - 1), 0.4)
        return np.asarray(stats.norm.logpdf(rows[:, 0]) + later.sum(1))
