"""Neighbouring truth values of which exactly one is true: a category that was spread over columns."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from ddde.arrays import Array
from ddde.constraints.base import LEAST_COMPLIANCE, Constraint, SqlNotation
from ddde.constraints.records import UNKNOWN, Records
from ddde.schema.variables import Category

MAX_COLUMNS = 100


@dataclass
class OneHot(Constraint):
    """``true`` and ``false`` hold each field's level for that value."""

    true: list[int] = field(default_factory=list)
    false: list[int] = field(default_factory=list)

    kind = "one-hot"
    extrapolates = True

    @classmethod
    def discover(cls, records: Records) -> Iterator[Constraint]:
        levels = {}
        for name in records.varying("category"):
            variable = records.variable(name)
            if isinstance(variable, Category) and {"true", "false"} <= set(variable.levels):
                levels[name] = variable.levels.index("true"), variable.levels.index("false")
        names = list(levels)
        start = 0
        while start < len(names):
            run = names[start : start + MAX_COLUMNS]
            values = records.survey.matrix(run)
            totals = np.where(np.isfinite(values), values == [levels[n][0] for n in run], np.nan)
            totals = totals.cumsum(1)
            shares = (totals == 1).sum(0) / np.isfinite(totals).sum(0).clip(1)
            group = run[: shares.argmax() + 1]
            found = []
            # Two columns that exclude each other are a functional dependency.
            if len(group) > 2 and shares.max() >= LEAST_COMPLIANCE:
                true, false = map(list, zip(*(levels[name] for name in group), strict=True))
                found = list(cls(group, true=true, false=false).accepted(records))
            yield from found
            start += len(group) if found else 1

    def holds(self, records: Records) -> Array:
        return np.asarray((records.matrix(self.fields) == self.true).sum(1) == 1)

    def chance(self, records: Records) -> float:
        """Return the chance that independent columns with these frequencies do not have exactly one true."""
        shares = (records.matrix(self.fields) == self.true).mean(0).clip(max=0.999)
        return float(1 - np.prod(1 - shares) * np.sum(shares / (1 - shares)))

    def solve(self, records: Records, name: str) -> Array:
        place = self.fields.index(name)
        others = np.delete(records.matrix(self.fields), place, 1)
        count = (others == np.delete(self.true, place)).sum(1)
        only = (count == 0) & np.isfinite(others).all(1)
        return np.select([count == 1, only], [self.false[place], self.true[place]], UNKNOWN)

    def can_mend(self, records: Records, name: str) -> Array:
        return np.isfinite(self.solve(records, name))

    def certainty(self, records: Records, name: str) -> Array:
        return np.full(len(records), 0.99)

    def as_sql(self, sql: SqlNotation) -> list[str]:
        return [" + ".join(map(sql.name, self.fields)) + " = 1"]

    def describe(self, records: Records) -> str:
        return f"exactly one of {', '.join(self.fields)} is true"
