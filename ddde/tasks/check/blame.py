"""Sharing out a row's odds: one wrong cell makes those that depend on it look wrong too.

Let R_j be the odds that cell j is wrong, and R_j^k the same with cell k hidden. By Bayes' rule

    P(j is the wrong one) / P(k is the wrong one) = R_j^k / R_k^j,

which asks nothing of a row with a wrong cell in it. The winner is hidden, and the row is asked again.
"""

from collections.abc import Callable, Iterator

import numpy as np

from ddde.arrays import Array
from ddde.tasks.check.sheet import Finding

SUSPECTS = 4
LEAST_ODDS, MOST_ODDS = 1e-3, 1e12
# From rows (n,) and their hidden columns (n, columns) to something for each of their cells.
Judge = Callable[[Array, Array], Array]


def _suspects(odds: Array, sources: Array | None) -> Array:
    """The columns with the highest odds; the last gives way to the one that votes against the first."""
    top = np.argsort(-odds, axis=1, kind="stable")[:, :SUSPECTS]
    if sources is None:
        return top
    source = sources[np.arange(len(top)), top[:, 0]]
    top[:, -1] = np.where((source >= 0) & (top != source[:, None]).all(1), source, top[:, -1])
    return top


def contests(
    judge: Judge,
    rows: Array,
    hidden: Array,
    odds: Array,
    listed: float,
    sources: Judge | None = None,
    rounds: int = 5,
) -> Iterator[tuple[Finding, list[Finding]]]:
    """Each winner with its rivals. ``others`` of each is the column that bears on it most, if any.

    Args:
        hidden: Gains the winners.
        odds: The judge's on these rows.
        listed: Rows are left alone once no cell has this probability.
        sources: Gives the column that votes most against each cell, or -1.
    """
    at = np.arange(len(rows))
    for _ in range(rounds):
        odds = np.where(hidden[at], 0, odds)
        suspicious = odds.max(1) >= listed / (1 - listed)
        at, odds = at[suspicious], odds[suspicious]
        if not len(at):
            return
        each, top = (
            np.arange(len(at))[:, None],
            _suspects(odds, sources and sources(rows[at], hidden[at])),
        )
        # without[k] has the odds with each row's k-th suspect hidden too.
        also_hidden = hidden[at] | (np.arange(odds.shape[1]) == top.T[..., None])
        without = judge(np.tile(rows[at], top.shape[1]), np.concatenate(also_hidden))
        without = without.reshape(also_hidden.shape)
        # pair[row, j, k] is R_j^k.
        pair = without[:, each, top].transpose(1, 2, 0).clip(LEAST_ODDS, MOST_ODDS)
        pair = np.where(hidden[at][each, top][..., None], 1e-30, pair)
        against = pair.transpose(0, 2, 1) / pair
        leader = np.where(odds[each, top] >= listed, against.sum(2), np.inf).argmin(1)
        for row, columns, first, own, both, ratios in zip(
            at, top, leader, odds[each, top], pair, against, strict=True
        ):
            # A cell that still looks wrong without the winner has a fault of its own, and its turn later.
            rivals = (both[:, first] < 1) | (np.arange(len(columns)) == first)
            conflict = own[rivals].max()
            chances = ratios[first] * rivals / (ratios[first] @ rivals) * conflict / (1 + conflict)
            relief = np.where(np.arange(len(columns)) == first, np.inf, both[first])
            partner = (int(columns[relief.argmin()]),) * bool(
                relief.min() < max(min(own[first] / 5, 1), own[first] / 100)
            )
            winner = Finding(
                int(rows[row]), int(columns[first]), float(chances[first]), others=partner
            )
            yield (
                winner,
                [
                    Finding(winner.row, int(column), float(chance), others=(winner.column,))
                    for column, chance in zip(columns, chances, strict=True)
                    if column != winner.column and chance >= listed
                ],
            )
            hidden[row, winner.column] = True
        odds = without[leader, each[:, 0]]
