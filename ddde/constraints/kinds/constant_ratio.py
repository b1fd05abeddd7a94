"""A ratio that is constant within a key, as sales over quantity are for one product."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ddde.arrays import Array
from ddde.constraints.base import MIN_ROWS, WIDE_REACH, Constraint
from ddde.constraints.kinds.functional_dependency import (
    SCREENING_LIFT,
    FunctionalDependency,
    paired_rows,
)
from ddde.constraints.records import Records

MAX_NUMBERS = 60
SCREENED_PAIRS = 200
# Ratios vote as equal if they agree to this many significant digits.
DIGITS = 7


@dataclass
class ConstantRatio(FunctionalDependency):
    """The fields are a numerator, a denominator and a key. ``answers`` are ratios."""

    kind = "constant ratio"

    @classmethod
    def discover(cls, records: Records) -> Iterator[Constraint]:
        numbers = records.varying("number")[:MAX_NUMBERS]
        # Of a / b and b / a, the one that divides by the coarser number has exact values.
        numbers.sort(key=lambda name: -len(np.unique(records.survey[name])))
        for key in records.varying("category", "key")[:WIDE_REACH] if numbers[1:] else ():
            first, second = paired_rows(records.codes(key))
            some = slice(None, None, 1 + len(first) // SCREENED_PAIRS)
            one, other = (
                records.at(rows[some], numbers).matrix(numbers) for rows in (first, second)
            )
            with np.errstate(all="ignore"):
                growth = np.log(np.abs(one / other))
                # A pair says something only if its two rows differ.
                telling = np.isfinite(growth) & (growth != 0)
                alike = np.abs(growth[:, :, None] - growth[:, None]) < 1e-6
            trials = (telling[:, :, None] & np.isfinite(growth[:, None])).sum(0)
            shares = (alike & telling[:, :, None]).sum(0) / trials.clip(MIN_ROWS)
            for top, bottom in np.argwhere(np.triu(shares, 1) >= SCREENING_LIFT).tolist():
                candidate = cls([numbers[top], numbers[bottom], key])
                # A ratio that is the same for most rows of all keys is a formula.
                ratios = candidate._dependent(records.survey)
                counts = np.unique(ratios[np.isfinite(ratios)], return_counts=True)[1]
                if counts.max(initial=0) < SCREENING_LIFT * counts.sum():
                    yield from candidate.accepted(records)

    def _dependent(self, records: Records) -> Array:
        with np.errstate(all="ignore"):
            ratio = records[self.target] / records[self.fields[1]]
            unit = 10.0 ** (np.floor(np.log10(np.abs(ratio))) + 1 - DIGITS)
            rounded = np.where(ratio == 0, 0.0, np.rint(ratio / unit) * unit)
        return np.where(np.isfinite(records[self.fields[1]]), rounded, np.nan)

    def applies(self, records: Records) -> Array:
        return np.asarray(super().applies(records) & (records[self.fields[1]] != 0))

    def holds(self, records: Records) -> Array:
        answer, support, own = self.vote(records)
        target = records[self.target]
        exact = answer * records[self.fields[1]]
        close = np.isclose(target, exact, rtol=10.0 ** (1 - DIGITS), atol=0)
        return np.asarray(
            close | (target == records.rounded(self.target, exact)) | (own >= support)
        )

    def solve(self, records: Records, name: str) -> Array:
        if name == self.key:
            return Constraint.solve(self, records, name)
        ratio = self.vote(records).answer
        with np.errstate(all="ignore"):
            is_target = name == self.target
            exact = ratio * records[self.fields[1]] if is_target else records[self.target] / ratio
            values = records.rounded(name, exact)
            fits = np.isfinite(ratio) & (is_target | np.isclose(values, exact, rtol=1e-5, atol=0))
        return np.where(fits & np.isfinite(values), values, np.inf)

    def can_mend(self, records: Records, name: str) -> Array:
        return np.isfinite(self.solve(records, name)) | (name == self.key)

    def describe(self, records: Records) -> str:
        return f"{self.key} determines {self.target} / {self.fields[1]}"
