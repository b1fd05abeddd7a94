"""Making drawn rows keep a table's constraints.

A constraint that gives its target corrects it. Rows that violate another are rejected, unless that
would reject too many, and then they are moved to the nearest values that keep it.
"""

from dataclasses import dataclass

import numpy as np

from ddde.arrays import Array
from ddde.constraints.base import Constraint
from ddde.constraints.marginal import Marginal
from ddde.constraints.solver import Solver
from ddde.schema.variables import Number
from ddde.tasks.sampling.marginal_matching import MarginalMatching

LEAST_SURVIVING = 0.1
# Fewer rows cannot show that so few would survive.
LEAST_JUDGED = 100


def _breach(distance: Array) -> Array:
    """Weigh a broken constraint, or a number below its floor, far above any number outside its bounds."""
    return np.asarray(1e6 * (2 - 1 / (1 + distance)))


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

    def _within(self, marginal: Marginal) -> Array:
        """Return a number's values, with each ordinary one cut back to its bounds, (n,)."""
        values = self.records[marginal.field]
        cut = values.clip(*marginal.bounds(self.records.number(marginal.field)))
        return np.where(self.records.ordinary(marginal.field), cut, values)

    def _beyond(self, marginal: Marginal) -> Array:
        """Return how far each row's number lies outside its bounds, in units of its scale, (n,)."""
        with np.errstate(invalid="ignore"):
            distance = np.abs(self.records[marginal.field] - self._within(marginal))
        return np.asarray(np.nan_to_num(distance) / self.records.number(marginal.field).scale)

    def _cut_to_bounds(self) -> None:
        for marginal in self.constraints.marginals:
            if marginal.field not in self.computed:
                free = self.records.ordinary(marginal.field) & ~self.is_fixed(marginal.field)
                self.records.assign(marginal.field, free, self._within(marginal)[free])

    def force_all(self) -> None:
        """Cut free cells back to their bounds and constraints, for rows that no draw made valid."""
        self._cut_to_bounds()
        # A cell that was cut can feed a formula, and a formula's target can bound a cell.
        self.force(2 * [*self.constraints.computing, *self.row_wise])

    def _distance(self, constraint: Constraint, rows: Array) -> Array:
        """Return the least change of one number, in units of its scale, by which each row would keep a constraint."""
        records = self.records.at(rows, constraint.fields)
        distance = np.full(len(rows), np.inf)
        for name in () if constraint.computes else constraint.fields:
            if isinstance(variable := records.variable(name), Number):
                with np.errstate(invalid="ignore"):
                    change = np.abs(constraint.solve(records, name) - records[name])
                distance = np.fmin(distance, change / variable.scale)
        return distance

    def shortfall(self) -> Array:
        """Say how far each row is from valid, (n,). It is 0 for one that keeps all bounds and constraints.

        What is computed from a given number that is itself out of bounds may be out of them too.
        """
        marginals = self.constraints.marginals
        is_far = np.any([self.is_fixed(m.field) & (self._beyond(m) > 0) for m in marginals], 0)
        shortfall = np.zeros(len(self.records))
        for marginal in marginals:
            name = marginal.field
            free = self.records.ordinary(name) & ~self.is_fixed(name)
            shortfall += self._beyond(marginal) * (free & ~(is_far & (name in self.computed)))
            variable = self.records.number(name)
            if variable.floor is not None:
                rows = free & (self.records[name] < variable.floor)
                depth = (variable.floor - self.records[name][rows]) / variable.scale
                shortfall[rows] += _breach(depth)
        for constraint in self.row_wise:
            if len(broken := np.flatnonzero(self.violations(constraint))):
                shortfall[broken] += _breach(self._distance(constraint, broken))
        return shortfall

    def jiggle(self, marginals: list[Marginal], rng: np.random.Generator) -> None:
        """Move some of these numbers in each row, by a Gaussian step of between 0.001 and 1 of its range.

        Some rows move one number and others many, since one alone may be unable to gain.
        """
        count = len(self.records)
        share = len(marginals) ** -rng.random(count)
        for marginal in marginals:
            name = marginal.field
            steps = rng.normal(size=count) * 1000.0 ** -(rng.random(count) ** 2)
            rows = (rng.random(count) < share) & self.records.ordinary(name) & ~self.is_fixed(name)
            moved = self.records[name][rows] + steps[rows] * (marginal.high - marginal.low)
            self.records.assign(name, rows, self.records.number(name).on_grid(moved))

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

    def _within_bounds(self) -> Array:
        within = np.ones(len(self.records), bool)
        for marginal in self.constraints.marginals:
            within &= (self._beyond(marginal) == 0) | self.is_fixed(marginal.field)
        return within

    def valid(self, strict: list[Constraint]) -> Array:
        """Force the ``strict`` constraints, and say which rows keep the others, the stated rules and the bounds."""
        # Among hundreds of columns, nearly every row passes some bound.
        if len(self.records) >= LEAST_JUDGED and self._within_bounds().mean() < LEAST_SURVIVING:
            self._cut_to_bounds()
            self.force(self.constraints.computing)
        self.force(strict)
        valid = self._within_bounds()
        for constraint in self.row_wise:
            if constraint.is_certain or constraint not in strict:
                valid &= ~self.violations(constraint)
        return valid
