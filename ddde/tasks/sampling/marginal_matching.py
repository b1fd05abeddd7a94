"""Quantile mapping of drawn numbers onto the training data's marginals.

A number with common values is moved to the training data's quantile at its own rank among the model's
draws. That keeps its order against the other columns, and gives it the exact common values.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ddde.arrays import Array
from ddde.constraints.base import Constraint
from ddde.constraints.collection import ConstraintSet
from ddde.constraints.kinds.formula import Formula
from ddde.constraints.marginal import Marginal, levels_of
from ddde.constraints.records import Records
from ddde.resolution import MAX_PLACES
from ddde.schema.quantiles import Quantiles

MIN_RANKED = 30
REMAINDER = -1


def _groups(marginal: Marginal, records: Records) -> Array:
    """Return each row's position among the marginal's quantile functions."""
    last = len(marginal.quantiles) - 1
    if marginal.group is None:
        return np.full(len(records), last)
    has_own = np.array([each is not None for each in marginal.quantiles[:-1]] + [False])
    levels = levels_of(records[marginal.group]).clip(max=last)
    return np.where(has_own[levels], levels, last)


@dataclass
class MarginalMatching:
    """``reference`` gives many of the model's draws, the same each time. It is called only if needed."""

    constraints: ConstraintSet
    reference: Callable[[], Records]

    @property
    def _with_remainders(self) -> list[Formula]:
        formulas = (each for each in self.constraints.computing if isinstance(each, Formula))
        return [each for each in formulas if len(each.remainders.common) > 1]

    @cached_property
    def _sorted_draws(self) -> dict[tuple[str, int], Array]:
        """The model's sorted draws, by field and group."""
        records = self.reference()
        found = {}
        for marginal in (each for each in self.constraints.marginals if each.quantiles):
            ordinary = records.ordinary(marginal.field)
            groups = _groups(marginal, records)
            last = len(marginal.quantiles) - 1
            for group in range(last + 1):
                rows = ordinary & ((groups == group) | (group == last))
                found[marginal.field, group] = np.sort(records[marginal.field][rows])
        for formula in self._with_remainders:
            left = records[formula.target] - formula.computed(records)
            found[formula.target, REMAINDER] = np.sort(left[formula.applies(records)])
        return found

    def _mapped(
        self, key: tuple[str, int], values: Array, to: Quantiles, rng: np.random.Generator
    ) -> Array:
        """Ties are spread over the ranks that they share."""
        among = self._sorted_draws[key]
        uniform = rng.random(len(values))
        if len(among) < MIN_RANKED:
            return to(uniform)
        low, high = np.searchsorted(among, values), np.searchsorted(among, values, "right")
        return to((low + uniform * (high - low + 1)) / (len(among) + 1))

    def match(
        self, marginal: Marginal, records: Records, free: Array, rng: np.random.Generator
    ) -> None:
        """Give one field its common values and its usual grid, in place, in the ``free`` rows."""
        name = marginal.field
        rows = np.flatnonzero(records.ordinary(name) & free)
        values = records[name][rows]
        common = np.zeros(len(rows), bool)
        groups = _groups(marginal, records)[rows]
        for group, quantiles in enumerate(marginal.quantiles):
            if quantiles and (own := groups == group).any():
                values[own] = self._mapped((name, group), values[own], quantiles, rng)
                common[own] = np.isin(values[own], quantiles.common)
        if marginal.grid:
            snapped = ~common & (rng.random(len(rows)) < marginal.share)
            values[snapped] = (np.rint(values[snapped] / marginal.grid) * marginal.grid).round(
                MAX_PLACES
            )
        records.assign(name, rows, np.where(common, values, records.number(name).on_grid(values)))

    def remainders(self, records: Records, rng: np.random.Generator) -> dict[str, Array]:
        """Map what each sum leaves of its target onto its usual remainders, before its terms are changed."""
        return {
            each.target: self._mapped(
                (each.target, REMAINDER),
                records[each.target] - each.computed(records),
                each.remainders,
                rng,
            )
            for each in self._with_remainders
        }

    @staticmethod
    def restore(
        constraint: Constraint, records: Records, remainders: dict[str, Array], free: Array
    ) -> None:
        """Set a sum's target to its terms and the remainder that was chosen for it."""
        if isinstance(constraint, Formula) and constraint.target in remainders:
            rows = free & constraint.applies(records)
            values = constraint.computed(records) + remainders[constraint.target]
            records.assign(
                constraint.target, rows, records.rounded(constraint.target, values[rows])
            )
