"""Sharing out a row's odds: one wrong cell makes those that depend on it look wrong too.

Let R_j be the odds that cell j is wrong, and R_j^k the same with cell k hidden. By Bayes' rule

    P(j is the wrong one) / P(k is the wrong one) = R_j^k / R_k^j,

which asks nothing of a row with a wrong cell in it. The winner is hidden, and the row is asked again.
"""

from collections.abc import Callable, Iterator

import numpy as np

from ddde.arrays import Array
from ddde.tasks.errors.finding import Finding

SUSPECTS = 4
LEAST_ODDS = 1e-4
# Only a cell with at least these odds can take the blame from another.
CONTENDING = 0.02

# From rows (n,) and their hidden cells (n, columns) to the odds of their cells (n, columns).
Odds = Callable[[Array, Array], Array]


def _contest(
    row: int, columns: Array, own: Array, pair: Array, listed: float
) -> tuple[Finding, list[Finding]]:
    """Settle one row. ``own[j]`` is R_j and ``pair[j, k]`` is R_j^k, for its suspects ``columns``."""
    ratios = pair.T / pair
    first = int(np.where(own >= min(listed, own.max()), ratios.sum(1), np.inf).argmin())
    is_first = np.arange(len(columns)) == first
    # A cell that still looks wrong without the winner has a fault of its own, and its turn later.
    rivals = (pair[:, first] < 1) | is_first
    conflict = own[rivals].max()
    shares = ratios[first] * rivals / (ratios[first] @ rivals)
    chances = shares * conflict / (1 + conflict)

    winner = Finding(row, int(columns[first]), float(chances[first]), float(shares[first]))
    relief = np.where(is_first, np.inf, pair[first])
    if relief.min() < max(min(own[first] / 5, 1), own[first] / 100):
        winner.partner = int(columns[relief.argmin()])
    losers = [
        Finding(
            row, int(columns[k]), float(chances[k]), float(shares[k]), winner.column, winner.column
        )
        for k in np.flatnonzero(~is_first & (chances >= listed))
    ]
    if losers:
        winner.rival = max(losers, key=lambda each: each.probability).column
    return winner, losers


def attribute(
    odds_of: Odds, rows: Array, hidden: Array, odds: Array, listed: float, rounds: int
) -> Iterator[tuple[Finding, list[Finding]]]:
    """Yield each cell that wins a contest, with its rivals.

    Args:
        hidden: Gains the winners.
        odds: What ``odds_of`` gives on these rows.
        listed: A row is left alone once no cell has this probability.
    """
    at = np.arange(len(rows))
    for _ in range(rounds):
        suspicious = odds.max(1) >= listed / (1 - listed)
        at = at[suspicious]
        odds = odds[suspicious]
        if not len(at):
            return
        top = np.argsort(-odds, axis=1, kind="stable")[:, :SUSPECTS]
        contending = np.take_along_axis(odds, top, 1) >= CONTENDING
        contending[:, 0] = True
        # One pass for each contender, with that cell hidden too.
        owner, place = np.nonzero(contending)
        also_hidden = hidden[at[owner]] | (np.arange(odds.shape[1]) == top[owner, place][:, None])
        without = odds_of(rows[at[owner]], also_hidden)
        start = 0
        for i, count in enumerate(contending.sum(1).tolist()):
            columns = top[i, :count]
            own = without[start : start + count]
            pair = own[:, columns].T.clip(LEAST_ODDS)
            winner, losers = _contest(int(rows[at[i]]), columns, odds[i, columns], pair, listed)
            yield winner, losers
            hidden[at[i], winner.column] = True
            odds[i] = own[columns.tolist().index(winner.column)]
            start += count
