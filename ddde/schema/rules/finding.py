"""Finding a table's rules in its rows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from graphlib import CycleError, TopologicalSorter
from itertools import combinations

import numpy as np
import pandas as pd

from ddde.arrays import Array
from ddde.resolution import MAX_PLACES
from ddde.schema.rules import margins
from ddde.schema.rules.book import Rules
from ddde.schema.rules.margins import COMMON, Margin, Quantiles
from ddde.schema.rules.relations import Dependency, Formula, Ordering, Rule
from ddde.schema.variables import Category, Number, Variable

MIN_ROWS, SURVEYED_ROWS, MAX_ROWS = 30, 1000, 100_000
# Partners are sought this many columns to each side, and relations only among the first columns.
REACH, MAX_COLUMNS = 10, 200
MAX_TERMS, MAX_REMAINDERS, MAX_KEYS = 12, 20, 200
# The least share of rows that keep a formula, and any other rule.
COMPUTED, KEPT = 0.9, 0.97


def _spread(values: Array) -> Array:
    """Of each column: the mean distance from its median, without the furthest twentieth."""
    apart = np.sort(np.abs(values - np.median(values, 0)), 0)
    return np.asarray(apart[: len(apart) - len(apart) // 20].mean(0))


def _alike(values: Array) -> float:
    """The chance that two rows are equal."""
    return float(((np.unique(values, return_counts=True)[1] / len(values)) ** 2).sum())


def _plain(values: Array) -> list[float | None]:
    return [None if np.isnan(value) else value for value in np.asarray(values, float).tolist()]


@dataclass
class Finder:
    """``owners`` says whose each row is, so that one entity's values never pass for common ones."""

    variables: Sequence[Variable]
    values: Array
    owners: Array

    def __post_init__(self) -> None:
        self.some = self.values[:: 1 + len(self.values) // SURVEYED_ROWS]
        self.numbers = {i: v for i, v in enumerate(self.variables) if isinstance(v, Number)}
        self.filled = [i for i in self.numbers if np.isfinite(self.some[:, i]).mean() > 0.3][
            :MAX_COLUMNS
        ]
        self.categories = [
            i
            for i, v in enumerate(self.variables)
            if isinstance(v, Category) and len(v.levels) > 1 and v.part == "value"
        ][:MAX_COLUMNS]

    def _near(self, index: int) -> list[int]:
        place = self.filled.index(index)
        return [i for i in self.filled[max(place - REACH, 0) : place + REACH + 1] if i != index]

    def _grid(self, index: int) -> float:
        return self.numbers[index].grid or float(self.numbers[index].whole)

    def _measured(self, rule: Rule, least: float) -> Iterator[Rule]:
        rows = int(rule.applies(self.values).sum())
        share = 1 - rule.broken(self.values).sum() / max(rows, 1)
        if rows >= MIN_ROWS and share >= least:
            yield replace(rule, share=float(share), rows=rows)

    def _terms(self, target: int) -> dict[int, float]:
        """Signed terms, each the one that most narrows what is left of the target."""
        near = self._near(target)
        rows = self.some[np.isfinite(self.some[:, target])]
        left, parts = rows[:, target], np.nan_to_num(rows[:, near])
        signs, moves = np.zeros(len(near)), np.hstack([parts, -parts])
        for _ in range(2 * MAX_TERMS if near and len(rows) >= MIN_ROWS else 0):
            spreads = _spread(left[:, None] - moves)
            spreads[np.concatenate([signs > 0, signs < 0])] = np.inf
            if (spreads[best := int(spreads.argmin())]) >= 0.999 * _spread(left):
                break
            left = left - moves[:, best]
            signs[best % len(near)] += 1 if best < len(near) else -1
        # A part that is mostly zero, as tolls are, shows only in the rows that have it.
        for _ in range(MAX_TERMS if signs.any() else 0):
            now = _alike(left.round(MAX_PLACES))
            gains = (
                [_alike((left - move).round(MAX_PLACES)) for move in moves.T] if now > 0.02 else [0]
            )
            if max(gains) <= 1.001 * now:
                break
            left = left - moves[:, best := int(np.argmax(gains))]
            signs[best % len(near)] += 1 if best < len(near) else -1
        return {index: float(sign) for index, sign in zip(near, signs, strict=True) if sign}

    def _sums(self, target: int) -> Iterator[Rule]:
        if not (terms := self._terms(target)):
            return
        rule = Formula(
            target, [*terms], weights=[*terms.values()], tolerance=self._grid(target) / 2
        )
        rows = self.values[rule.applies(self.values)]
        if len(rows) < MIN_ROWS:
            return
        digits = min(
            MAX_PLACES, 5 - int(np.log10(self.numbers[target].scale)) + 2 * bool(rule.tolerance)
        )
        left = (rows[:, target] - rule.computed(rows)).round(digits) + 0.0
        counts = pd.Series(left).value_counts()
        exact = counts.iloc[0] >= COMPUTED * len(left)
        usual = counts[:1] if exact else counts[counts >= COMMON][:MAX_REMAINDERS]
        # A remainder must be far more definite than the target, and than chance on its grid would make it.
        points = np.ptp(usual.index) / (2 * rule.tolerance or 1e-9) if len(usual) else 0
        definite = _alike(left) > 4 * _alike(rows[:, target]) and (
            points > 3 * len(usual) or len(usual) <= 3
        )
        if usual.sum() >= COMPUTED * len(left) and (
            definite or (exact and _alike(rows[:, target]) < 0.6)
        ):
            rule.remainders = Quantiles.of(left[np.isin(left, usual.index)])
            rule.tolerance = max(rule.tolerance, 10.0**-digits)
            yield from self._measured(rule, COMPUTED)

    def _products(self, target: int) -> Iterator[Rule]:
        near, tolerance = self._near(target), 0.51 * self._grid(target)
        if tolerance > self.numbers[target].scale / 20:
            return
        some = self.some[np.nan_to_num(self.some[:, target]) != 0][:100]
        choices = [*zip(near, near, strict=True), *combinations(near, 2)]
        if len(some) < MIN_ROWS or not near or _alike(some[:, target]) > 0.3:
            return
        first, second = np.array(choices).T
        with np.errstate(all="ignore"):
            products = np.nan_to_num(some[:, first] * np.where(first == second, 1, some[:, second]))
            ratios = np.nan_to_num(np.median(some[:, [target]] / products, 0), posinf=0, neginf=0)
            close = (
                np.abs(some[:, [target]] - ratios * products)
                <= 4 * tolerance + 1e-5 * np.abs(some[:, [target]])
            ).mean(0)
        for place in np.flatnonzero(close > 0.7)[:2]:
            for digits in range(1, 8):
                weights = [float(f"{ratios[place]:.{digits}g}")]
                rule = Formula(
                    target,
                    sorted({*choices[place]}),
                    weights=weights,
                    product=True,
                    tolerance=tolerance,
                )
                if found := [*self._measured(rule, KEPT)]:
                    yield from found
                    return

    def _dependencies(self) -> Iterator[Rule]:
        codes = {
            i: pd.factorize(self.values[:, i], sort=True, use_na_sentinel=False)
            for i in (*self.categories, *self.filled)
        }
        for source, (own, keys) in codes.items():
            if (source in self.numbers and len(keys) > MAX_KEYS) or 3 * len(keys) > len(own):
                continue
            # Each entity speaks once for a key, and each row is set against the next of that key.
            rows = np.flatnonzero(~pd.DataFrame({"key": own, "owner": self.owners}).duplicated())
            rows = rows[:: 1 + len(rows) // (5 * SURVEYED_ROWS)]
            rows = rows[np.argsort(own[rows], kind="stable")]
            paired = own[rows[1:]] == own[rows[:-1]]
            before, after = rows[:-1][paired], rows[1:][paired]
            for target, (other, answers) in codes.items() if len(before) >= MIN_ROWS else ():
                if target == source or len(answers) > len(keys) * 1.5 + 0.1 * len(own):
                    continue
                differ = (other[before] != other[after]).mean()
                by_chance = 1 - _alike(other[rows]) if differ < 0.1 else 0
                if differ < 0.1 * by_chance and by_chance * len(before) >= MIN_ROWS / 2:
                    top = pd.DataFrame({"key": own, "answer": other}).value_counts().reset_index()
                    top = top.groupby("key").first()
                    known = pd.Series(self.owners).groupby(own).nunique()
                    top = top[(known >= COMMON) | (source not in self.numbers)]
                    table = (
                        _plain(keys[top.index]),
                        _plain(answers[top["answer"]]),
                        top["count"].tolist(),
                    )
                    if len(top):
                        yield from self._measured(
                            Dependency(target, [source], 1.0, 0, *table), KEPT
                        )

    def _orderings(self, computed: list[Rule]) -> Iterator[Rule]:
        """Only where rows come up against the limit; otherwise the density keeps clear of it anyway."""
        related = {frozenset((rule.target, source)) for rule in computed for source in rule.sources}
        for low in self.filled:
            for high in self._near(low):
                gaps = self.some[:, high] - self.some[:, low]
                gaps = gaps[np.isfinite(gaps) & (self.some[:, [low, high]] != 0).all(1)]
                if (
                    len(gaps) < MIN_ROWS
                    or (gaps < 0).mean() > 0.01
                    or frozenset((low, high)) in related
                ):
                    continue
                shuffled = (
                    self.some[:, low] > np.roll(self.some[:, high], len(self.some) // 3)
                ).mean()
                if (
                    shuffled * len(gaps) > 5
                    and shuffled > 0.05
                    and np.quantile(gaps, 0.05) < 0.25 * _spread(gaps)
                ):
                    yield from self._measured(Ordering(low, [high]), 0.99)

    def _preference(self, rule: Rule) -> tuple[float, ...]:
        """Of a = b + c and b = a - c, the first; of two columns that decide each other, the number is computed."""
        weights = rule.weights if isinstance(rule, Formula) else []
        by_number = isinstance(rule, Dependency) and rule.sources[0] in self.numbers
        return (
            round(1 - rule.share, 2),
            by_number,
            isinstance(rule, Formula) and len(rule.remainders.common) > 1,
            sum(w < 0 for w in weights),
            len(weights),
            -rule.target,
        )

    def relations(self) -> list[Rule]:
        formulas = [r for i in self.filled for r in (*self._sums(i), *self._products(i))]
        chosen: dict[int, Rule] = {}
        for rule in sorted([*formulas, *self._dependencies()], key=self._preference):
            graph = {t: r.sources for t, r in ({rule.target: rule} | chosen).items()}
            try:
                TopologicalSorter(graph).prepare()
            except CycleError:
                continue
            chosen.setdefault(rule.target, rule)
        order = TopologicalSorter({t: r.sources for t, r in chosen.items()}).static_order()
        computed = [chosen[target] for target in order if target in chosen]
        return [*computed, *self._orderings(computed)]

    def margins(self) -> Iterator[Margin]:
        small = [i for i in self.categories if len(self.variables[i].levels) <= margins.MAX_GROUPS]  # type: ignore[attr-defined]
        for index, variable in self.numbers.items():
            column = self.values[:, index]
            kept = np.isfinite(column) & ~np.isin(column, np.array(variable.atoms, float))
            pairs = pd.DataFrame({"value": column, "owner": self.owners})
            few = pairs.groupby("value")["owner"].transform("nunique") < COMMON
            kept &= ~np.asarray(few & pairs.duplicated())
            if kept.sum() >= MIN_ROWS:
                groups = {i: levels_of(self.values[kept, i]) for i in small[: 2 * REACH]}
                yield Margin.fit(index, column[kept], self._grid(index), groups)


def levels_of(values: Array) -> Array:
    """-1 for a blank, as for an unseen level."""
    return np.nan_to_num(values, nan=-1, posinf=-1, neginf=-1).astype(int)


def find(variables: Sequence[Variable], values: Array, owners: Array) -> Rules:
    some = slice(None, None, 1 + len(values) // MAX_ROWS)
    finder = Finder(variables, values[some], owners[some])
    return Rules(finder.relations(), [*finder.margins()])
