"""Columns that others all but determine, as a postcode does its town.

The other rows with the same value of a determining column vote on a cell.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from ddde.arrays import Array
from ddde.density.slips import NEW_LEVEL
from ddde.tasks.check import rates

SURVEYED_ROWS, MIN_PAIRS, MAX_DETERMINANTS = 5000, 10, 6
# Columns are paired only this far apart, so that time is linear in their number.
REACH = 60
# Two rows of a group must agree this share of the way from chance to always.
LIFT = 0.9
# As voted; a true exception; any value at all; a value that was dropped.
PRIOR = np.array([0.98, 0.001, 0.01, 0.003])
MIN_KIND = 5
# One column alone can have two places of one name. This keeps such a cell from being repaired.
MOST_FROM_ONE = 8.0
DOUBTED = -1


def determinants(codes: Array) -> dict[int, dict[int, float]]:
    """For each column that has any, its determining columns, with the weight of one of their votes.

    Args:
        codes: (rows, columns); 0 is a blank.
    """
    some = codes[np.random.default_rng(0).permutation(len(codes))[:SURVEYED_ROWS]]
    chance = [((np.bincount(c[c > 0]) / max((c > 0).sum(), 1)) ** 2).sum() for c in some.T]
    found: dict[int, dict[int, float]] = {}
    for source, own in enumerate(some.T):
        order = np.argsort(own, kind="stable")
        paired = (own[order[1:]] == own[order[:-1]]) & (own[order[1:]] > 0)
        if paired.sum() < max(MIN_PAIRS, 0.15 * len(some)):
            continue
        near = np.arange(max(source - REACH, 0), min(source + REACH + 1, codes.shape[1]))
        first, second = (some[rows[paired]][:, near] for rows in (order[1:], order[:-1]))
        both = (first > 0) & (second > 0)
        agreements = ((first == second) & both).sum(0) / (both.sum(0) + 0.5)
        for target, agreement, pairs in zip(near.tolist(), agreements, both.sum(0), strict=True):
            lift = (agreement - chance[target]) / (1 - chance[target] + 1e-9)
            # Some pairs must have had the chance to disagree.
            if target != source and lift >= LIFT and pairs * (1 - chance[target]) >= MIN_PAIRS:
                found.setdefault(target, {})[source] = 1 / (1 - lift)
    return {
        t: dict(sorted(each.items(), key=lambda item: -item[1])[:MAX_DETERMINANTS])
        for t, each in found.items()
    }


class Tally(NamedTuple):
    """The votes on some cells, each (rows,).

    Attributes:
        own, against: The weight of the votes for the cell's value, and for its best ``rival``.
        source, voters: The determining column with the most weight for the rival, and its rows for it.
        agreeing: How many determining columns vote for the rival.
    """

    own: Array
    against: Array
    rival: Array
    source: Array
    voters: Array
    agreeing: Array

    @property
    def weight(self) -> Array:
        return np.asarray(self.own + self.against)

    @property
    def share(self) -> Array:
        """The cell's share of the vote. Cubes stand for a group's having one true value."""
        return np.asarray(self.own**3 / (self.own**3 + self.against**3 + 1e-30))


def _votes(group: Array, values: Array) -> Array:
    """For each row: the others of its group with its value, and the commonest other value and its rows."""
    voting = (group >= 0) & (values >= 0) & ((group > 0) | (values == 0))
    pair, pairs = pd.factorize(np.where(voting, group * (values.max() + 1) + values, -1))
    sizes = np.bincount(pair) * (pairs >= 0)
    groups, levels = np.divmod(pairs, values.max() + 1)
    ranked = pd.DataFrame({"group": groups, "value": levels, "size": sizes})[
        (pairs >= 0) & (levels > 0)
    ]
    ranked = ranked.sort_values("size", ascending=False, kind="stable")
    first, second = (
        ranked.groupby("group")
        .nth(place)
        .set_index("group")
        .reindex(group, fill_value=0)
        .to_numpy()
        .T
        for place in (0, 1)
    )
    return np.array([(sizes[pair] - 1).clip(0), *np.where(first[0] == values, second, first)])


@dataclass
class Dependency:
    """One determined column. ``codes`` are (rows, columns); a ``DOUBTED`` cell does not vote."""

    codes: Array
    target: int
    weights: dict[int, float]

    def __post_init__(self) -> None:
        values = self.codes[:, self.target]
        self.sources = np.array([*self.weights])
        self._votes = np.stack(
            [_votes(self.codes[:, source], values) for source in self.sources], 1
        )
        counts = np.bincount(values[values >= 0], minlength=1)
        seen = np.where(values >= 0, counts[values.clip(0)] - 1, 0)
        self.usual = np.where(seen > 0, seen, (counts == 1).sum() + 0.5) / len(values)
        self.arbitrary = np.where(seen > 0, (self.usual + 1 / (counts > 0).sum()) / 2, NEW_LEVEL)
        rows, self.excused = np.flatnonzero(values >= 0), np.zeros(len(values), bool)
        tally = self.tally(rows, np.zeros((len(rows), self.codes.shape[1]), bool))
        self.excused = self._own_kind(rows[(tally.against > tally.own) & (values[rows] > 0)])
        # The less exact the rule, the likelier that its exceptions are true ones.
        prior = PRIOR + np.array([0, 5 / max(self.weights.values()) ** 2, 0, 0])
        self.rates = rates.fitted(self._explained(rows, tally)[:, tally.weight >= 1], prior)

    def _own_kind(self, exceptions: Array) -> Array:
        """Errors fall anywhere. Exceptions that fill most of another column's group are rows of another kind."""
        found = np.zeros(len(self.codes), bool)
        for other in range(
            max(self.target - REACH, 0), min(self.target + REACH + 1, self.codes.shape[1])
        ):
            groups = self.codes[:, other] + 1
            odd, every = (
                np.bincount(part)[groups[exceptions]] for part in (groups[exceptions], groups)
            )
            found[exceptions] |= (
                (other != self.target)
                & (groups[exceptions] > 1)
                & (odd >= MIN_KIND)
                & (2 * odd > every)
            )
        return found

    def tally(self, rows: Array, hidden: Array) -> Tally:
        own, rival, voters = self._votes[:, :, rows]
        weight = np.array([*self.weights.values()])[:, None] * ~hidden[:, self.sources].T
        weight = weight * ~self.excused[rows]
        pooled = ((rival[:, None] == rival) * (weight * voters)).sum(1)
        best, each = (pooled + 1e-6 * weight * voters).argmax(0), np.arange(len(rows))
        return Tally(
            (weight * own).sum(0),
            pooled[best, each],
            rival[best, each],
            self.sources[best],
            voters[best, each],
            ((rival == rival[best, each]) & (weight * voters > 0)).sum(0),
        )

    def _explained(self, rows: Array, tally: Tally) -> Array:
        usual, weight = self.usual[rows], tally.weight
        dropped = (self.codes[rows, self.target] == 0) * (1 - tally.share) * weight / (weight + 1)
        return np.array(
            [(weight * tally.share + usual) / (weight + 1), usual, self.arbitrary[rows], dropped]
        )

    def odds(self, rows: Array, tally: Tally) -> Array:
        """Of two rows that disagree either could be wrong, so few voters cap the odds."""
        joint, most = self.rates * self._explained(rows, tally), np.maximum(tally.voters, 1.0) ** 3
        alone = (tally.agreeing < 2) & (self.codes[rows, self.target] != 0)
        return np.asarray(
            np.minimum(
                joint[2:].sum(0) / joint[:2].sum(0),
                np.where(alone, most.clip(max=MOST_FROM_ONE), most),
            )
        )
