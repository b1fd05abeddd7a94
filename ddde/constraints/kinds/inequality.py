"""One number that is at most another, or one time that is never after another."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ddde.arrays import Array
from ddde.constraints.base import MIN_ROWS, Constraint, SqlNotation, near
from ddde.constraints.kinds.formula import MAX_NUMBERS, spread
from ddde.constraints.records import UNKNOWN, Records

# Only the rows near the limit could have crossed it, and they are taken to be at most this share.
NEAR_THE_LIMIT = 0.2


def _reaches_the_limit(gaps: Array) -> bool:
    """Numbers that keep far apart are on different scales, and the density keeps them apart anyway."""
    return bool(np.quantile(gaps, 0.05) < 0.25 * spread(gaps))


@dataclass
class Inequality(Constraint):
    """The first field is at most the second."""

    kind = "inequality"

    @classmethod
    def discover(cls, records: Records) -> Iterator[Constraint]:
        some = records.survey
        numbers = [n for n in records.varying("number") if len(records.fields[n].columns) == 1]
        for names in (numbers[:MAX_NUMBERS], records.varying("time")):
            for low, high in [(one, other) for one in names for other in near(names, one)]:
                with np.errstate(invalid="ignore"):
                    gaps = some[high] - some[low]
                is_time = records.fields[low].kind == "time"
                gaps = gaps[np.isfinite(gaps) & (is_time | ((some[low] != 0) & (some[high] != 0)))]
                if len(gaps) < MIN_ROWS or np.mean(gaps < 0) > 0.05 or not gaps.any():
                    continue
                if is_time or _reaches_the_limit(gaps):
                    yield from cls([low, high]).accepted(records)

    def holds(self, records: Records) -> Array:
        return np.asarray(records[self.target] <= records[self.fields[1]])

    def chance(self, records: Records) -> float:
        is_time = records.fields[self.target].kind == "time"
        return min(super().chance(records), 1.0 if is_time else NEAR_THE_LIMIT)

    def solve(self, records: Records, name: str) -> Array:
        both = records.matrix(self.fields)
        nearest = both.min(1) if name == self.target else both.max(1)
        return np.where(self.applies(records), nearest, UNKNOWN)

    def as_sql(self, sql: SqlNotation) -> list[str]:
        return [" <= ".join(map(sql.name, self.fields))]

    def describe(self, records: Records) -> str:
        relation = "is never after" if records.fields[self.target].kind == "time" else "is at most"
        return f"{self.target} {relation} {self.fields[1]}"
