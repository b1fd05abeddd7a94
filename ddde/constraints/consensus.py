"""Truth discovery: which value is right, where the rows of one key disagree.

Each row votes for its value, with a weight that grows with how often the row is right in the key's other
columns. If w_v is the summed weight of value v, then P(v is right) = w_v² / Σ w². A lead counts for more
than in proportion, since errors seldom agree.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd

from ddde.arrays import Array

ROUNDS = 3


class Consensus(NamedTuple):
    """One column's outcome in each row, (n,).

    Attributes:
        right: The chance that the row's own value is its key's right one; 0 if it has none.
        source: A row that has the key's leading value, or -1 if there is none or two are tied.
        leading: The chance that the leading value is right.
        support: The number of rows that have it.
        outvoted: Whether the row has a value, and that is not the one that leads.
    """

    right: Array
    source: Array
    leading: Array
    support: Array
    outvoted: Array


def _tally(keys: Array, values: Array, weights: Array) -> Consensus:
    voting = np.flatnonzero((keys >= 0) & np.isfinite(values))
    codes, distinct = pd.factorize(values[voting])
    _, first, pair, sizes = np.unique(
        keys[voting] * len(distinct) + codes,
        return_index=True,
        return_inverse=True,
        return_counts=True,
    )
    key = keys[voting][first]
    # The last place stands for the rows without a key.
    count = keys.max(initial=-1) + 2
    strength = np.bincount(pair, weights[voting]).round(9) ** 2
    chance = strength / np.bincount(key, strength)[key]
    best = np.zeros(count)
    np.maximum.at(best, key, chance)
    leads = chance == best[key]
    leads &= np.bincount(key, leads)[key] == 1

    source = np.full(count, -1)
    source[key[leads]] = voting[first[leads]]
    support = np.zeros(count, int)
    support[key[leads]] = sizes[leads]
    right = np.zeros(len(keys))
    right[voting] = chance[pair]
    outvoted = np.zeros(len(keys), bool)
    outvoted[voting] = ~leads[pair]
    return Consensus(right, source[keys], best[keys], support[keys], outvoted)


def consensus(keys: Array, values: Array) -> list[Consensus]:
    """Settle each of the columns that one key determines.

    Args:
        keys: Codes, with -1 for none, (n,).
        values: The columns, in which a value that is not finite does not vote, (n, columns).
    """
    weights = np.ones(values.shape)
    for _ in range(ROUNDS if values.shape[1] > 1 else 1):
        found = [_tally(keys, *own) for own in zip(values.T, weights.T, strict=True)]
        right = np.column_stack([each.right for each in found])
        elsewhere = right.sum(1, keepdims=True) - right
        weights = ((elsewhere + 0.5) / (values.shape[1] - 0.5)) ** 2
    return found
