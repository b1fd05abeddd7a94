"""Pooling what the conditionals predict for a missing value with what the row's neighbours have.

There are two kinds of neighbour: the rows that share a forest's leaves, and the known rows just before
and after in the file. With m the conditional's mean and W_k each kind's weights, a number is predicted as

    m + sum over k of a_k (W_k y - m) + b_k (W_k y - W_k m),

where the last term is the neighbours' own residual. A category's probabilities are pooled alike. The
coefficients are fitted for each column, on rows in which it is known and that W_k leaves out.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import optimize, sparse

from ddde.arrays import Array
from ddde.constraints.records import Records, names_of
from ddde.model.conditional_model import CellDistribution, ConditionalModel
from ddde.model.distributions import LevelDistribution
from ddde.model.number_distribution import NumberDistribution
from ddde.structure.neighbours import Features, Forest, adjacent, embedded

TREES = 32
BAG = 0.8
# A leaf of one row lets a duplicate give its twin's very value.
LEAF = 1
MIN_ROWS = 30
MODE = 0.5
CALIBRATION_ROWS = 1000
STRETCHES = np.geomspace(0.01, 3, 120)


def _moved(
    distribution: NumberDistribution, values: Array, own: Array, mean: Array, stretch: Array
) -> Array:
    """Carry values of a distribution with mean ``own`` to one with that ``mean``. An atom stays what it is."""
    variable = distribution.variable
    moved = variable.on_grid(mean + stretch * (values - own))
    return np.where(np.isin(values, distribution.atoms), values, moved)


@dataclass
class Prediction:
    """One variable's prediction in some rows. Here it is the conditional's own."""

    distribution: CellDistribution

    def best_guess(self) -> Array:
        return self.distribution.best_guess()

    def chance(self) -> Array:
        """Return the probability of the guessed level; 1 for a number."""
        if isinstance(self.distribution, LevelDistribution):
            return np.asarray(self.distribution.chances.max(0))
        return np.ones(len(self.distribution))

    def interval(self, coverage: float) -> Array:
        """Return a number's central interval, (2, n)."""
        assert isinstance(self.distribution, NumberDistribution)
        ends = self.distribution.quantile([(1 - coverage) / 2, (1 + coverage) / 2])
        return self.distribution.variable.on_grid(ends)

    def adjusted(self, draws: Array, rows: Array, rng: np.random.Generator) -> Array:
        """Turn draws from the conditional, for some of its rows, into draws from this prediction."""
        return draws


@dataclass
class PooledLevels(Prediction):
    """``distribution`` has the pooled probabilities, and ``own`` the conditional's, (levels, n)."""

    distribution: LevelDistribution
    own: Array

    def adjusted(self, draws: Array, rows: Array, rng: np.random.Generator) -> Array:
        """Keep a draw as often as the pooled probabilities allow, and redraw the rest from their excess."""
        levels = np.searchsorted(self.distribution.values, draws)
        chances = self.distribution.chances[:, rows]
        each = np.arange(len(rows))
        kept = rng.random(len(rows)) * self.own[levels, rows] < chances[levels, each]
        excess = ((chances - self.own[:, rows]).clip(0) + 1e-12).cumsum(0)
        other = (excess[:-1] < rng.random(len(rows)) * excess[-1]).sum(0)
        return np.where(kept, draws, self.distribution.values[other])


@dataclass
class PooledNumber(Prediction):
    """The conditional, moved to the pooled mean and stretched so that its intervals hold on known values.

    Attributes:
        own, mean: The conditional's mean and the pooled one.
        mode: The value that is more likely than not, or NaN.
    """

    distribution: NumberDistribution
    own: Array
    mean: Array
    mode: Array
    column: "ColumnPool"

    def best_guess(self) -> Array:
        return np.where(
            np.isnan(self.mode), self.distribution.variable.on_grid(self.mean), self.mode
        )

    def interval(self, coverage: float) -> Array:
        ends = self.distribution.quantile([(1 - coverage) / 2, (1 + coverage) / 2])
        low, high = _moved(
            self.distribution, ends, self.own, self.mean, self.column.stretch(coverage)
        )
        guess = self.best_guess()
        return np.array([np.minimum(low, guess), np.maximum(high, guess)])

    def adjusted(self, draws: Array, rows: Array, rng: np.random.Generator) -> Array:
        return _moved(
            self.distribution, draws, self.own[rows], self.mean[rows], self.column.drawing_stretch
        )


class ColumnPool:
    """One variable's forest and coefficients."""

    def __init__(self, pool: "NeighbourPool", index: int) -> None:
        variable = pool.conditional_model.schema.variables[index]
        self.usable = pool.features.without([variable.column])
        self.values = values = pool.values[:, index]
        known = np.isfinite(values) & (values >= 0 if hasattr(variable, "levels") else True)
        self.rows = np.flatnonzero(known)
        self.distribution = distribution = pool.conditional_model.distribution(
            pool.values[known], index
        )
        rng = np.random.default_rng([pool.seed, index])
        if isinstance(distribution, LevelDistribution):
            self.truth = (values[known, None] == distribution.values).astype(np.float32)
            self.own = distribution.chances.T
            targets = embedded(values[known], rng)
        else:
            self.truth = values[known, None]
            self.own = distribution.bounded_mean()[:, None]
            targets = (self.truth - distribution.variable.centre) / distribution.variable.scale
        features = np.ascontiguousarray(pool.matrix[known][:, self.usable])
        self.forest = Forest(features, np.ones(len(features), bool), targets, TREES, BAG, LEAF, rng)
        self.positions = pool.features.positions
        weights = self.forest.weights(self.forest.leaves, np.arange(len(features)))
        terms = self._terms(self.own, weights, self.rows)
        design = terms.reshape(-1, terms.shape[-1])
        self.coefficients = optimize.nnls(design, (self.truth - self.own).ravel())[0]
        self.coefficients /= max(self.coefficients.sum(), 1.0)
        self.out_of_bag = self.own + terms @ self.coefficients

    def _terms(self, own: Array, weights: sparse.csr_array, rows: Array) -> Array:
        """Return what the coefficients multiply at some positions, (n, levels or 1, terms)."""
        terms = []
        for each in (weights, adjacent(self.rows, rows)) if self.positions else (weights,):
            near = each @ self.truth
            terms += [near - own, near - each @ self.own]
        return np.stack(terms, -1)

    def stretch(self, coverage: float) -> Array:
        """Return the factor on the conditional's spread under which that share of the known values is covered."""
        assert isinstance(self.distribution, NumberDistribution)
        some = slice(None, None, 1 + len(self.rows) // CALIBRATION_ROWS)
        distribution = self.distribution.at(some)
        ends = distribution.quantile([(1 - coverage) / 2, (1 + coverage) / 2])
        own, mean, truth = (each[some, 0] for each in (self.own, self.out_of_bag, self.truth))
        low, high = _moved(distribution, ends[:, None], own, mean, STRETCHES[:, None])
        covered = ((low <= truth) & (truth <= high)).mean(1)
        # Of stretches that cover alike, as on a coarse grid, the least change is taken.
        return np.asarray(
            STRETCHES[(np.abs(covered - coverage) + 1e-3 * np.abs(np.log(STRETCHES))).argmin()]
        )

    @cached_property
    def drawing_stretch(self) -> Array:
        return self.stretch(0.8)

    def _mode(self, distribution: NumberDistribution, weights: sparse.csr_array) -> Array:
        """Return the value that is more likely than not by the two sources together, or NaN."""
        distinct, codes = np.unique(self.truth[:, 0], return_inverse=True)
        shares = weights @ sparse.csr_array((np.ones(len(codes)), (np.arange(len(codes)), codes)))
        candidates = np.array([distinct[shares.argmax(1).ravel()], distribution.best_guess()])
        places = np.searchsorted(distinct, candidates).clip(max=len(distinct) - 1)
        near = np.array([shares[np.arange(len(own)), own] for own in places]) * (
            distinct[places] == candidates
        )
        is_mass = np.isin(candidates, distribution.atoms) | distribution.variable.exact_mass
        weight = self.coefficients.sum()
        chances = weight * near + (1 - weight) * np.exp(distribution.log_prob(candidates)) * is_mass
        best = np.take_along_axis(candidates, chances.argmax(0)[None], 0)[0]
        return np.where(chances.max(0) > MODE, best, np.nan)

    def predict(self, distribution: CellDistribution, features: Array, rows: Array) -> Prediction:
        weights = self.forest.weights(self.forest.leaves_of(features[:, self.usable]))
        if isinstance(distribution, LevelDistribution):
            own = distribution.chances.T
            chances = (own + self._terms(own, weights, rows) @ self.coefficients).clip(1e-6).T
            return PooledLevels(
                replace(distribution, chances=chances / chances.sum(0)), distribution.chances
            )
        own = distribution.bounded_mean()
        mean = own + self._terms(own[:, None], weights, rows)[:, 0] @ self.coefficients
        mean = mean.clip(min(self.truth.min(), own.min()), max(self.truth.max(), own.max()))
        return PooledNumber(distribution, own, mean, self._mode(distribution, weights), self)


class NeighbourPool:
    """The rows that a missing value's neighbours are taken from.

    Args:
        values: Their variables' values, with the missing ones still missing.
        completed: The same rows with a first guess in each, for the trees to split on.
        positions: Whether rows near each other in the file are neighbours.
    """

    def __init__(
        self,
        conditional_model: ConditionalModel,
        values: Array,
        completed: Records,
        positions: bool,
        seed: int,
    ) -> None:
        self.conditional_model = conditional_model
        self.values = values
        self.seed = seed
        self.features = Features(completed, positions)
        self.matrix = self.features(completed)
        self._columns: dict[int, ColumnPool] = {}

    def predict(
        self, index: int, distribution: CellDistribution, features: Array, rows: Array
    ) -> Prediction:
        """Pool a variable's conditional on some rows with the neighbours that their features and positions give."""
        variables = self.conditional_model.schema.variables
        varies = names_of(variables)[index] in self.features.names
        has_features = self.features.without([variables[index].column]).any()
        if not (
            varies
            and has_features
            and len(distribution)
            and np.isfinite(self.values[:, index]).sum() >= MIN_ROWS
        ):
            return Prediction(distribution)
        if index not in self._columns:
            self._columns[index] = ColumnPool(self, index)
        return self._columns[index].predict(distribution, features, rows)
