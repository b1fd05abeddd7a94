"""Pooling what the conditionals predict for a missing value with what the row's neighbours have.

There are two kinds of neighbour: the rows that share a forest's leaves, and the known rows just before
and after in the file. With m the conditional's centre and W_k each kind's weighted median, a number is

    m + sum over k of a_k (W_k y - m) + b_k W_k (y - m),

where the last term is the neighbours' own residual. A category's probabilities are pooled alike, with
weighted means. The coefficients are fitted for each column, on rows in which it is known and that W_k
leaves out: by least absolute error for a number, and by least squares for a category. The rows at the ends of
a long gap say less about its middle, so such gaps have their own fit, in which W_k leaves out runs as long.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import optimize, sparse

from ddde.arrays import Array
from ddde.constraints.records import Records, names_of
from ddde.model.conditional_model import CellDistribution, ConditionalModel
from ddde.model.distributions import LevelDistribution
from ddde.model.number_distribution import NumberDistribution
from ddde.resolution import usual_grid
from ddde.schema.variables import Category
from ddde.structure.neighbours import MIN_ROWS, Features, Forest, Neighbours

# A leaf of one row lets a duplicate give its twin's very value.
FOREST = Forest(trees=32, bag=0.8, leaf=1)
MIDDLE = (0.4, 0.6)
REWEIGHTINGS = 8
# Values that are missing at random seldom make a gap this long, so few columns need a second forest.
LONG_GAP = 6
# A column has a fixed set of values if less than this share of its rows have one that no other has.
NEW_VALUES = 0.02
EXPECTED = 0.1
LEAST_UNSEEN = 15
CALIBRATION_ROWS = 1000
STRETCHES = np.geomspace(0.01, 3, 120)


def weighted_medians(weights: sparse.csr_array, values: Array) -> Array:
    """Return the median of the values (n,) under each row of weights (m, n), or 0 for an empty row.

    It is the mean of the middle fifth of the weight, so that two neighbours give their midpoint.
    """
    owner = np.repeat(np.arange(weights.shape[0]), np.diff(weights.indptr))
    order = np.lexsort((values[weights.indices], owner))
    shares = weights.data[order]
    upto = shares.cumsum()
    upto -= np.append(0, upto)[weights.indptr[:-1]][owner]
    middle = upto.clip(*MIDDLE) - (upto - shares).clip(*MIDDLE)
    totals = np.bincount(owner, middle * values[weights.indices[order]], weights.shape[0])
    return np.asarray(totals / np.ptp(MIDDLE))


def _coefficients(design: Array, target: Array, rounds: int) -> Array:
    """Fit weights that are not negative and sum to at most 1. Each further round moves towards least absolute error."""
    root = np.ones(len(target))
    for _ in range(rounds):
        coefficients = optimize.nnls(design * root[:, None], target * root)[0]
        misses = np.abs(target - design @ coefficients)
        root = np.maximum(misses, 0.05 * misses.mean() + 1e-30) ** -0.5
        root /= root.max()
    return np.asarray(coefficients / max(coefficients.sum(), 1.0))


def _runs(known: Array, rows: Array) -> Array:
    """Return how many known rows are left out together to stand for each of some missing ones.

    It is 1 for a short gap. The long gaps share their median length, up to a tenth of the known rows.
    """
    gaps = known.cumsum()
    lengths = np.bincount(gaps, ~known)[gaps[rows]]
    is_long = lengths >= LONG_GAP
    usual = np.median(lengths[is_long]) if is_long.any() else 1
    return np.where(is_long, int(min(usual, known.sum() // 10)), 1)


def _central(distribution: NumberDistribution, coverage: float) -> Array:
    """Return the ends of the central interval, (2, n)."""
    return distribution.quantile([(1 - coverage) / 2, (1 + coverage) / 2])


def _moved(
    distribution: NumberDistribution, values: Array, own: Array, centre: Array, stretch: Array
) -> Array:
    """Carry values of a distribution whose centre is ``own`` to one with that ``centre``. An atom stays what it is."""
    variable = distribution.variable
    moved = variable.on_grid(centre + stretch * (values - own))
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
        return self.distribution.variable.on_grid(_central(self.distribution, coverage))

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
    """The conditional, moved to the pooled centre and stretched so that its intervals hold on known values.

    Attributes:
        own, centre: The conditional's centre and the pooled one.
    """

    distribution: NumberDistribution
    own: Array
    centre: Array
    column: "ColumnPool"

    def best_guess(self) -> Array:
        return self.column.as_recorded(self.centre, self.distribution)

    def interval(self, coverage: float) -> Array:
        ends = _central(self.distribution, coverage)
        stretch = self.column.stretch(coverage)
        low, high = _moved(self.distribution, ends, self.own, self.centre, stretch)
        guess = self.best_guess()
        return np.array([np.minimum(low, guess), np.maximum(high, guess)])

    def adjusted(self, draws: Array, rows: Array, rng: np.random.Generator) -> Array:
        return _moved(
            self.distribution, draws, self.own[rows], self.centre[rows], self.column.drawing_stretch
        )


class ColumnPool:
    """One variable's forest and coefficients, for gaps of about ``run`` rows."""

    def __init__(self, pool: "NeighbourPool", index: int, run: int) -> None:
        variable = pool.conditional_model.schema.variables[index]
        self.usable = pool.features.predicting(pool.names[index])
        values = pool.values[:, index]
        known = np.isfinite(values) & (values >= 0 if isinstance(variable, Category) else True)
        self.rows = np.flatnonzero(known)
        self.unseen = np.flatnonzero(pool.unseen[known])
        distribution = pool.distribution_of(index).at(known)
        self.distribution = distribution
        if isinstance(distribution, LevelDistribution):
            self.truth = (values[known, None] == distribution.values).astype(np.float32)
            self.own = distribution.chances.T
        else:
            self.truth = values[known, None]
            self.own = distribution.centre()[:, None]
        self.positions = pool.features.positions
        self.neighbours = Neighbours(
            pool.matrix[:, self.usable],
            np.where(known, values, np.nan),
            isinstance(distribution, NumberDistribution),
            self.positions,
            FOREST.for_table(len(values) * len(pool.features.names)),
            np.random.default_rng([pool.seed, index]),
            run,
        )
        terms = self._terms(self.own, pool.matrix[known], self.rows)
        design = terms.reshape(-1, terms.shape[-1])
        rounds = 1 if isinstance(distribution, LevelDistribution) else REWEIGHTINGS
        self.coefficients = _coefficients(design, (self.truth - self.own).ravel(), rounds)
        self.out_of_bag = self.own + terms @ self.coefficients

    def _average(self, weights: sparse.csr_array, values: Array) -> Array:
        if isinstance(self.distribution, LevelDistribution):
            return np.asarray(weights @ values)
        return weighted_medians(weights, values[:, 0])[:, None]

    def _terms(self, own: Array, features: Array, rows: Array | None) -> Array:
        """Return what the coefficients multiply, (n, levels or 1, terms). ``rows`` is None for new rows."""
        kinds = [self.neighbours.in_leaves(features[:, self.usable], rows)]
        if self.positions and rows is not None:
            kinds.append(self.neighbours.adjacent(rows))
        terms = []
        for weights in (each[:, self.rows] for each in kinds):
            terms.append(self._average(weights, self.truth) - own)
            terms.append(self._average(weights, self.truth - self.own))
        return np.stack(terms, -1)

    def stretch(self, coverage: float) -> Array:
        """Return the factor on the conditional's spread under which that share of the known values is covered.

        The network fits its own rows more closely than others, so only those that it did not see count.
        """
        assert isinstance(self.distribution, NumberDistribution)
        some = self.unseen if len(self.unseen) >= LEAST_UNSEEN else np.arange(len(self.rows))
        some = some[:: 1 + len(some) // CALIBRATION_ROWS]
        distribution = self.distribution.at(some)
        ends = _central(distribution, coverage)
        own, centre, truth = (each[some, 0] for each in (self.own, self.out_of_bag, self.truth))
        low, high = _moved(distribution, ends[:, None], own, centre, STRETCHES[:, None])
        covered = ((low <= truth) & (truth <= high)).sum(1) / (len(some) + 1)
        # Of stretches that cover alike, as on a coarse grid, the least change is taken.
        costs = np.abs(covered - coverage) + 1e-3 * np.abs(np.log(STRETCHES))
        return np.asarray(STRETCHES[costs.argmin()])

    @cached_property
    def drawing_stretch(self) -> Array:
        return self.stretch(0.8)

    def as_recorded(self, guesses: Array, distribution: NumberDistribution) -> Array:
        """Move each guess to the nearest value that the column has, at the column's usual precision.

        A guess stays between two such values only if the column often has new ones, and the
        conditional expects one there.
        """
        distinct, counts = np.unique(self.truth, return_counts=True)
        nearest = distinct[np.searchsorted((distinct[1:] + distinct[:-1]) / 2, guesses)]
        if np.sum(counts == 1) < NEW_VALUES * len(self.truth):
            return np.asarray(nearest)
        ends = np.concatenate([[-np.inf], distinct, [np.inf]])
        above = np.searchsorted(distinct, guesses) + 1
        below_next = distribution.cdf(np.nextafter(ends[above], -np.inf))
        in_gap = below_next - distribution.cdf(ends[above - 1])
        guesses = np.where(in_gap > EXPECTED, guesses, nearest)
        usual = replace(distribution.variable, grid=usual_grid(self.truth[:, 0]))
        return np.where(np.isin(guesses, distribution.atoms), guesses, usual.on_grid(guesses))

    def predict(self, distribution: CellDistribution, features: Array, rows: Array) -> Prediction:
        places = rows if self.positions else None
        if isinstance(distribution, LevelDistribution):
            own = distribution.chances.T
            chances = (own + self._terms(own, features, places) @ self.coefficients).clip(1e-6).T
            return PooledLevels(
                replace(distribution, chances=chances / chances.sum(0)), distribution.chances
            )
        own = distribution.centre()
        centre = own + self._terms(own[:, None], features, places)[:, 0] @ self.coefficients
        centre = centre.clip(min(self.truth.min(), own.min()), max(self.truth.max(), own.max()))
        return PooledNumber(distribution, own, centre, self)


class NeighbourPool:
    """The rows that a missing value's neighbours are taken from.

    Args:
        values: Their variables' values, with the missing ones still missing.
        completed: The same rows with a first guess in each, for the trees to split on.
        unseen: Which of them the conditionals were not trained on.
        positions: Whether rows near each other in the file are neighbours.
    """

    def __init__(
        self,
        conditional_model: ConditionalModel,
        values: Array,
        completed: Records,
        unseen: Array,
        positions: bool,
        seed: int,
    ) -> None:
        self.conditional_model = conditional_model
        self.names = names_of(conditional_model.schema.variables)
        self.values = values
        self.unseen = unseen
        self.seed = seed
        self.features = Features(completed, positions)
        self.matrix = self.features(completed)
        self._columns: dict[tuple[int, int], ColumnPool] = {}

    @cached_property
    def distribution_of(self) -> Callable[[int], CellDistribution]:
        return self.conditional_model.distributions(self.values)

    def predict(
        self, index: int, distribution: CellDistribution, features: Array, rows: Array
    ) -> Iterator[tuple[Array, Prediction]]:
        """Pool a variable's conditional on some rows with the neighbours that their features and positions give.

        Yields:
            Those of the rows that lie in short gaps, and then in long ones, each with their prediction.
        """
        name = self.names[index]
        known = np.isfinite(self.values[:, index])
        has_features = name in self.features.names and self.features.predicting(name).any()
        if not has_features or known.sum() < MIN_ROWS:
            yield rows, Prediction(distribution)
            return
        runs = _runs(known, rows) if self.features.positions else np.ones(len(rows), int)
        for run in np.unique(runs).tolist():
            if (index, run) not in self._columns:
                self._columns[index, run] = ColumnPool(self, index, run)
            own = runs == run
            column = self._columns[index, run]
            yield rows[own], column.predict(distribution.at(own), features[own], rows[own])
