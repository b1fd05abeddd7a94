"""A number that is a signed sum of others, or a multiple of their product, to the last recorded digit."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import combinations
from typing import Self

import numpy as np
import pandas as pd

from ddde.arrays import Array
from ddde.constraints.base import LEAST_COMPLIANCE, MIN_ROWS, Constraint, SqlNotation, near
from ddde.constraints.records import UNKNOWN, Records
from ddde.resolution import MAX_PLACES, robust_scale
from ddde.schema.quantiles import COMMON, Quantiles
from ddde.schema.time_features import handy_unit
from ddde.schema.variables import Number

MAX_NUMBERS = 200
MAX_TERMS = 12
MAX_REMAINDERS = 20
PRODUCT_ROWS = 100


def spread(values: Array) -> Array:
    """Return each column's mean distance from its median, without the furthest tenth."""
    distances = np.sort(np.abs(values - np.median(values, 0)), 0)
    return np.asarray(distances[: len(distances) - len(distances) // 10].mean(0))


def _collision_chance(values: Array) -> float:
    """Return the chance that two of the values are equal."""
    counts = np.unique(values.round(MAX_PLACES), return_counts=True)[1]
    return float(((counts / len(values)) ** 2).sum())


def _signs(target: Array, terms: Array) -> Array:
    """Choose a sign, or 0, for each term (n, terms), greedily, so that the sum leaves the least of the target."""
    count = terms.shape[1]
    moves = np.hstack([terms, -terms])
    signs = np.zeros(count)
    for _ in range(2 * MAX_TERMS):
        spreads = spread(target[:, None] - moves)
        spreads[np.concatenate([signs > 0, signs < 0])] = np.inf
        best = int(spreads.argmin())
        if spreads[best] >= 0.999 * spread(target):
            break
        target = target - moves[:, best]
        signs[best % count] += 1 if best < count else -1
    # A term that is mostly zero, as tolls are, shows only in the rows that have it.
    for _ in range(MAX_TERMS if signs.any() else 0):
        now = _collision_chance(target)
        gains = [_collision_chance(target - move) for move in moves.T] if now > 0.02 else [0]
        best = int(np.argmax(gains))
        if gains[best] <= 1.001 * now:
            break
        target = target - moves[:, best]
        signs[best % count] += 1 if best < count else -1
    return signs


@dataclass
class Formula(Constraint):
    """The target is sum(weights * terms) + a remainder, or else weights[0] * prod(terms).

    Attributes:
        tolerance: What rounding can leave.
        remainders: The distribution of the few amounts, such as fees, that a sum may leave.
    """

    weights: list[float] = field(default_factory=list)
    product: bool = False
    tolerance: float = 0.0
    remainders: Quantiles = field(default_factory=lambda: Quantiles([0.0, 1.0], [0.0, 0.0]))

    kind = "formula"
    directed = True
    computes = True
    extrapolates = True

    def __post_init__(self) -> None:
        if isinstance(self.remainders, dict):
            self.remainders = Quantiles(**self.remainders)

    @classmethod
    def discover(cls, records: Records) -> Iterator[Constraint]:
        names = records.varying("number")
        names = [n for n in names if np.isfinite(records.survey[n]).mean() > 0.3][:MAX_NUMBERS]
        found: list[Formula] = []
        for target in names if len(names) > 1 else ():
            found += cls._sums(records, target, near(names, target))
            found += cls._products(records, target, near(names, target))
        # a = b + c is also found as b = a - c. Of equal forms, the last column is the result.
        stated = set()
        found.reverse()
        for formula in sorted(found, key=lambda each: each.preference):
            if frozenset(formula.fields) not in stated:
                stated.add(frozenset(formula.fields))
                yield formula

    @classmethod
    def _sums(cls, records: Records, target: str, others: list[str]) -> Iterator["Formula"]:
        some = records.survey.at(np.isfinite(records.survey[target]))
        signs = _signs(some[target], np.nan_to_num(some.matrix(others), posinf=0, neginf=0))
        terms = {name: float(sign) for name, sign in zip(others, signs, strict=True) if sign}
        formula = cls([target, *terms], weights=[*terms.values()])
        rows = records.at(formula.applies(records), formula.fields)
        if not terms or len(rows) < MIN_ROWS:
            return
        grid = records.grid(target)
        digits = min(MAX_PLACES, (7 if grid else 5) - int(np.log10(robust_scale(rows[target]))))
        left = (rows[target] - formula.computed(rows)).round(digits) + 0.0
        counts = pd.Series(left).value_counts()
        usual = counts[:1]
        if counts.iloc[0] < LEAST_COMPLIANCE * len(left):
            usual = counts[counts >= COMMON][:MAX_REMAINDERS]
            # Several remainders must be far more definite than the target, and leave gaps on its grid.
            definite = _collision_chance(left) > 4 * _collision_chance(rows[target])
            if not definite or (len(usual) > 3 and np.ptp(usual.index) <= 3 * len(usual) * grid):
                return
        if len(usual):
            formula.remainders = Quantiles.of(left[np.isin(left, usual.index)])
            formula.tolerance = max(grid / 2, 10.0**-digits)
            yield from formula.accepted(records)

    @classmethod
    def _products(cls, records: Records, target: str, others: list[str]) -> Iterator["Formula"]:
        usable = np.flatnonzero(np.nan_to_num(records.survey[target], posinf=0, neginf=0))
        some = records.survey.at(usable[:: 1 + len(usable) // PRODUCT_ROWS])
        if len(some) < MIN_ROWS:
            return
        tolerance = 0.51 * records.grid(target)
        choices = [*([name] for name in others), *map(list, combinations(others, 2))]
        wanted = some[target][:, None]
        with np.errstate(all="ignore"):
            products = np.column_stack([some[c[0]] * (some[c[1]] if c[1:] else 1) for c in choices])
            ratios = (
                pd.DataFrame(wanted / products)
                .replace([np.inf, -np.inf], np.nan)
                .median()
                .to_numpy()
            )
            close = np.abs(wanted - ratios * products) <= 4 * tolerance + 1e-5 * np.abs(wanted)
        shares = close.sum(0) / np.isfinite(products).sum(0).clip(MIN_ROWS)
        for place in np.argsort(-shares.round(2), kind="stable")[: min((shares > 0.7).sum(), 2)]:
            forms = (
                cls([target, *choices[place]], 0, 1.0, [weight], True, tolerance)
                for weight in dict.fromkeys(float(f"{ratios[place]:.{n}g}") for n in range(1, 8))
            )
            # Of the factors that most rows keep, this is the one with the fewest digits.
            best = min(forms, key=lambda each: int(each.violations(records.survey).sum()))
            if found := list(best.accepted(records)):
                yield from found
                return

    def accepted(self, records: Records) -> Iterator[Self]:
        """Each term must explain something: with its usual value in its place, far more rows must miss.

        A year hardly varies, so it would otherwise pass for a constant factor.
        """
        violated = self.violations(records).sum()
        for name in self.fields[1:]:
            values = records[name]
            known = np.isfinite(values)
            usual = np.where(known, np.median(values[known]), values)
            if self.violations(records.replacing(name, usual)).sum() <= 2 * violated:
                return
        yield from super().accepted(records)

    @property
    def preference(self) -> tuple[float, ...]:
        has_remainders = len(self.remainders.common) > 1
        negative = sum(weight < 0 for weight in self.weights)
        return (*super().preference, 0, has_remainders, negative, len(self.weights))

    def computed(self, records: Records) -> Array:
        """Return the target without its remainder, (n,)."""
        terms = records.matrix(self.fields[1:])
        with np.errstate(all="ignore"):
            return self.weights[0] * terms.prod(1) if self.product else terms @ self.weights

    def _remainder(self, records: Records) -> Array:
        """Return the usual remainder that is nearest to each row's; NaN if it cannot be told."""
        common = self.remainders.common
        if len(common) == 1:
            return np.full(len(records), common[0])
        left = records[self.target] - self.computed(records)
        nearest = common[np.searchsorted((common[1:] + common[:-1]) / 2, left)]
        return np.where(np.isfinite(left), nearest, np.nan)

    def holds(self, records: Records) -> Array:
        target = records[self.target]
        miss = np.abs(target - self.computed(records) - self._remainder(records))
        return np.asarray(miss <= self.tolerance + (1e-9 if self.tolerance else 1e-6) * abs(target))

    def solve(self, records: Records, name: str) -> Array:
        with np.errstate(all="ignore"):
            remainder = self._remainder(records)
            if name == self.target:
                values = self.computed(records) + remainder
            else:
                # The formula is linear in each term.
                at_zero = self.computed(records.replacing(name, 0.0))
                weight = self.weights[0 if self.product else self.fields.index(name) - 1]
                slope = self.computed(records.replacing(name, 1.0)) if self.product else weight
                values = (records[self.target] - remainder - at_zero) / slope
            values = records.rounded(name, values, self._grid if name == self.target else 0.0)
            return np.where(self.holds(records.replacing(name, values)), values, UNKNOWN) + 0.0

    @property
    def _grid(self) -> float:
        """Return the target's grid, which a product's tolerance is 0.51 of. A sum needs no rounding."""
        return round(self.tolerance / 0.51, MAX_PLACES) if self.product else 0.0

    def typicality(self, records: Records) -> Array:
        """A remainder that few rows have may be one error that recurs."""
        with np.errstate(all="ignore"):
            codes = pd.factorize(self._remainder(records))[0] + 1
        return np.asarray(np.bincount(codes)[codes] / max(len(codes), 1))

    def certainty(self, records: Records, name: str) -> Array:
        """Several remainders leave the value open, and so does rounding where it hides a step of a term.

        A term is not solved at all where rounding hides a good part of its spread.
        """
        certainty = np.full(len(records), 0.99 / len(self.remainders.common))
        variable = records.variable(name)
        if name == self.target or not isinstance(variable, Number):
            return certainty
        values = self.solve(records, name)
        step = records.step(name)
        for distance, factor in ((step, 0.5), (max(step, variable.scale / 20), 0.0)):
            for side in (-distance, distance) if distance else ():
                with np.errstate(all="ignore"):
                    certainty[self.holds(records.replacing(name, values + side))] *= factor
        return certainty

    def can_mend(self, records: Records, name: str) -> Array:
        """A term that would have to be 2.37 items is not the wrong one."""
        return np.isfinite(self.solve(records, name))

    def as_sql(self, sql: SqlNotation) -> list[str]:
        if len(self.remainders.common) > 1:
            return []
        target, *terms = map(sql.name, self.fields)
        right = self._right_side(terms, "*")
        if not self.product and all(map(sql.records.step, self.fields)):
            return [f"{target} = {right}"]
        places = round(-np.log10(self._grid)) if self._grid else 0
        if np.allclose([self._grid, sql.records.step(self.target)], 10.0**-places, atol=0):
            return [f"{target} = round({right}, {places})"]
        return [f"abs({target} - ({right})) <= {self.tolerance:g} + 0.000001 * abs({target})"]

    def _right_side(self, terms: list[str], times: str) -> str:
        if self.product:
            factor = [] if self.weights[0] == 1 else [f"{self.weights[0]:.7g}"]
            return f" {times} ".join([*factor, *terms])
        signed = sorted(zip(self.weights, terms, strict=True), key=lambda term: -term[0])
        text = " ".join(f"{'+' if sign > 0 else '-'} {name}" for sign, name in signed)
        common = self.remainders.common
        if len(common) > 1:
            text += f" + one of {len(common)} usual amounts"
        elif common[0]:
            text += f" {'+' if common[0] > 0 else '-'} {abs(common[0]):.12g}"
        return text.removeprefix("+ ")

    def describe(self, records: Records) -> str:
        term, *others = self.fields[1:]
        if self.product and not others and term not in records.schema.by_name and self.weights[0]:
            # A span of time is held in seconds, so this factor is a change of unit.
            size, unit = handy_unit(2.5 / self.weights[0])
            if np.isclose(size * self.weights[0], 1, rtol=1e-3):
                return f"{self.target} = {term}, in {unit}"
        return f"{self.target} = {self._right_side(self.fields[1:], 'x')}"
