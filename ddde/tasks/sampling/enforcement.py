"""Making drawn rows keep a table's constraints.

A constraint that gives its target corrects it. Rows that violate another are rejected, unless that
would reject too many, and then they are moved to the nearest values that keep it.
"""

from dataclasses import dataclass

import numpy as np

from ddde.arrays import Array
from ddde.constraints.base import Constraint
from ddde.constraints.solver import Solver
from ddde.tasks.sampling.marginal_matching import MarginalMatching

LEAST_SURVIVING = 0.1
# Fewer rows cannot show that so few would survive.
LEAST_JUDGED = 100


@dataclass
class Enforcement(Solver):
    """The constraints of one batch of drawn rows. Their ids are all new, so only row-wise ones apply."""

    matching: MarginalMatching

    @property
    def row_wise(self) -> list[Constraint]:
        return [each for each in self.constraints if not each.spans_rows]

    def _excuse(self, constraint: Constraint, rng: np.random.Generator) -> None:
        violated = constraint.violations(self.records)
        allowed = (1 - constraint.compliance) * constraint.applies(self.records).sum()
        self.excused[id(constraint)] = violated & (
            rng.random(len(violated)) * violated.sum() < allowed
        )

    def correct(self, rng: np.random.Generator) -> None:
        """Match the marginals, and compute what follows from other cells."""
        computing = self.constraints.computing
        remainders = self.matching.remainders(self.records, rng)
        for marginal in self.constraints.marginals:
            if marginal.field not in self.computed:
                self.matching.match(marginal, self.records, ~self.is_fixed(marginal.field), rng)
        for constraint in computing:
            self._excuse(constraint, rng)
            free = ~self.is_fixed(constraint.target) & ~self.excused[id(constraint)]
            self.matching.restore(constraint, self.records, remainders, free)
            self.solve(constraint)
        others = [each for each in self.row_wise if id(each) not in self.excused]
        for constraint in others:
            self._excuse(constraint, rng)
        # Blanking a cell can only ever add missing values, so those rows are rejected instead.
        self.force(c for c in others if c.directed and not (c.computes or c.of_presence))

    def _cut_to_bounds(self) -> None:
        for marginal in self.constraints.marginals:
            free = self.matching.ordinary(self.records, marginal.field) & ~self.is_fixed(
                marginal.field
            )
            if marginal.field not in self.computed:
                values = self.records[marginal.field][free].clip(marginal.low, marginal.high)
                self.records.assign(marginal.field, free, values)

    def force_all(self) -> None:
        """Cut free cells back to their bounds and constraints, for rows that no draw made valid."""
        self._cut_to_bounds()
        # A cell that was cut can feed a formula, and a formula's target can bound a cell.
        self.force(
            [
                *self.constraints.computing,
                *self.row_wise,
                *self.constraints.computing,
                *self.row_wise,
            ]
        )

    def too_strict(self) -> list[Constraint]:
        """List the constraints that would leave too few of these rows, if rows were rejected for them."""
        surviving = np.ones(len(self.records), bool)
        strict = []
        for constraint in sorted(self.row_wise, key=lambda each: int(self.violations(each).sum())):
            left = surviving & ~self.violations(constraint)
            if left.mean() < LEAST_SURVIVING:
                strict.append(constraint)
            else:
                surviving = left
        return strict

    def keeps(self, constraints: list[Constraint]) -> Array:
        """Say which rows violate none of some constraints, (n,)."""
        kept = np.ones(len(self.records), bool)
        for constraint in constraints:
            kept &= ~self.violations(constraint)
        return kept

    def within_bounds(self) -> Array:
        within = np.ones(len(self.records), bool)
        for marginal in self.constraints.marginals:
            within &= ~self.matching.outside(marginal, self.records) | self.is_fixed(marginal.field)
        return within

    def valid(self, strict: list[Constraint]) -> Array:
        """Force the ``strict`` constraints, and say which rows keep the others and the numbers' bounds."""
        # Among hundreds of columns, nearly every row passes some bound.
        if len(self.records) >= LEAST_JUDGED and self.within_bounds().mean() < LEAST_SURVIVING:
            self._cut_to_bounds()
            self.force(self.constraints.computing)
        self.force(strict)
        return np.asarray(
            self.keeps([each for each in self.row_wise if each not in strict])
            & self.within_bounds()
        )
