"""A value that applies only under a condition, as a leaving date does to those who have left."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from ddde.arrays import Array
from ddde.constraints.base import MIN_ROWS, WIDE_REACH, Constraint, SqlNotation, near
from ddde.constraints.records import UNKNOWN, Records
from ddde.schema.variables import Number

# A level rules the value out only if chance alone would have given this many of its rows one.
LEAST_TRIALS = 10
PURITY = 0.98
MAX_CONDITIONS = 3
SHOWN = 4


@dataclass
class Presence(Constraint):
    """The target is missing wherever the second field has one of the ``excluding`` levels.

    Attributes:
        excluding: If empty, the condition is that the second field is itself missing.
        exact: Whether the target is also present everywhere else.
    """

    excluding: list[float] = field(default_factory=list)
    exact: bool = False

    kind = "presence"
    directed = True
    of_presence = True

    @classmethod
    def discover(cls, records: Records) -> Iterator[Constraint]:
        names = [n for n, own in records.fields.items() if own.columns[0] == n]
        missing = {name: np.isnan(records[name]) for name in names}
        partial = [n for n in names if MIN_ROWS <= missing[n].sum() <= len(records) - LEAST_TRIALS]
        levels = {
            n: np.nan_to_num(records[n], nan=-1, posinf=-1) for n in records.varying("category")
        }
        for target in partial:
            present = ~missing[target]
            candidates = []
            for source in near(names, target, WIDE_REACH):
                if source in levels:
                    codes = levels[source].astype(int) + 1
                    sizes = np.bincount(codes)
                    empty = np.bincount(codes, present) <= (1 - PURITY) * sizes
                    ruled_out = np.flatnonzero(
                        (empty & (sizes * present.mean() >= LEAST_TRIALS))[1:]
                    )
                    if len(ruled_out):
                        candidates.append(cls([target, source], excluding=[*map(float, ruled_out)]))
                if source in partial and missing[target][missing[source]].mean() >= PURITY:
                    candidates.append(cls([target, source]))
            # A level explains why a value is missing, and another missing value does not.
            candidates.sort(key=lambda each: (not each.excluding, -each._excluded(records).sum()))
            for candidate in candidates[:MAX_CONDITIONS]:
                rest = replace(candidate, exact=True).applies(records)
                rest &= ~candidate._excluded(records)
                candidate.exact = bool(np.sum(present & rest) >= PURITY * rest.sum())
                if found := list(candidate.accepted(records)):
                    yield from found
                    if found[0].exact:
                        break

    def _excluded(self, records: Records) -> Array:
        source = records[self.fields[1]]
        return np.isin(source, self.excluding) if self.excluding else np.isnan(source)

    def applies(self, records: Records) -> Array:
        source = records[self.fields[1]]
        decided = np.isfinite(source) & (source >= 0) if self.excluding else ~np.isinf(source)
        concerned = decided if self.exact else self._excluded(records)
        return np.asarray(concerned & ~np.isinf(records[self.target]))

    def holds(self, records: Records) -> Array:
        return np.asarray(np.isnan(records[self.target]) == self._excluded(records))

    def can_mend(self, records: Records, name: str) -> Array:
        """Of two fields that should be missing together, one with an ordinary value is not to blame."""
        values = records[name]
        is_ordinary = ~np.isnan(values)
        if isinstance(variable := records.variable(name), Number):
            is_ordinary = (variable.low <= values) & (values <= variable.high)
        return np.asarray(~is_ordinary | bool(self.excluding))

    def chance(self, records: Records) -> float:
        excluded = self._excluded(records)[self.applies(records)].mean()
        missing = np.isnan(records[self.target]).mean()
        return float(excluded * (1 - missing) + (1 - excluded) * missing)

    def solve(self, records: Records, name: str) -> Array:
        return np.where(self._excluded(records) & (name == self.target), np.nan, UNKNOWN)

    def as_sql(self, sql: SqlNotation) -> list[str]:
        target, source = map(sql.name, self.fields)
        values = [sql.value(self.fields[1], level) for level in self.excluding]
        if not values and self.exact:
            return [" = ".join(f"({name} is null)" for name in sorted((target, source)))]
        if not values:
            inside, outside = f"{source} is null", f"{source} is not null"
        elif len(values) == 1:
            inside, outside = f"{source} = {values[0]}", f"{source} <> {values[0]}"
        else:
            inside, outside = (
                f"{source} {word} ({', '.join(values)})" for word in ("in", "not in")
            )
        return [
            f"{outside} or {target} is null",
            *[f"{inside} or {target} is not null"] * self.exact,
        ]

    def describe(self, records: Records) -> str:
        source = self.fields[1]
        labels = [records.label(source, level) for level in self.excluding]
        values = " or ".join(labels) if len(labels) <= SHOWN else f"one of {len(labels)} values"
        return (
            f"{self.target} is blank {'exactly ' * self.exact}where {source} is {values or 'blank'}"
        )
