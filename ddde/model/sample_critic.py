"""A critic between a table's rows and a density's draws, by whose ratio the draws are resampled.

It is a sum of small trees, boosted on the logistic loss, so that it estimates log p_data(x) / p_model(x).
Trees catch what a smooth density blurs: which exact values and levels go together. They are grown here,
because they must be stored as plain numbers, and must withhold what few individuals share.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse, special

from ddde.arrays import Array
from ddde.schema.quantiles import COMMON, once_each, shared_quantiles

TREES = 30
DEPTH = 5
RATE = 0.6
RIDGE = 1.0
BINS = 32
MOST_LEVELS = 255
# It sorts before every number and level, and JSON can hold it.
MISSING = -1e300


def _cuts(values: Array, is_category: bool, owners: Array) -> Array:
    """Return the ascending values at which one variable may be split. None is one individual's own."""
    known = once_each(values, owners)
    if is_category:
        levels, counts = np.unique(known, return_counts=True)
        known = levels[np.argsort(-counts, kind="stable")[:MOST_LEVELS]]
    elif len(known):
        known = shared_quantiles(known, np.linspace(0, 1, min(BINS, 2 + len(known) // COMMON)))
    return np.unique(np.append(known, MISSING))


def _best_splits(
    slots: Array, gradient: Array, hessian: Array, nodes: int, summing: sparse.csc_array
) -> Array:
    """Return, for each node, the cut with the highest Newton gain, G_L² / H_L + G_R² / H_R.

    Args:
        slots: For each row and variable, its bin among all those of the row's node, (n, variables).
        summing: Which bins pass each cut's test, (bins, cuts).
    """
    width = slots.shape[1]
    sides = []
    for each in (gradient, hessian):
        sums = np.bincount(slots.ravel(), np.repeat(each, width), nodes * summing.shape[0])
        sums = sums.reshape(nodes, -1)
        passing = sums @ summing
        sides.append(np.array([passing, sums.sum(1, keepdims=True) / width - passing]))
    return np.asarray((sides[0] ** 2 / (sides[1] + RIDGE)).sum(0).argmax(1))


def _leaf_values(leaf: Array, owners: Array, gradient: Array, hessian: Array) -> Array:
    """Return each leaf's Newton step. The real rows come first, and have ``owners``, numbered from 0.

    A leaf of fewer than five individuals is treated as if it had five rows, and is never favoured, so
    its value does not show whether anyone is in it.
    """
    real = len(owners)

    def total(values: Array, start: int = 0) -> Array:
        return np.bincount(leaf[start:], values[start:], 2**DEPTH)

    individuals = np.bincount(np.unique(leaf[:real] * real + owners) // real, minlength=2**DEPTH)
    step = total(gradient) / (total(hessian) + RIDGE)
    withheld = (total(gradient, real) + COMMON / 2) / (total(hessian, real) + COMMON / 4 + RIDGE)
    return RATE * np.where(individuals < COMMON, withheld.clip(max=0), step)


@dataclass
class SampleCritic:
    """Complete binary trees, with node i's children at 2i + 1 and 2i + 2.

    A row goes to the second child if its category equals the node's cut, or its number is at most that.

    Attributes:
        categories: Which variables are categories.
        variables, cuts: Each node's test, (trees, 2^depth - 1).
        leaves: Each leaf's share of the log-ratio, (trees, 2^depth).
    """

    categories: list[bool]
    variables: list[list[int]]
    cuts: list[list[float]]
    leaves: list[list[float]]

    def _descend(self, values: Array, node: Array, variables: Array, cuts: Array) -> Array:
        tested = values[np.arange(len(values)), variables[node]]
        is_category = np.array(self.categories)[variables[node]]
        return np.asarray(
            2 * node + 1 + np.where(is_category, tested == cuts[node], tested <= cuts[node])
        )

    @classmethod
    def fit(cls, real: Array, owners: Array, drawn: Array, categories: list[bool]) -> Self:
        """Boost the trees on real and drawn values, (n, variables). The two sets weigh the same.

        Args:
            owners: A key for each real row, equal for the rows of one individual.
        """
        owners = np.unique(owners, return_inverse=True)[1]
        values = np.nan_to_num(np.concatenate([real, drawn]), nan=MISSING)
        is_real = np.arange(len(values)) < len(real)
        weights = np.where(is_real, 1.0, len(real) / len(drawn))

        # Each variable has a bin for each of its cuts, and a last one for what passes none.
        own_cuts = [_cuts(*each, owners) for each in zip(real.T, categories, strict=True)]
        starts = np.cumsum([0, *(len(each) + 1 for each in own_cuts)])
        bins = np.empty(values.shape, int)
        blocks = []
        for index, own in enumerate(own_cuts):
            place = np.searchsorted(own, values[:, index])
            if categories[index]:
                place[~np.isin(values[:, index], own)] = len(own)
            bins[:, index] = starts[index] + place
            passes = np.eye(len(own) + 1) if categories[index] else np.tri(len(own) + 1).T
            blocks.append(passes[:, :-1])
        summing = sparse.block_diag(blocks, "csc")
        all_cuts = np.concatenate(own_cuts)
        all_variables = np.repeat(np.arange(len(own_cuts)), [*map(len, own_cuts)])

        critic = cls(categories, [], [], [])
        log_ratio = np.zeros(len(values))
        for _ in range(TREES):
            chance = special.expit(log_ratio)
            gradient = weights * (is_real - chance)
            hessian = weights * chance * (1 - chance)
            node = np.zeros(len(values), int)
            chosen = np.zeros(0, int)
            for depth in range(DEPTH):
                slots = bins + starts[-1] * (node[:, None] - len(chosen))
                best = _best_splits(slots, gradient, hessian, 2**depth, summing)
                chosen = np.append(chosen, best)
                node = critic._descend(values, node, all_variables[chosen], all_cuts[chosen])
            leaf = node - len(chosen)
            leaves = _leaf_values(leaf, owners, gradient, hessian).round(3)
            log_ratio += leaves[leaf]
            critic.variables.append(all_variables[chosen].tolist())
            critic.cuts.append(all_cuts[chosen].tolist())
            critic.leaves.append(leaves.tolist())
        return critic

    def log_ratio(self, values: Array) -> Array:
        """Estimate log p_data / p_model at each row, (n,)."""
        values = np.nan_to_num(values, nan=MISSING)
        total = np.zeros(len(values))
        for tree in zip(self.variables, self.cuts, self.leaves, strict=True):
            variables, cuts, leaves = map(np.array, tree)
            node = np.zeros(len(values), int)
            for _ in range(len(cuts).bit_length()):
                node = self._descend(values, node, variables, cuts)
            total += leaves[node - len(cuts)]
        return total
