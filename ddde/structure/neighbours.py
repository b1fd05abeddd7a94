"""The rows that are like a given row, for the purpose of predicting one of its cells.

For each column, extremely randomised trees are fitted to it on all the others and on the row's position.
A row's neighbours are the rows that share its leaves, in the trees that were not fitted on it. So they
are rows with the same key, rows near in time and similar rows, whichever the column follows, and they
are cross-fitted without folds. They hold the table's rows, and are never saved with a model.
"""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import numpy as np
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
MAX_TRIED_FEATURES = 12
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


class Features:
    """Turns records into what the trees split on: each field's normal scores, and then any position.

    Attributes:
        names: The fields that can tell rows apart. Text that nearly every row has alone is none.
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

    def __call__(self, records: Records) -> Array:
        columns = [
            np.where(np.isfinite(records[name]), normal_scores(records[name], ordered), MISSING)
            for name, ordered in self.ordered.items()
        ]
        columns += [np.arange(len(records))] if self.positions else []
        return np.array(columns, np.float32).reshape(len(columns), len(records)).T

    def without(self, columns: Iterable[str]) -> Array:
        """Say which features are not computed from any of these columns."""
        kept = [not set(columns) & set(self.fields[name].columns) for name in self.names]
        return np.array(kept + [True] * self.positions, bool)


def embedded(codes: Array, rng: np.random.Generator) -> Array:
    """Return targets (n, k) for categories: one-hot, or a random vector each if there are many."""
    distinct, codes = np.unique(codes, return_inverse=True)
    if len(distinct) <= EMBEDDING:
        return np.asarray(np.eye(len(distinct))[codes][:, len(distinct) == 2 :])
    return np.asarray(rng.normal(size=(len(distinct), EMBEDDING))[codes])


def adjacent(known: Array, rows: Array) -> sparse.csr_array:
    """Return the weights (rows, known) that interpolate between the other known positions on either side."""
    before = np.searchsorted(known, rows) - 1
    after = np.searchsorted(known, rows, "right")
    # At either end of the file, one side stands for both.
    sides = np.array(
        [np.where(before < 0, after, before), np.where(after < len(known), after, before)]
    )
    nearness = 1 / np.abs(known[sides] - rows)
    places = np.tile(np.arange(len(rows)), 2), sides.ravel()
    return sparse.csr_array(((nearness / nearness.sum(0)).ravel(), places), (len(rows), len(known)))


class Forest:
    """The trees of one column.

    Args:
        features: (n, d).
        known: Which of the rows have the column's value, (n,).
        targets: What the trees are to predict in those rows, (known, k).
        trees: How many there are at most. A large table gets fewer.
        share: The share of those rows that each tree is fitted on.
        leaf: The fewest rows in a leaf.
    """

    def __init__(
        self,
        features: Array,
        known: Array,
        targets: Array,
        trees: int,
        share: float,
        leaf: int,
        rng: np.random.Generator,
    ) -> None:
        trees = round(np.clip(FOREST_WORK / features.size, LEAST_TREES, trees))
        self.in_bag = np.zeros((len(features), trees), bool)
        self.trees = []
        rows = np.flatnonzero(known)
        tried = min(max(round(0.6 * features.shape[1]), 2), MAX_TRIED_FEATURES, features.shape[1])
        # Each row is left out of the same number of trees, so that all have neighbours.
        bags = rng.random((len(rows), trees)).argsort(1) < round(share * trees)
        bags[:, ~bags.any(0)] = True
        self.in_bag[rows] = bags
        with config_context(skip_parameter_validation=True):
            for bag in bags.T:
                tree = ExtraTreeRegressor(
                    min_samples_leaf=leaf, max_features=tried, random_state=int(rng.integers(2**31))
                )
                self.trees.append(tree.fit(features[rows[bag]], targets[bag], check_input=False))
        self.offsets = np.cumsum([0, *(tree.tree_.node_count for tree in self.trees)])
        self.leaves = self.leaves_of(features)
        leaves = self.leaves[self.in_bag]
        shares = 1 / np.bincount(leaves)[leaves]
        shape = self.offsets[-1], len(features)
        self.members = sparse.csr_array((shares, (leaves, np.nonzero(self.in_bag)[0])), shape)

    def leaves_of(self, features: Array) -> Array:
        """Return each row's leaf in each tree, (m, trees). At a split on NaN, a row follows the majority."""
        features = np.ascontiguousarray(features, np.float32)
        leaves = np.column_stack([tree.tree_.apply(features) for tree in self.trees])
        return np.asarray(leaves + self.offsets[:-1])

    def weights(self, leaves: Array, rows: Array | None = None) -> sparse.csr_array:
        """Return the weights (m, n) of each row's neighbours, which sum to 1.

        Args:
            rows: The rows' positions among the fitted ones, if they are among them.
        """
        usable = np.ones(leaves.shape, bool) if rows is None else ~self.in_bag[rows]
        counts = usable.sum(1)
        shares = np.repeat(1 / counts.clip(1), counts)
        starts = np.append(0, counts.cumsum())
        chosen = sparse.csr_array((shares, leaves[usable], starts), (len(leaves), self.offsets[-1]))
        return chosen @ self.members
