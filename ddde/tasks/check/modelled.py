"""The evidence of the conditionals, each row judged by a network that did not see it."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ddde.arrays import Array
from ddde.density import slips
from ddde.model.asking import Answer, Asking
from ddde.model.distributions import LevelDistribution
from ddde.schema.cells import Reading
from ddde.schema.rules.relations import Formula
from ddde.schema.variable_fits import MAX_LEVELS
from ddde.schema.variables import Category, Number, Variable
from ddde.tasks.check import rates
from ddde.tasks.check.sheet import Sheet

RATE_CELLS, BLOCK_CELLS = 300_000, 300_000
# The odds of a cell of which nothing is known.
PRIOR_ODDS = float(slips.RATES[slips.ARBITRARY])
# A blank is as likely dropped as meant where the row cuts the doubt about its value this many times.
DETERMINED = 20.0
FEW_BLANKS = 0.03
PLACEHOLDER_ODDS, MOST_FOR_ONE = 4.0, 0.9


def placeholders(values: Array) -> Array:
    """Repeated values, such as 999, that are further from the bulk than the bulk is wide."""
    distinct, counts = np.unique(values[np.isfinite(values)], return_counts=True)
    reached = counts.cumsum() / max(counts.sum(), 1)
    low, high = np.searchsorted(reached, [0.08, 0.92]).tolist()
    if high - low < 2:
        return distinct[:0]
    while (
        high + 1 < len(distinct)
        and distinct[high + 1] - distinct[high] <= distinct[high] - distinct[low]
    ):
        high += 1
    while low and distinct[low] - distinct[low - 1] <= distinct[high] - distinct[low]:
        low -= 1
    far = (distinct < distinct[low]) | (distinct > distinct[high])
    return np.asarray(distinct[far & (counts >= 3)])


def _doubt(answer: Answer) -> Array:
    """How open the value is: the chance that two draws differ, or the squared width of the middle 80%."""
    if isinstance(answer, LevelDistribution):
        return np.asarray(1 - (answer.chances**2).sum(0) + 1e-3)
    return np.asarray((np.diff(answer.quantile([0.1, 0.9]), axis=0)[0] + answer.variable.step) ** 2)


@dataclass
class ModelJudge:
    """``askings[fold[row]]`` judges a row. ``hidden`` arguments mark columns as unknown, (rows, columns)."""

    sheet: Sheet
    askings: Sequence[Asking]
    fold: Array

    def __post_init__(self) -> None:
        self.schema, place = self.askings[0].schema, self.sheet.place
        variables, self.cells = self.schema.variables, self.askings[0].variables
        self.values = self.schema.values(self.sheet.readings)
        self._usual_doubt: dict[int, float] = {}
        # Which variables each column's cell enters. A span of time depends on the anchor too.
        self.enters = np.zeros((len(self.sheet.columns), len(variables)), bool)
        for index, variable in enumerate(variables):
            for name in (variable.column, *[self.schema.anchor] * (variable.part == "since")):
                self.enters[place[str(name)], index] = True
        self.placeholders = {
            index: found
            for index, variable in enumerate(variables)
            if isinstance(variable, Number) and len(found := placeholders(self.values[:, index]))
        }
        rows = np.random.default_rng(0).permutation(len(self.fold))[: RATE_CELLS // len(variables)]
        explained = self._explained(rows, self.values[rows], self.sheet.doubts()[rows])
        self.rates = torch.as_tensor(
            rates.fitted(explained.softmax(0).numpy(), slips.RATES.double().numpy())
        )
        # A network's own misses look like arbitrary errors too, so their rate is not fitted.
        self.rates[slips.ARBITRARY] = PRIOR_ODDS

    def _folds(self, rows: Array) -> Iterator[tuple[Asking, Array]]:
        for number, asking in enumerate(self.askings):
            if len(own := np.flatnonzero(self.fold[rows] == number)):
                yield asking, own

    def _explained(self, rows: Array, values: Array, hidden: Array) -> Tensor:
        x, unknown = (
            torch.as_tensor(self.schema.encode(values).x),
            (hidden @ self.enters)[:, self.cells],
        )
        found = torch.zeros(len(slips.RATES), len(rows), len(self.cells), dtype=torch.float64)
        for asking, own in self._folds(rows):
            found[:, own] = asking.explained(x[own], torch.as_tensor(unknown[own]))
        return found

    def answers(self, index: int, rows: Array, hidden: Array) -> Iterator[tuple[Array, Answer]]:
        """Positions among the rows, and one variable's conditional on them."""
        values = np.where(hidden @ self.enters, np.nan, self.values[rows])
        return ((own, asking.distribution(values[own], index)) for asking, own in self._folds(rows))

    def accounts(self, index: int, rows: Array, hidden: Array) -> Array:
        """If a variable's cell is wrong, the chance of each wrong account of it, (accounts, rows)."""
        cell = self.askings[0].cell_of[index]
        joint = (
            self._explained(rows, self.values[rows], hidden)[..., cell]
            + self.rates[..., cell].log()
        )
        return joint[slips.RIGHT :].softmax(0).numpy()

    def _dropped(self, index: int, rows: Array, hidden: Array, chance: Array) -> Array:
        """Odds for blanks that the row determines and does not call for; ``chance`` is of their being blank."""
        share = np.isnan(self.values[:, index]).mean()
        expected = np.maximum(chance, share)
        odds = np.zeros(len(rows))
        if not len(unexpected := np.flatnonzero(expected < 0.5)):
            return odds
        if index not in self._usual_doubt:
            nothing = np.full((1, self.values.shape[1]), np.nan)
            self._usual_doubt[index] = _doubt(self.askings[0].distribution(nothing, index))[0]
        for own, answer in self.answers(index, rows[unexpected], hidden[unexpected]):
            odds[unexpected[own]] = self._usual_doubt[index] / _doubt(answer) / DETERMINED
        return np.asarray(odds * (min(share, FEW_BLANKS) / expected) ** 2)

    def _most_for_rarity(self, index: int, rows: Array, levels: Array) -> Array:
        """A level that no other fold has is only rare: under even odds, and less if it recurs."""
        known = self.values[:, index] >= 0
        counts = np.zeros((len(self.askings), MAX_LEVELS))
        np.add.at(counts, (self.fold[known], self.values[known, index].astype(int)), 1)
        level = np.nan_to_num(levels, nan=-1, posinf=-1, neginf=-1).astype(int)
        everywhere = counts.sum(0)[level]
        unseen = (level >= 0) & (everywhere == counts[self.fold[rows], level])
        return np.where(unseen, MOST_FOR_ONE / everywhere.clip(1, 2), np.inf)

    def by_variable(self, rows: Array, values: Array, hidden: Array) -> Array:
        explained = self._explained(rows, values, hidden)
        odds = np.zeros(values.shape)
        odds[:, self.cells] = slips.log_odds(explained, self.rates).clamp_max(30).exp().numpy()
        odds = np.maximum(odds, np.exp(slips.novel_log_odds(self.schema.encode(values).novelty)))
        for cell, index in enumerate(self.cells.tolist()):
            variable: Variable = self.schema.variables[index]
            chance = explained[0, :, cell].exp().numpy()
            blank = (
                np.isnan(values[:, index])
                & ~(hidden @ self.enters[:, index])
                & (odds[:, index] < math.e**5)
            )
            if blank.any() and variable.part == "value":
                odds[blank, index] += self._dropped(
                    index, rows[blank], hidden[blank], chance[blank]
                )
            if isinstance(variable, Category) and len(self.askings) > 1:
                odds[:, index] = np.minimum(
                    odds[:, index], self._most_for_rarity(index, rows, values[:, index])
                )
            for value in self.placeholders.get(index, ()):
                assert isinstance(variable, Number)
                mass = chance * (1 if value in variable.atoms else variable.step / variable.scale)
                alone = ((self.values[:, index] == value).mean() / (mass + 1e-30)).clip(max=1) ** 2
                odds[:, index] += (values[:, index] == value) * PLACEHOLDER_ODDS * alone
        seen = np.where(hidden @ self.enters, np.nan, values)
        for rule in (rule for rule in self.schema.rules.relations if isinstance(rule, Formula)):
            # The rule says that one of its cells is wrong, and the conditionals say which.
            cells = np.ix_(broken := np.flatnonzero(rule.broken(seen)), np.array(rule.variables))
            odds[cells] *= (rule.odds(seen[broken]) / odds[cells].sum(1).clip(1e-30)).clip(1)[
                :, None
            ]
        return odds

    def odds(
        self, rows: Array, hidden: Array, readings: Mapping[str, Reading] | None = None
    ) -> Array:
        """That each cell is wrong, (rows, columns). ``readings`` stand in for these rows' own."""
        values = self.values[rows] if readings is None else self.schema.values(readings)
        blocks = np.array_split(np.arange(len(rows)), 1 + values.size // BLOCK_CELLS)
        odds = np.concatenate([self.by_variable(rows[b], values[b], hidden[b]) for b in blocks])
        # A span is blank if either of its times is, and only that one is suspect.
        blank = np.column_stack([each.codes[rows] == 0 for each in self.sheet.vocabularies])
        odds = np.where(hidden @ self.enters, 0, odds)
        filled, empty = (
            np.where(np.isnan(values) == which, odds, 0) @ self.enters.T for which in (False, True)
        )
        return np.asarray(filled + empty * (blank | (readings is not None)))
