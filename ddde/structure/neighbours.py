"""The rows that are like a given row, for the purpose of predicting one of its cells.

For each column, extremely randomised trees are fitted to it on the most related of the others, on the row's position,
and on the column's own values in the rows on either side. A row's neighbours are the rows that share its
leaves, in the trees that were not fitted on it. So they are rows with the same key, rows near in time and
similar rows, whichever the column follows, and they are cross-fitted without folds. ``check`` and ``fill``
both use them. They hold the table's rows, and are never saved with a model.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import NamedTuple, TypeVar

import numpy as np
import pandas as pd
import torch
from scipy import sparse, special
from sklearn import config_context
from sklearn.tree import ExtraTreeRegressor

from ddde.arrays import Array
from ddde.constraints.records import Records

# A large table is taken in blocks of consecutive rows, so that time and memory stay linear.
BLOCK_CELLS = 300_000
LEAST_BLOCK = 2000
# A forest has about this many cells times trees, and no fewer than the least trees.
FOREST_WORK = 2_560_000
LEAST_TREES = 16
# A column needs this many known values to have neighbours.
MIN_ROWS = 30
# With every column in every forest, time and memory would grow as the square of the columns.
MOST_FEATURES = 40
MAX_TRIED_FEATURES = 12
# A leaf of equal values can hold most of the table, so a sample of this many rows stands for it.
MOST_MEMBERS = 16
EMBEDDING = 8
# Where a missing value stands among normal scores.
MISSING = -5.0

Item = TypeVar("Item")
Result = TypeVar("Result")


def blocks(rows: int, columns: int) -> list[Array]:
    size = max(BLOCK_CELLS // max(columns, 1), LEAST_BLOCK)
    return np.array_split(np.arange(rows), max(round(rows / size), 1))


def in_threads(function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """Map on as many threads as torch has. Trees are grown without Python's lock."""
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        return list(pool.map(function, items))


def normal_scores(values: Array, ordered: Array) -> Array:
    """Rank-Gaussianise values against the ``ordered`` known values of their column."""
    ranks = np.searchsorted(ordered, values) + np.searchsorted(ordered, values, "right")
    return np.asarray(special.ndtri((ranks + 1) / (2 * len(ordered) + 2)))


def _correlation_ratios(groups: Array, scores: Array) -> Array:
    """Return the share of each column's variance that the groups (n,) explain beyond chance, (d,).

    It is Kelley's epsilon squared, 1 - mean square within groups / mean square overall. The columns of
    ``scores`` (n, d) have mean 0 and norm 1.
    """
    count = len(groups)
    codes = np.unique(groups, return_inverse=True)[1]
    sizes = np.bincount(codes)
    members = sparse.csr_array((sizes[codes] ** -0.5, (codes, np.arange(count))))
    between = np.square(members @ scores).sum(0)
    return np.asarray(1 - (1 - between) * (count - 1) / max(count - len(sizes), 1))


class Features:
    """Turns records into what the trees split on: each field's normal scores, and then any position.

    Attributes:
        names: The fields that can tell rows apart. Text that nearly every row has alone is none.
        likeness: The larger of each two fields' correlation ratios, (d, d). It sees keys and bends too.
    """

    def __init__(self, records: Records, positions: bool) -> None:
        self.positions = positions
        self.ordered = {}
        for name in records.varying("number", "category", "time", "key"):
            known = np.sort(records[name][np.isfinite(records[name])])
            if (
                records.fields[name].kind != "key"
                or records.is_ordered(name)
                or np.mean(np.diff(known) == 0) > 0.1
            ):
                self.ordered[name] = known
        self.names = list(self.ordered)
        self.fields = records.fields
        self.places: dict[str, list[int]] = defaultdict(list)
        for place, name in enumerate(self.names):
            for column in self.fields[name].columns:
                self.places[column].append(place)
        scores = self(records)[:, : len(self.names)]
        groups = np.where([*map(records.is_ordered, self.names)], scores.round(), scores)
        scores = np.where(scores == MISSING, 0, scores.astype(float))
        scores -= scores.mean(0)
        scores = np.ascontiguousarray(scores / np.linalg.norm(scores, axis=0).clip(1e-9))
        ratios = np.array([_correlation_ratios(each, scores) for each in groups.T])
        self.likeness = np.maximum(ratios, ratios.T)

    def __call__(self, records: Records) -> Array:
        columns = [
            np.where(np.isfinite(records[name]), normal_scores(records[name], ordered), MISSING)
            for name, ordered in self.ordered.items()
        ]
        columns += [np.arange(len(records))] if self.positions else []
        return np.array(columns, np.float32).reshape(len(columns), len(records)).T

    def of_column(self, column: str) -> Array:
        """Say which features are computed from a column."""
        found = np.zeros(len(self.names) + self.positions, bool)
        found[self.places[column]] = True
        return found

    def predicting(self, name: str) -> Array:
        """Say which features a field's trees may split on: any position, and the most related of other columns."""
        usable = ~self.of_column(self.fields[name].columns[0])
        ranked = np.argsort(-self.likeness[self.names.index(name)], kind="stable")
        usable[ranked[usable[ranked]][MOST_FEATURES:]] = False
        return usable


def _embedded(codes: Array, rng: np.random.Generator) -> Array:
    """Return targets (n, k) for categories: one-hot, or a random vector each if there are many."""
    distinct, codes = np.unique(codes, return_inverse=True)
    if len(distinct) <= EMBEDDING:
        return np.asarray(np.eye(len(distinct))[codes][:, len(distinct) == 2 :])
    return np.asarray(rng.normal(size=(len(distinct), EMBEDDING))[codes])


class Forest(NamedTuple):
    """The number of trees, the share of the rows that each sees, and its least leaf."""

    trees: int
    bag: float
    leaf: int

    def for_table(self, cells: int) -> "Forest":
        """Return the forest with fewer trees, if the table is large."""
        return self._replace(trees=round(np.clip(FOREST_WORK / cells, LEAST_TREES, self.trees)))


class Neighbours:
    """The neighbours of each row in one column. Weights are (rows asked for, n), and each row of them sums to 1.

    Args:
        features: The other columns, (n, d).
        values: The column, (n,). A row whose value is not finite is no one's neighbour.
        is_ordered: Whether the values are numbers, and not the codes of levels.
        positions: Whether rows near each other in the file are neighbours.
        run: Known rows are left out in runs of this length, so that each stands for a cell in such a gap.
    """

    def __init__(
        self,
        features: Array,
        values: Array,
        is_ordered: bool,
        positions: bool,
        forest: Forest,
        rng: np.random.Generator,
        run: int = 1,
    ) -> None:
        self.known = np.flatnonzero(np.isfinite(values))
        own = values[self.known]
        scores = normal_scores(own, np.sort(own))
        rows = np.arange(len(values))
        runs = np.arange(len(own)) // run
        # The places, among the known rows, of the last one before each row and of the first one after it.
        after = np.searchsorted(self.known, rows)
        before = after - 1
        before[self.known] = run * runs - 1
        after[self.known] = run * (runs + 1)
        # At either end of the file, one side stands for both.
        sides = np.column_stack(
            [np.where(before < 0, after, before), np.where(after < len(own), after, before)]
        )
        self._sides = self.known[sides]
        self._side_values = scores[sides] if positions else np.zeros((len(values), 0))

        # Each row is left out of the same number of trees, so that all have neighbours.
        turns = rng.random((runs[-1] + 1, forest.trees)).argsort(1)
        bags = turns[runs] < round(forest.bag * forest.trees)
        self._in_bag = np.zeros((len(values), forest.trees), bool)
        self._in_bag[self.known] = bags
        inputs = self._inputs(features, rows)
        targets = scores[:, None] if is_ordered else _embedded(own, rng)
        tried = int(np.clip(round(0.6 * inputs.shape[1]), 2, MAX_TRIED_FEATURES))
        self._trees = []
        with config_context(skip_parameter_validation=True):
            for bag in bags.T:
                seed = int(rng.integers(2**31))
                tree = ExtraTreeRegressor(
                    min_samples_leaf=forest.leaf, max_features=tried, random_state=seed
                )
                tree.fit(inputs[self.known[bag]], targets[bag], check_input=False)
                self._trees.append(tree)

        self._offsets = np.cumsum([0, *(tree.tree_.node_count for tree in self._trees)])
        order = rng.permutation(self.known)
        members, owners = np.nonzero(self._in_bag[order])
        leaves = pd.Series(self._leaves(inputs)[order[members], owners])
        kept = np.flatnonzero(leaves.groupby(leaves).cumcount() < MOST_MEMBERS)
        places = leaves.to_numpy()[kept], order[members[kept]]
        shares = 1 / np.bincount(places[0])[places[0]]
        self._members = sparse.csr_array((shares, places), (self._offsets[-1], len(values)))

    @cached_property
    def importances(self) -> Array:
        """Each feature's share of the variance that the splits remove. The side values come last."""
        return np.asarray(np.mean([tree.feature_importances_ for tree in self._trees], 0))

    def _inputs(self, features: Array, rows: Array | None) -> Array:
        inputs = features if rows is None else np.hstack([features, self._side_values[rows]])
        return np.ascontiguousarray(inputs, np.float32)

    def _leaves(self, inputs: Array) -> Array:
        """Return each row's leaf in each tree, (m, trees). At a split on NaN, a row follows the majority."""
        leaves = np.column_stack([tree.tree_.apply(inputs) for tree in self._trees])
        return np.asarray(leaves + self._offsets[:-1])

    def in_leaves(self, features: Array, rows: Array | None) -> sparse.csr_array:
        """Return the weights of the rows that share leaves with these features, (m, d).

        Args:
            rows: Their positions among the fitted rows, or None for new rows, which need no ``positions``.
        """
        leaves = self._leaves(self._inputs(features, rows))
        usable = np.ones(leaves.shape, bool) if rows is None else ~self._in_bag[rows]
        counts = usable.sum(1)
        shares = np.repeat(1 / counts, counts)
        starts = np.append(0, counts.cumsum())
        shape = len(leaves), self._offsets[-1]
        return sparse.csr_array((shares, leaves[usable], starts), shape) @ self._members

    def adjacent(self, rows: Array) -> sparse.csr_array:
        """Return the weights that interpolate between the known rows on either side of each position."""
        sides = self._sides[rows]
        nearness = 1 / np.abs(sides - rows[:, None])
        shares = nearness / nearness.sum(1, keepdims=True)
        places = np.repeat(np.arange(len(rows)), 2), sides.ravel()
        return sparse.csr_array((shares.ravel(), places), (len(rows), len(self._sides)))
