"""Changing the free cells of some rows so that they keep their constraints."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from ddde.arrays import Array
from ddde.constraints.base import Constraint
from ddde.constraints.collection import ConstraintSet
from ddde.constraints.records import Records, gap_name


@dataclass
class Solver:
    """Works on ``records`` in place.

    Attributes:
        fixed: The cells that were given, and that never change, (n, variables).
        excused: By the ``id`` of a constraint, the rows that may violate it, as some real rows do.
    """

    constraints: ConstraintSet
    records: Records
    fixed: Array

    def __post_init__(self) -> None:
        self.computed = {each.target for each in self.constraints.computing}
        self.excused: dict[int, Array] = {}

    def is_fixed(self, name: str) -> Array:
        """A time is given if its distance from the anchor is. An id always is."""
        fields = self.records.fields
        index = fields.get(gap_name(name), fields[name]).variable
        return (
            np.full(len(self.fixed), fields[name].kind == "key")
            if index is None
            else self.fixed[:, index]
        )

    def violations(self, constraint: Constraint) -> Array:
        """Cells that were all given are the user's own affair."""
        given = np.all([self.is_fixed(name) for name in constraint.fields], 0)
        excused = self.excused.get(id(constraint), np.False_)
        return np.asarray(constraint.violations(self.records) & ~excused & ~given)

    def solve(self, constraint: Constraint) -> None:
        """Change the target or, where that is given, the first other field that will do."""
        is_computing = any(each is constraint for each in self.constraints.computing)
        for name in constraint.fields:
            # What another constraint computes is left to it, unless it must be missing.
            is_own = name == constraint.target and (is_computing or constraint.of_presence)
            free = ~self.is_fixed(name)
            if (
                (name in self.computed and not is_own)
                or not free.any()
                or name == self.records.schema.anchor
            ):
                continue
            # Across rows, the blame for a free cell may fall on a given one.
            rows = np.flatnonzero((self.violations(constraint) | constraint.spans_rows) & free)
            if not len(rows):
                continue
            if constraint.spans_rows:
                values = constraint.solve(self.records, name)[rows]
            else:
                values = constraint.solve(self.records.at(rows, constraint.fields), name)
            self.records.assign(name, rows[~np.isinf(values)], values[~np.isinf(values)])

    def force(self, constraints: Iterable[Constraint]) -> None:
        """Move the violating rows to the nearest values that keep these constraints, and recompute the rest."""
        constraints = list(constraints)
        for constraint in (*constraints, *self.constraints.computing) if constraints else ():
            self.solve(constraint)
