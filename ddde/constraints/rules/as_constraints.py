"""Stated rules as constraints on a model's values, which ``fill`` and ``sample`` then keep as they do any other."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from sqlglot import exp

from ddde.arrays import Array
from ddde.constraints.base import Constraint
from ddde.constraints.kinds.functional_dependency import FunctionalDependency
from ddde.constraints.kinds.inequality import Inequality
from ddde.constraints.kinds.unique_key import UniqueKey
from ddde.constraints.records import UNKNOWN, Records, fields_of
from ddde.constraints.rules import condition
from ddde.constraints.rules.file import Rules
from ddde.constraints.rules.operands import Operand
from ddde.constraints.rules.rule import Condition, Determines, Unique
from ddde.resolution import MAX_PLACES
from ddde.schema.cells import column_named
from ddde.schema.schema import Schema
from ddde.schema.variables import Category, Number

# A rule is trusted as much as a constraint that so many rows have kept.
SUPPORT = 1000
# A linear comparison's root is found from its values at 0 and here.
SECANT = 1e6
FAR = 1e15


@dataclass
class StatedCondition(Constraint, discovered=False):
    """``names`` has the field for each name in the ``rule``."""

    rule: Any = None
    names: dict[str, str] = field(default_factory=dict)

    kind = "stated"

    def _operands(self, records: Records) -> dict[str, Operand]:
        return {name: Operand.of_field(records, own) for name, own in self.names.items()}

    def applies(self, records: Records) -> Array:
        return ~np.asarray(np.isinf(records.matrix(self.fields)).any(1))

    def holds(self, records: Records) -> Array:
        return ~condition.broken(self.rule.tree, self._operands(records))

    def describe(self, records: Records) -> str:
        return str(self.rule.text)

    def overrules(self, other: Constraint) -> bool:
        """A comparison replaces an inequality among its columns. A formula replaces all else that gives its target."""
        if not self.rule.is_comparison or other.of_presence or other.spans_rows:
            return False
        among = set(other.fields) <= set(self.fields)
        if self.computes:
            return among or (other.computes and other.target == self.target)
        return among and isinstance(other, Inequality)

    def _comparisons(self) -> Iterator[tuple[Any, Any]]:
        for node in self.rule.tree.walk():
            if type(node) in condition.COMPARISONS:
                yield node.this, node.expression
            elif isinstance(node, exp.In):
                yield from ((node.this, option) for option in node.expressions)
            elif isinstance(node, exp.Between):
                yield from ((node.this, node.args[end]) for end in ("low", "high"))

    def _candidates(self, records: Records, name: str) -> Iterator[Array | float]:
        """Yield each level of a category, or the numbers at and beside those where a comparison turns."""
        variable = records.variable(name)
        if isinstance(variable, Category):
            # This stands in where there is no level at all.
            yield UNKNOWN
            yield from (float(level) for level, key in enumerate(variable.levels) if key)
            return
        step = (
            (variable.grid or variable.whole or 10.0**-MAX_PLACES)
            if isinstance(variable, Number)
            else 1
        )
        ends = [
            condition.Evaluator(self._operands(records.replacing(name, x))) for x in (0, SECANT)
        ]
        for sides in self._comparisons():
            if any(self.names[c.name] == name for side in sides for c in side.find_all(exp.Column)):
                start, end = (each.difference(*sides, exact=False) for each in ends)
                root = (SECANT * start / (start - end)).round(MAX_PLACES) + 0.0
                on_grid = records.rounded(name, root)
                # A formula's target takes its exact value, however the column is otherwise rounded.
                if self.computes and name == self.target:
                    yield root
                else:
                    yield from (on_grid, (on_grid - step).round(9), (on_grid + step).round(9))
        yield from (-FAR, FAR)

    def solve(self, records: Records, name: str) -> Array:
        present = records[name]
        with np.errstate(all="ignore"):
            options = np.array(
                [np.broadcast_to(x, len(records)) for x in self._candidates(records, name)]
            )
            trials = (records.replacing(name, option) for option in options)
            keeps = np.array([self.applies(each) & self.holds(each) for each in trials])
            keeps &= np.isfinite(options)
            lowest = np.where(keeps, options, np.inf).min(0)
            is_forced = lowest == np.where(keeps, options, -np.inf).max(0)
            distance = np.where(keeps & (np.abs(options) < FAR), np.abs(options - present), np.inf)
        nearest = np.take_along_axis(options, distance.argmin(0)[None], 0)[0]
        has_nearest = np.isfinite(distance.min(0)) & (records.fields[name].kind != "category")
        blank = records.replacing(name, np.nan)
        must_be_missing = ~keeps.any(0) & self.applies(blank) & self.holds(blank)
        must_be_missing &= self.rule.tree.find(exp.Is) is not None
        return np.select(
            [is_forced & (np.abs(lowest) < FAR), has_nearest, must_be_missing],
            [lowest, nearest, np.nan],
            UNKNOWN,
        )


@dataclass
class StatedFormula(StatedCondition, discovered=False):
    """A rule such as total = price + tax, whose target is a number."""

    kind = "stated formula"
    directed = True
    computes = True

    @property
    def preference(self) -> tuple[float, ...]:
        return (-1,)

    def can_mend(self, records: Records, name: str) -> Array:
        return np.isfinite(self.solve(records, name))


def constraints_of(rules: Rules, schema: Schema) -> Iterator[Constraint]:
    """Yield a constraint for each rule whose columns the schema has. A condition needs modelled ones."""
    fields = fields_of(schema)
    for rule in rules:
        names = {name: column_named(name, fields) or "" for name in rule.columns}
        if not all(names.values()):
            continue
        own = [*dict.fromkeys(names.values())]
        if isinstance(rule, Unique):
            yield UniqueKey(own, SUPPORT)
        elif isinstance(rule, Determines) and len(own) == 2:
            yield FunctionalDependency(own, SUPPORT)
        elif isinstance(rule, Condition) and all(fields[name].kind != "key" for name in own):
            target = names.get(rule.computed or "")
            if target and fields[target].kind == "number":
                own.sort(key=lambda name: name != target)
                yield StatedFormula(own, SUPPORT, rule=rule, names=names)
            else:
                yield StatedCondition(own, SUPPORT, rule=rule, names=names)
