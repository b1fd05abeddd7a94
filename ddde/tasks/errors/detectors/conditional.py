"""A value that its row makes unlikely, by the conditionals and the error model.

In a table that is fitted itself, each row is judged by a network that did not see it.
"""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from ddde import priors
from ddde.arrays import Array
from ddde.density import error_model
from ddde.model.conditional_model import CellDistribution
from ddde.model.distributions import LevelDistribution
from ddde.model.number_distribution import NumberDistribution
from ddde.schema.columns import as_modelled
from ddde.schema.variables import Category, Number
from ddde.structure import neighbours
from ddde.tasks.errors import error_rates
from ddde.tasks.errors.cell_table import plain_value
from ddde.tasks.errors.detector import ErrorDetector
from ddde.tasks.errors.finding import Finding, Proposal, contradiction
from ddde.tasks.errors.inspection import Inspection, entered
from ddde.tasks.errors.messages import rows_have, span

RATE_CELLS = 300_000
# A missing value is as likely dropped as meant where the row cuts the doubt about it this many times.
DETERMINED = 20.0
# Under these odds a missing value is expected, however well its row would determine it.
EXPECTED_BLANK = 0.005
# The first and last bound what is plausible, and the next two what is called usual.
LEVELS = np.array([0.002, 0.05, 0.15, 0.3, 0.5, 0.7, 0.85, 0.95, 0.998])
SHOWN_LEVELS = 4
RARE = 0.01
LEAST_FACTOR = 0.1


def _doubt(distribution: CellDistribution) -> Array:
    """Return the chance that two draws differ, or the squared width of the middle 80%."""
    if isinstance(distribution, LevelDistribution):
        return np.asarray(1 - (distribution.chances**2).sum(0) + 1e-3)
    low, high = distribution.coarse.quantile([0.1, 0.9])
    return np.asarray((high - low + distribution.variable.step) ** 2)


def _codes(levels: Array) -> Array:
    """Return each level's index plus 1, and 0 for a missing or an unseen one."""
    return np.asarray(np.nan_to_num(levels, nan=-1, posinf=-1).clip(-1, 1e6).astype(int) + 1)


def rough(variable: Number, values: Array) -> Array:
    """Round estimates to three digits of the column's spread, since further ones mean nothing."""
    digits = 2 - math.floor(math.log10(variable.scale))
    special = np.isin(values, np.array(variable.atoms, float))
    # A column with a long tail also has values far smaller than its spread.
    own = 2 - np.floor(np.log10(np.abs(values).clip(1e-6 * variable.scale)))
    unit = 10.0 ** -np.maximum(digits, np.minimum(own, digits + 3))
    return np.where(special, values, variable.on_grid((np.rint(values / unit) * unit).round(12)))


class ConditionalDetector(ErrorDetector):
    uses_other_rows = False

    def __init__(self, inspection: Inspection) -> None:
        super().__init__(inspection)
        self.schema = inspection.schema
        self.values = inspection.values
        self.rates = error_model.RATES.double()[:, None, None]
        self.is_own_fit = inspection.model is None and not inspection.row_wise
        self._first_pass = pd.Index([]), torch.empty(0)
        if not inspection.conditional_models:
            return
        self.cells = inspection.conditional_models[0].variables
        if self.is_own_fit:
            rows = np.arange(len(self.values))[:: 1 + self.values.size // RATE_CELLS]
            likelihoods = self._log_likelihoods(rows, self.table.masked[rows]).softmax(0)
            self.rates = torch.as_tensor(
                error_rates.fitted(likelihoods.numpy(), self.rates.numpy())
            )
            # A network's own misses look like arbitrary errors too, so their rate is not fitted.
            self.rates[error_model.ARBITRARY] = priors.ARBITRARY

    def _log_likelihoods(self, rows: Array, hidden: Array) -> Tensor:
        """Return log q under each hypothesis, (hypotheses, n, cells).

        A contest's winner is explained in its row as it first stood, so the latest such pass is kept.
        """
        earlier_rows, earlier = self._first_pass
        places = earlier_rows.get_indexer(rows)
        is_whole = (hidden == self.table.masked[rows]).all(1)
        is_known = is_whole & (places >= 0)
        shape = len(error_model.RATES), len(rows), len(self.cells)
        found = torch.empty(shape, dtype=torch.float64)
        if is_known.any():
            found[:, is_known] = earlier[:, places[is_known]]

        new = np.flatnonzero(~is_known)
        x = torch.as_tensor(self.inspection.encoded.x[rows[new]])
        unknown = torch.as_tensor(entered(hidden[new], self.inspection.enters)[:, self.cells])
        # A row that is judged alone tries the factors only where its anomaly score would.
        screen = error_model.SUSPECT if self.inspection.row_wise else -math.inf
        for conditional_model, own in self.inspection.folds(rows[new]):
            found[:, new[own]] = conditional_model.log_likelihoods(x[own], unknown[own], screen)
        if len(new) and is_whole.all() and (index := pd.Index(rows)).is_unique:
            self._first_pass = index, found
        return found

    def _dropped(self, index: int, chance: Array) -> Array:
        """Return the odds that a variable's missing values were dropped, given their ``chance`` if meant."""
        share = float(self.inspection.marginals[index].missing[0])
        odds = (min(share, priors.DROPPED) / np.maximum(chance, share).clip(1e-30)) ** 2
        return np.where(odds > EXPECTED_BLANK, odds, 0)

    @cached_property
    def _determined(self) -> Array:
        """The Bayes factor of each missing value, by how far its whole row cuts the doubt about it, (n, variables)."""
        inspection = self.inspection
        # Where many are missing, no row can determine one well enough.
        asked = np.isnan(self.values) & [
            each.part == "value" and each.has_values and self._dropped(index, np.zeros(1)).any()
            for index, each in enumerate(self.schema.variables)
        ]
        usual = {i: _doubt(inspection.marginals[i]) for i in np.flatnonzero(asked.any(0)).tolist()}
        factors = np.zeros(asked.shape, np.float32)
        for block in neighbours.blocks(*asked.shape):
            rows = block[asked[block].any(1)]
            x = inspection.standardised(rows, self.table.masked[rows])
            for conditional_model, own in inspection.folds(rows):
                distribution_of = conditional_model.distributions_given(x[own])
                for index in np.flatnonzero(asked[rows[own]].any(0)).tolist():
                    missing = asked[rows[own], index]
                    doubt = _doubt(distribution_of(index).at(missing))
                    factors[rows[own[missing]], index] = usual[index] / doubt / DETERMINED
        return factors

    def _most_for_rarity(self, index: int, rows: Array) -> Array:
        """A level that no other fold has is only rare: under even odds, and less if it recurs."""
        fold = self.inspection.fold
        assert fold is not None
        levels = _codes(self.values[:, index])
        everywhere = np.bincount(levels)[levels[rows]]
        pairs = levels * (fold.max() + 1) + fold
        unseen = (levels[rows] > 0) & (everywhere == np.bincount(pairs)[pairs[rows]])
        return np.where(unseen, priors.MOST_FOR_RARITY / everywhere.clip(1, 2), np.inf)

    def _by_variable(self, rows: Array, hidden: Array) -> Array:
        values = self.values[rows]
        log_likelihoods = self._log_likelihoods(rows, hidden)
        odds = np.zeros(values.shape)
        odds[:, self.cells] = (
            error_model.log_odds(log_likelihoods, self.rates).clamp_max(30).exp().numpy()
        )
        novel = np.exp(error_model.novel_log_odds(self.inspection.encoded.novelty[rows]))
        unknown = entered(hidden, self.inspection.enters)
        for cell, index in enumerate(self.cells.tolist()):
            variable = self.schema.variables[index]
            missing = np.isnan(values[:, index]) & ~unknown[:, index] & (novel[:, index] < 1)
            if missing.any():
                chance = np.exp(log_likelihoods[0, :, cell].numpy()[missing])
                factors = self._determined[rows[missing], index]
                odds[missing, index] += self._dropped(index, chance) * factors
            if isinstance(variable, Category) and self.is_own_fit:
                odds[:, index] = np.minimum(odds[:, index], self._most_for_rarity(index, rows))
        return np.maximum(odds, novel)

    def log_odds(self, rows: Array, hidden: Array) -> Array | float:
        """Each variable that a cell enters gives a Bayes factor. Only a time enters several."""
        if not self.inspection.conditional_models:
            return -np.inf
        enters = self.inspection.enters
        odds = self._by_variable(rows, hidden).clip(1e-30)
        factors = np.where(entered(hidden, enters), 0, np.log(odds / priors.ARBITRARY))
        # A span is missing if either of its times is, and only that one is suspect.
        missing = np.isnan(self.values[rows])
        by_column = (factors * ~missing) @ enters.T
        of_missing = (factors * missing) @ enters.T
        for column in np.flatnonzero(of_missing.any(0)).tolist():
            by_column[:, column] += of_missing[:, column] * self.table.is_missing(column)[rows]
        is_anchor = [column.name == self.schema.anchor for column in self.table.columns]
        log_prior = np.log(np.where(is_anchor, priors.WRONG_ANCHOR, priors.ARBITRARY))
        return np.where(enters.any(1), log_prior + by_column, -np.inf)

    def propose(self, findings: Sequence[Finding], hidden: Array) -> Sequence[Proposal | None]:
        proposals: list[Proposal | None] = [None] * len(findings)
        column = findings[0].column
        variables = self.schema.variables
        every = np.flatnonzero(self.inspection.enters[column]).tolist()
        parts = [index for index in every if variables[index].has_values]
        if not self.inspection.conditional_models or not parts:
            return proposals
        rows = np.array([each.row for each in findings])
        chosen = np.full(len(rows), parts[0])
        if parts[1:]:
            # A time is explained by the part through which it looks most wrong.
            is_span = [variables[index].part == "since" for index in parts]
            odds = self._by_variable(rows, hidden)[:, parts]
            chosen = np.array(parts)[(odds + is_span).argmax(1)]
        unknown = hidden | (np.arange(hidden.shape[1]) == column)
        for index in np.unique(chosen).tolist():
            group = np.flatnonzero(chosen == index)
            for own, distribution in self.inspection.distributions(
                index, rows[group], unknown[group]
            ):
                some = [findings[i] for i in group[own]]
                if isinstance(distribution, LevelDistribution):
                    new = self._levels(some, index, distribution)
                elif variables[index].part == "since":
                    new = self._times(some, index, distribution)
                else:
                    new = self._numbers(some, index, distribution, hidden[group[own]])
                for position, proposal in zip(group[own], new, strict=True):
                    proposals[position] = proposal
        return proposals

    def _where(self, finding: Finding) -> str:
        table = self.table
        if finding.partner is None:
            return "in rows like this"
        name = table.columns[finding.partner].name
        words = table.vocabulary(finding.partner)
        if words.counts[words.codes[finding.row]] < RARE * len(table):
            return f"given this row's {name}"
        return f"where {name} is {table.quoted(finding.row, finding.partner)}"

    def _usually(self, finding: Finding, usual: Sequence[Any], often: str = "usually") -> str:
        """``usual`` holds a plain value, or the two ends of a range."""
        table = self.table
        column = finding.column
        text = table.written_range(usual, column)
        name = table.columns[column].name
        return f"{name} is {often} {text} {self._where(finding)}; here it is {table.quoted(finding.row, column)}"

    def _rarity(self, finding: Finding, value: float) -> str:
        quoted = self.table.quoted(finding.row, finding.column)
        words = self.table.vocabulary(finding.column)
        others = int(words.counts[words.codes[finding.row]]) - 1
        if value < 0 and self.inspection.model:
            return f"the model does not know {quoted}, so it is new or very rare"
        return f"only {rows_have(others)} {quoted}" if others else f"no other row has {quoted}"

    def _seldom(self, finding: Finding, name: str, label: str) -> str:
        return f"{name} is seldom {label} {self._where(finding)}"

    def _levels(
        self, findings: list[Finding], index: int, distribution: LevelDistribution
    ) -> Iterator[Proposal]:
        variable = self.schema.variables[index]
        labels = distribution.labels
        levels = self.values[:, index]
        shares = np.bincount(_codes(levels)) / len(levels)

        def chart(chances: Array) -> dict[str, Any]:
            likeliest = np.argsort(-chances)[:SHOWN_LEVELS]
            return {"levels": [(labels[i], float(chances[i])) for i in likeliest]}

        def is_rare(finding: Finding, level: float) -> bool:
            if np.isnan(level) or level < 0:
                return bool(level < 0)
            is_alone = not self.inspection.model and finding.partner is None
            return is_alone and bool(shares[int(level) + 1] <= RARE)

        for finding, chances in zip(findings, distribution.chances.T, strict=True):
            value = levels[finding.row]
            others = np.where(distribution.values == value, 0, chances)
            best = int(others.argmax())
            probability = float(others[best] / max(others.sum(), 1e-30))
            often = "usually" if chances[best] > 0.5 else "most often"
            proposal = Proposal(
                "blank" if np.isnan(value) else "does not fit its row",
                partial(self._usually, finding, [labels[best]], often),
                labels[best],
                probability,
                chart=partial(chart, chances),
            )
            if variable.part != "value":
                assert isinstance(variable, Category)
                label = "blank" if np.isnan(value) else variable.labels[int(value)]
                reason = partial(self._seldom, finding, variable.column, label)
                proposal = Proposal(
                    f"unusual {variable.part}", reason, brief=labels[best], chart=proposal.chart
                )
            elif isinstance(variable, Category) and is_rare(finding, value):
                proposal.cause = "rare value"
                proposal.reason = partial(self._rarity, finding, value)
            elif others[best] < chances.max():
                # The conditionals see nothing wrong, so another detector must say what is.
                proposal = contradiction(labels[best])
            yield proposal

    def _times(
        self, findings: list[Finding], index: int, distribution: NumberDistribution
    ) -> Iterator[Proposal]:
        """Explain a time by its distance from the anchor, or the anchor by such a distance."""
        table = self.table
        name = self.schema.variables[index].column
        anchor = str(self.schema.anchor)
        column = table.columns[findings[0].column]
        backwards = column.name == anchor
        origin = as_modelled(table.columns, table.parsed)[name if backwards else anchor]
        for finding, guess in zip(findings, distribution.best_guess().tolist(), strict=True):
            row = finding.row
            gap = self.values[row, index]
            seconds = origin.values[row] + round(-guess if backwards else guess)
            here = f"it is {span(gap, 'it')}" if np.isfinite(gap) else f"{column.name} is blank"
            yield Proposal(
                "unusual span of time" if np.isfinite(gap) else "blank",
                f"{name} is usually about {span(guess, anchor)}; here {here}",
                plain_value(column, seconds, origin.offsets, row),
                brief=f"about {span(-guess, name) if backwards else span(guess, anchor)}",
            )

    def _numbers(
        self, findings: list[Finding], index: int, distribution: NumberDistribution, hidden: Array
    ) -> Iterator[Proposal]:
        variable = distribution.variable
        rows = np.array([each.row for each in findings])
        values = self.values[rows, index]
        plain = partial(plain_value, self.table.columns[findings[0].column])
        guesses = rough(variable, distribution.best_guess())
        quantiles = rough(variable, distribution.quantile(LEVELS))
        half = (variable.grid or variable.step) / 2
        upto = distribution.cdf(guesses + half * (not variable.whole))
        exact = upto - distribution.cdf(guesses - half)

        cell = self.inspection.conditional_models[0].cell_of[index]
        joint = self._log_likelihoods(rows, hidden) + self.rates.log()
        posterior = joint[error_model.FIRST_WRONG :, :, cell].softmax(0).numpy()
        factors = posterior[1:].argmax(0).tolist()
        for i, (finding, ends) in enumerate(zip(findings, quantiles.T.tolist(), strict=True)):
            value = float(values[i])
            usual = [plain(guesses[i])] if exact[i] > 0.9 else [plain(ends[1]), plain(ends[-2])]
            proposal = Proposal(
                "blank" if np.isnan(value) else "too high" if value > guesses[i] else "too low",
                partial(self._usually, finding, usual),
                plain(guesses[i]),
                float(exact[i]),
                chart=partial(dict, quantiles=ends[1:-1], value=plain(value)),
            )
            chance = float(posterior[1 + factors[i], i])
            true = float(f"{value / error_model.FACTORS[factors[i]]:.12g}")
            # In a wide range some power of ten always fits.
            is_narrow = ends[-2] - ends[1] < 2 * min(abs(ends[1]), abs(ends[-2]))
            if ends[1] <= value <= ends[-2]:
                proposal = contradiction(proposal.value)
            elif (
                chance > LEAST_FACTOR
                and ends[0] - half <= true <= ends[-1] + half
                and (true == -value or is_narrow)
            ):
                proposal.value = plain(true)
                proposal.probability = chance
                proposal.cause = "flipped sign" if true == -value else "slipped decimal point"
                proposal.reason = partial(self._would_fit, finding, usual, proposal.value)
            yield proposal

    def _would_fit(self, finding: Finding, usual: Sequence[Any], true: float) -> str:
        return f"{self._usually(finding, usual)}, which may stand for {self.table.written(true, finding.column)}"
