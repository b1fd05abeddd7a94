"""A dependency that holds for some levels of a category only, such as that cash rides have no tip."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ddde.constraints.base import MIN_ROWS, WIDE_REACH, Constraint, SqlNotation, near
from ddde.constraints.kinds.functional_dependency import FunctionalDependency
from ddde.constraints.records import Records

# A level is a candidate if this share of its rows have one answer, and if chance alone would have
# given this many of them another. There are many levels to try, so both are strict.
PURITY = 0.985
LEAST_TRIALS = 4 * MIN_ROWS
SHOWN = 3


@dataclass
class ConditionalDependency(FunctionalDependency):
    """A constant conditional functional dependency: its lookup table lists only some of the keys."""

    kind = "conditional dependency"
    computes = False

    @classmethod
    def discover(cls, records: Records) -> Iterator[Constraint]:
        names = records.varying("category", "number")
        values = records.matrix(names)
        for source in records.varying("category"):
            levels, sizes = np.unique(records[source], return_counts=True)
            targets = near(names, source, WIDE_REACH)
            places = [names.index(target) for target in targets]
            found: dict[int, ConditionalDependency] = {}
            for level in levels[(sizes >= LEAST_TRIALS) & np.isfinite(levels) & (levels >= 0)]:
                inside = values[records[source] == level][:, places]
                known = np.isfinite(inside).sum(0)
                # Where one value fills nearly all rows, it is the median.
                answers = np.sort(inside, 0)[known // 2 % len(inside), np.arange(len(places))]
                counts = (inside == answers).sum(0)
                for i in np.flatnonzero((counts >= PURITY * known) & (known >= LEAST_TRIALS)):
                    column = values[:, places[i]]
                    if (
                        known[i] * np.mean(column[np.isfinite(column)] != answers[i])
                        >= LEAST_TRIALS
                    ):
                        own = found.setdefault(int(i), cls([targets[i], source]))
                        own.keys.append(float(level))
                        own.answers.append(float(answers[i]))
                        own.counts.append(int(counts[i]))
            for dependency in found.values():
                yield from dependency.accepted(records)

    def as_sql(self, sql: SqlNotation) -> list[str]:
        target, source = map(sql.name, self.fields)
        return [
            f"{source} <> {sql.value(self.key, key)} or {target} = {sql.value(self.target, answer)}"
            for key, answer in zip(self.keys, self.answers, strict=True)
            if len(self.keys) <= SHOWN
        ]

    def describe(self, records: Records) -> str:
        if len(self.keys) > SHOWN:
            return f"{len(self.keys)} values of {self.key} determine {self.target}"
        cases = (
            f"{records.label(self.target, answer)} where {self.key} is {records.label(self.key, key)}"
            for key, answer in zip(self.keys, self.answers, strict=True)
        )
        return f"{self.target} is {', and '.join(cases)}"
