"""Sharing out a row's odds: one wrong cell makes those that depend on it look wrong too.

Let R_j be the odds that cell j is wrong, and R_j^k the same with cell k hidden. By Bayes' rule

    P(j is the wrong one) / P(k is the wrong one) = R_j^k / R_k^j,

which asks nothing of a row with a wrong cell in it. The winner is hidden, and the row is asked again.
"""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from ddde.arrays import Array
from ddde.tasks.errors.finding import Finding

SUSPECTS = 4
LEAST_ODDS = 1e-4
# Only a cell with at least these odds can take the blame from another.
CONTENDING = 0.02

# From rows (n,) and their hidden cells (n, columns) to the odds of their cells (n, columns).
Odds = Callable[[Array, Array], Array]


def _contests(own: Array, pair: Array, listed: float) -> tuple[Array, Array, Array, Array]:
    """Settle n rows, each among its k suspects.

    Args:
        own: R_j, or 0 for a suspect that does not contend, (n, k).
        pair: R_j^k, (n, k, k).
        listed: The odds from which a cell is listed. If a suspect reaches them, the winner does too.

    Returns:
        The winner, and the suspect that it contradicts most or -1, each (n,). Each suspect's share of
        the blame, and its chance of being wrong, each (n, k).
    """
    rows = np.arange(len(own))
    contends = own > 0
    ratios = pair.transpose(0, 2, 1) / pair * contends[:, None]
    may_win = contends & (own >= own.max(1, keepdims=True).clip(max=listed))
    winner = np.where(may_win, ratios.sum(2), np.inf).argmin(1)
    is_winner = np.arange(own.shape[1]) == winner[:, None]

    # A cell that still looks wrong without the winner has a fault of its own, and its turn later.
    is_rival = contends & ((pair[rows, :, winner] < 1) | is_winner)
    conflict = (own * is_rival).max(1, keepdims=True)
    shares = ratios[rows, winner] * is_rival
    shares /= shares.sum(1, keepdims=True)

    relief = np.where(contends & ~is_winner, pair[rows, winner], np.inf)
    best = own[rows, winner]
    is_relieved = relief.min(1) < np.maximum((best / 5).clip(max=1), best / 100)
    partner = np.where(is_relieved, relief.argmin(1), -1)
    return winner, partner, shares, shares * conflict / (1 + conflict)


def _findings(
    row: int,
    columns: list[int],
    winner: int,
    partner: int,
    shares: list[float],
    chances: list[float],
    listed: float,
) -> tuple[Finding, list[Finding]]:
    """Return the winner of one row's contest, and the rivals that are likely enough to be listed."""
    found = Finding(row, columns[winner], chances[winner], shares[winner])
    found.partner = columns[partner] if partner >= 0 else None
    rivals = [
        Finding(row, column, chance, share, partner=found.column, rival=found.column)
        for column, chance, share in zip(columns, chances, shares, strict=True)
        if column != found.column and chance >= listed
    ]
    if rivals:
        found.rival = max(rivals, key=lambda each: each.probability).column
    return found, rivals


def attribute(
    odds_of: Odds,
    least_of: Odds,
    rows: Array,
    hidden: Array,
    odds: Array,
    listed: float,
    rounds: int,
) -> Iterator[tuple[Finding, list[Finding]]]:
    """Yield each cell that wins a contest, with its rivals.

    Args:
        least_of: Gives the odds that each cell keeps whichever rival is hidden.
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
        own = np.take_along_axis(odds, top, 1)
        own[:, 1:] *= own[:, 1:] >= CONTENDING

        # One pass for each contender, with that cell hidden too.
        owner, place = np.nonzero(own)
        also_hidden = hidden[at[owner]] | (np.arange(odds.shape[1]) == top[owner, place][:, None])
        without = odds_of(rows[at[owner]], also_hidden)
        pair = np.ones((*top.shape, top.shape[1]))
        least = least_of(rows[at], hidden[at]).clip(LEAST_ODDS)
        pair[owner, :, place] = np.take_along_axis(without.clip(least[owner]), top[owner], 1)

        winner, partner, shares, chances = _contests(own, pair, listed)
        outcomes = (each.tolist() for each in (rows[at], top, winner, partner, shares, chances))
        yield from map(partial(_findings, listed=listed), *outcomes)
        hidden[at, top[np.arange(len(at)), winner]] = True
        odds = without[place == winner[owner]]
