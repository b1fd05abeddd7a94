"""Making drawn rows keep a table's rules.

A number with common values is moved to the history's quantile at its own rank among the model's
draws. That keeps its order against the other columns, and gives it the history's exact values.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ddde.arrays import Array
from ddde.resolution import MAX_PLACES
from ddde.schema.rules.finding import levels_of
from ddde.schema.rules.margins import Margin, Quantiles
from ddde.schema.rules.relations import Dependency, Formula, Ordering, Rule
from ddde.schema.schema import Schema
from ddde.schema.variables import Number

MIN_RANKED = 30


def _ranks(values: Array, among: Array, rng: np.random.Generator) -> Array:
    """In (0, 1), among sorted values. Ties are spread over the ranks that they share."""
    low, high = np.searchsorted(among, values), np.searchsorted(among, values, "right")
    return np.asarray((low + rng.random(len(values)) * (high - low + 1)) / (len(among) + 1))


@dataclass
class Keeper:
    """``plain`` gives many of the model's draws, the same each time. It is called only if needed."""

    schema: Schema
    plain: Callable[[], Array]

    @cached_property
    def _computed(self) -> set[int]:
        relations = self.schema.rules.relations
        return {rule.target for rule in relations if isinstance(rule, Formula | Dependency)}

    def _number(self, index: int) -> Number:
        variable = self.schema.variables[index]
        assert isinstance(variable, Number)
        return variable

    def _ordinary(self, values: Array, index: int) -> Array:
        column, atoms = values[:, index], np.array(self._number(index).atoms, float)
        return np.asarray(np.isfinite(column) & ~np.isin(column, atoms))

    def _groups(self, margin: Margin, values: Array) -> Array:
        """Each row's entry of the margin's quantiles."""
        own = np.array([each is not None for each in margin.quantiles[:-1]] + [False])
        last = len(own) - 1
        levels = (
            levels_of(values[:, margin.group]).clip(max=last) if last else np.full(len(values), -1)
        )
        return np.where(own[levels], levels, last)

    @cached_property
    def _drawn(self) -> dict[tuple[int, int], Array]:
        """The model's sorted draws, by variable and group; a formula's remainders are its target's group -1."""
        lumpy = [margin for margin in self.schema.rules.margins if margin.quantiles]
        spread = [
            r
            for r in self.schema.rules.relations
            if isinstance(r, Formula) and len(r.remainders.common) > 1
        ]
        plain, found = self.plain() if lumpy or spread else np.zeros((0, 0)), {}
        for margin in lumpy:
            rows = plain[self._ordinary(plain, margin.variable)]
            groups, last = self._groups(margin, rows), len(margin.quantiles) - 1
            for group in range(last + 1):
                found[margin.variable, group] = np.sort(
                    rows[(groups == group) | (group == last), margin.variable]
                )
        for rule in spread:
            found[rule.target, -1] = np.sort(
                (plain[:, rule.target] - rule.computed(plain))[rule.applies(plain)]
            )
        return found

    def _moved(
        self, key: tuple[int, int], values: Array, to: Quantiles, rng: np.random.Generator
    ) -> Array:
        among = self._drawn.get(key, ())
        return to(
            _ranks(values, np.asarray(among), rng)
            if len(among) >= MIN_RANKED
            else rng.random(len(values))
        )

    def _keep_margin(
        self, margin: Margin, values: Array, free: Array, rng: np.random.Generator
    ) -> None:
        index = margin.variable
        rows = np.flatnonzero(self._ordinary(values, index) & free)
        column, common = values[rows, index], np.zeros(len(rows), bool)
        groups = self._groups(margin, values[rows]) if margin.quantiles else np.zeros(0, int)
        for group in np.unique(groups).tolist():
            own, quantiles = groups == group, margin.quantiles[group]
            assert quantiles is not None
            column[own] = self._moved((index, group), column[own], quantiles, rng)
            common[own] = np.isin(column[own], quantiles.common)
        if margin.grid:
            snapped = ~common & (rng.random(len(rows)) < margin.share)
            column[snapped] = (np.rint(column[snapped] / margin.grid) * margin.grid).round(
                MAX_PLACES
            )
        values[rows, index] = np.where(common, column, self._number(index).on_grid(column))

    def _keep_formula(
        self, rule: Formula, values: Array, rows: Array, left: Array, fixed: Array
    ) -> None:
        """Compute the target or, where that is given, the free term that is recorded most finely."""
        terms = sorted(rule.sources, key=lambda i: self._number(i).step / self._number(i).scale)
        for index in (rule.target, *(term for term in terms if term not in self._computed)):
            own, rows = rows[~fixed[rows, index]], rows[fixed[rows, index]]
            miss = rule.computed(values[own]) + left[own] - values[own, rule.target]
            if index == rule.target:
                weight: Any = 1
            elif rule.product:
                others = [source for source in rule.sources if source != index]
                weight = -rule.weights[0] * values[own][:, others].prod(1)
                weight = np.where(weight == 0, np.inf, weight)
            else:
                weight = -rule.weights[rule.sources.index(index)]
            variable = self._number(index)
            found = values[own, index] + miss / weight
            grid = variable.grid or float(variable.whole)
            values[own, index] = (
                (np.rint(found / grid) * grid).round(MAX_PLACES) + 0.0 if grid else found
            )

    def _keep_ordering(self, rule: Ordering, values: Array, fixed: Array) -> None:
        for index, other in (rule.variables, rule.variables[::-1]):
            rows = rule.broken(values) & ~fixed[:, index] & (index not in self._computed)
            values[rows, index] = values[rows, other]

    def _compute(
        self, rule: Rule, values: Array, rows: Array, remainders: dict[int, Array], fixed: Array
    ) -> None:
        if isinstance(rule, Formula):
            self._keep_formula(rule, values, rows, remainders[rule.target], fixed)
        elif isinstance(rule, Dependency):
            rows = rows[~fixed[rows, rule.target]]
            values[rows, rule.target] = rule.nearest(values[rows])

    def _excused(self, rule: Rule, values: Array, rng: np.random.Generator) -> Array:
        """The rows that may go on breaking a rule, so that about as many do as in the history."""
        broken = rule.broken(values)
        allowed = (1 - rule.share) * rule.applies(values).sum()
        return np.asarray(broken & (rng.random(len(values)) * broken.sum() < allowed))

    def force(self, values: Array, fixed: Array) -> None:
        """Cut free cells back to their bounds and orderings, for rows that no draw made valid.

        What follows from those cells is then computed again.
        """
        relations = self.schema.rules.relations
        remainders = {
            rule.target: rule.nearest(values) - rule.computed(values)
            for rule in relations
            if isinstance(rule, Formula)
        }
        for margin in self.schema.rules.margins:
            rows = self._ordinary(values, margin.variable) & ~fixed[:, margin.variable]
            if margin.variable not in self._computed:
                values[rows, margin.variable] = values[rows, margin.variable].clip(
                    margin.low, margin.high
                )
        # A cell cut to its ordering can feed a formula, and a formula's target can bound a cell.
        for _ in range(2):
            for rule in relations:
                if isinstance(rule, Ordering):
                    self._keep_ordering(rule, values, fixed)
                else:
                    broken = np.flatnonzero(rule.broken(values))
                    self._compute(rule, values, broken, remainders, fixed)

    def keep(self, values: Array, fixed: Array, rng: np.random.Generator) -> Array:
        """Change the cells that are not ``fixed``, in place. Returns which rows are now valid."""
        rules, valid, remainders = self.schema.rules, np.ones(len(values), bool), {}
        for rule in rules.relations:
            if isinstance(rule, Formula):
                left = values[:, rule.target] - rule.computed(values)
                remainders[rule.target] = self._moved((rule.target, -1), left, rule.remainders, rng)
        for margin in rules.margins:
            if margin.variable not in self._computed:
                self._keep_margin(margin, values, ~fixed[:, margin.variable], rng)
        checked = []
        for rule in rules.relations:
            # Cells that were all given are the user's own affair.
            bound = ~self._excused(rule, values, rng) & ~fixed[:, rule.variables].all(1)
            rows = np.flatnonzero(bound & rule.applies(values))
            self._compute(rule, values, rows, remainders, fixed)
            checked.append((rule, bound))
        for rule, bound in checked:
            valid &= ~(bound & rule.broken(values))
        for margin in rules.margins:
            column, variable = values[:, margin.variable], self._number(margin.variable)
            low = margin.low if variable.floor is None else max(margin.low, variable.floor)
            outside = self._ordinary(values, margin.variable) & (
                (column < low) | (column > margin.high)
            )
            valid &= ~outside | fixed[:, margin.variable]
        return valid
