"""The constraints that a user can state: a condition on each row, a unique column, and a dependency."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import permutations
from typing import Any, Self

import numpy as np
import pandas as pd
from sqlglot import exp

from ddde.arrays import Array
from ddde.constraints.base import Constraint
from ddde.constraints.consensus import Consensus, consensus
from ddde.constraints.kinds.functional_dependency import FunctionalDependency, Vote
from ddde.constraints.kinds.inequality import Inequality
from ddde.constraints.kinds.unique_key import UniqueKey
from ddde.constraints.records import UNKNOWN, Records
from ddde.constraints.rules.operands import Operand
from ddde.constraints.rules.query import Query
from ddde.constraints.rules.syntax import COMPARISONS, names_in
from ddde.errors import InputError
from ddde.resolution import MAX_PLACES
from ddde.schema.cells import find_column
from ddde.schema.variables import Category, Number

# A linear comparison's root is found from its values at 0 and here.
SECANT = 1e6
FAR = 1e11


@dataclass
class Stated(Constraint, discovered=False):
    """A constraint of certain standing. It is trusted as much as one that a thousand rows have kept.

    Attributes:
        text: The rule in a few words.
        line: Its line in the rules file.
    """

    support: int = 1000
    text: str = ""
    line: int = 0

    is_certain = True

    def describe(self, records: Records) -> str:
        return self.text

    def on(self, columns: Iterable[str]) -> Self:
        """Return the rule with its fields spelled as these columns are, which must have them all."""
        columns = list(columns)
        return replace(
            self, fields=[*dict.fromkeys(find_column(name, columns) for name in self.fields)]
        )


@dataclass
class Unique(Stated, UniqueKey, discovered=False):
    """Of the rows that share a value, all but the first violate it."""


@dataclass
class Determines(Stated, FunctionalDependency, discovered=False):
    """A row violates it unless its value leads among those of its key, by :mod:`~ddde.constraints.consensus`.

    Attributes:
        siblings: The key's other targets, which show how far each row can be trusted.
    """

    siblings: list[str] = field(default_factory=list)

    kind = "stated dependency"

    def on(self, columns: Iterable[str]) -> Self:
        columns = list(columns)
        siblings = [find_column(name, columns) for name in self.siblings]
        return replace(super().on(columns), siblings=siblings)

    def consensus(self, records: Records) -> Consensus:
        return consensus(records.codes(self.key), records.matrix([self.target, *self.siblings]))[0]

    def vote(self, records: Records) -> Vote:
        found = self.consensus(records)
        answer = np.where(found.source >= 0, records[self.target][found.source], UNKNOWN)
        return Vote(answer, found.support, np.zeros(len(records), int))

    def applies(self, records: Records) -> Array:
        return Constraint.applies(self, records)

    def holds(self, records: Records) -> Array:
        return ~self.consensus(records).outvoted

    def exception_rate(self, records: Records) -> Array:
        """An outvoted value may yet be the right one, and a key with few rows shows little."""
        found = self.consensus(records)
        return np.asarray(found.right + 0.1 / found.support.clip(1))

    def certainty(self, records: Records, name: str) -> Array:
        return self.consensus(records).leading

    def can_mend(self, records: Records, name: str) -> Array:
        """The key may be the wrong cell only if the row's value leads under another key."""
        if name == self.target:
            return super().can_mend(records, name)
        return np.isin(records[self.target], self.vote(records).answer)

    def saved(self, records: Records) -> Iterator[Constraint]:
        return FunctionalDependency(self.fields).saved(records)


@dataclass
class Condition(Stated, discovered=False):
    """As in a SQL CHECK, a row with a missing operand passes. One with an unreadable cell does not.

    Attributes:
        tree: The condition's syntax tree.
    """

    tree: Any = None

    kind = "stated"

    @classmethod
    def of(cls, tree: Any, text: str, line: int) -> "Condition":
        """Make a :class:`Formula` of a rule that gives a column by others, and otherwise a condition."""
        names = names_in(tree)
        sides = (tree.this, tree.expression) if isinstance(tree, exp.EQ) else ()
        for side, other in zip(sides, sides[::-1], strict=True):
            if isinstance(side, exp.Column) and names[1:] and side.name not in names_in(other):
                names.sort(key=lambda name: name != side.name)
                return Formula(names, text=text, line=line, tree=tree)
        return Condition(names, text=text, line=line, tree=tree)

    @property
    def texts(self) -> list[str]:
        """The quoted texts in the rule."""
        return [each.name for each in self.tree.find_all(exp.Literal) if each.is_string]

    def _query(self, records: Records) -> Query:
        fields = {name: find_column(name, self.fields) for name in names_in(self.tree)}
        return Query({name: Operand.of_field(records, own) for name, own in fields.items()})

    def applies(self, records: Records) -> Array:
        """Of a model's values, one that is yet to be found exempts its row."""
        modelled = [name for name in self.fields if name not in records.operands]
        return ~np.asarray(np.isinf(records.matrix(modelled)).any(1))

    def holds(self, records: Records) -> Array:
        return ~self._query(records).violations(self.tree)

    def overrules(self, other: Constraint) -> bool:
        """A comparison replaces an inequality among its columns. A formula replaces all else that gives its target."""
        if not isinstance(self.tree, COMPARISONS) or other.of_presence or other.spans_rows:
            return False
        among = set(other.fields) <= set(self.fields)
        if self.computes:
            return among or (other.computes and other.target == self.target)
        return among and isinstance(other, Inequality)

    def _comparisons(self) -> Iterator[tuple[Any, Any]]:
        for node in self.tree.walk():
            if isinstance(node, COMPARISONS):
                yield node.this, node.expression
            elif isinstance(node, exp.In):
                yield from ((node.this, option) for option in node.expressions)
            elif isinstance(node, exp.Between):
                yield from ((node.this, node.args[end]) for end in ("low", "high"))

    def check_percentages(self, name: str) -> None:
        """Refuse a bare number over 1 beside this column of percentages, since it is a hundred times what it seems."""
        for sides in self._comparisons():
            for side, other in permutations(each.unnest() for each in sides):
                if not isinstance(side, exp.Column) or find_column(side.name, self.fields) != name:
                    continue
                written = other.name if other.is_string else other.sql()
                if abs(number := pd.to_numeric(written, errors="coerce")) > 1:
                    raise InputError(
                        f"{name} is written as percentages, so {written} would mean "
                        f"{100 * number:g}%; write '{written}%'"
                    )

    def _takes_any_value(self, records: Records, name: str) -> bool:
        """Say whether a formula gives this field its exact value, however the column is otherwise rounded.

        The target takes it, unless that is a count and a term is recorded in full. Then such a term does.
        """
        if not self.computes:
            return False
        in_full = [
            term
            for term in self.fields[1:]
            if isinstance(records.variable(term), Number) and not records.step(term)
        ]
        target = records.variable(self.target)
        if in_full and isinstance(target, Number) and target.whole:
            return name in in_full
        return name == self.target

    def _candidates(self, records: Records, name: str) -> Iterator[Array | float]:
        """Yield each level of a category, or the numbers at and beside those where a comparison turns."""
        variable = records.variable(name)
        if isinstance(variable, Category):
            # This stands in where there is no level at all.
            yield UNKNOWN
            yield from (float(level) for level, key in enumerate(variable.levels) if key)
            return
        step = (records.step(name) or 10.0**-MAX_PLACES) if isinstance(variable, Number) else 1.0
        ends = [self._query(records.replacing(name, x)) for x in (0.0, SECANT)]
        for sides in self._comparisons():
            if any(
                find_column(own, self.fields) == name for side in sides for own in names_in(side)
            ):
                start, end = (each.difference(*sides) for each in ends)
                root = SECANT * start / (start - end)
                if self._takes_any_value(records, name):
                    # The target's slope is 1 or -1, which spares it the secant's rounding.
                    exact = start * np.sign(start - end) if name == self.target else root
                    short = root.round(MAX_PLACES) + 0.0
                    yield np.where(self.holds(records.replacing(name, short)), short, exact)
                else:
                    on_grid = records.rounded(name, root.round(MAX_PLACES) + 0.0)
                    yield from (on_grid, (on_grid - step).round(9), (on_grid + step).round(9))
        yield from (-FAR, FAR)

    def _kept_with(self, records: Records, name: str, options: Array) -> Array:
        """Say whether each row would keep the rule with each of its options in one field, (options, n)."""
        found = []
        for some in np.array_split(options, min(1 + options.size // 1_000_000, len(options))):
            trials = records.at(np.tile(np.arange(len(records)), len(some)), self.fields)
            trials = trials.replacing(name, some.ravel())
            found.append((self.applies(trials) & self.holds(trials)).reshape(some.shape))
        return np.concatenate(found)

    def solve(self, records: Records, name: str) -> Array:
        present = records[name]
        with np.errstate(all="ignore"):
            candidates = [*self._candidates(records, name), np.nan]
            options = np.array([np.broadcast_to(x, len(records)) for x in candidates])
            keeps = self._kept_with(records, name, options)
            may_be_missing = keeps[-1] & (self.tree.find(exp.Is) is not None)
            keeps &= np.isfinite(options)
            lowest = np.where(keeps, options, np.inf).min(0)
            is_forced = lowest == np.where(keeps, options, -np.inf).max(0)
            distance = np.where(keeps & (np.abs(options) != FAR), np.abs(options - present), np.inf)
        nearest = np.take_along_axis(options, distance.argmin(0)[None], 0)[0]
        has_nearest = np.isfinite(distance.min(0)) & (records.fields[name].kind != "category")
        return np.select(
            [is_forced & (np.abs(lowest) != FAR), has_nearest, may_be_missing & ~keeps.any(0)],
            [lowest, nearest, np.nan],
            UNKNOWN,
        )


@dataclass
class Formula(Condition, discovered=False):
    """A rule such as total = price + tax, which gives its target."""

    directed = True
    computes = True

    @property
    def preference(self) -> tuple[float, ...]:
        return (-1,)

    def can_mend(self, records: Records, name: str) -> Array:
        return np.isfinite(self.solve(records, name))
