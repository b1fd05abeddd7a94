"""All of a table's rules, as they are stored and listed."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, Self

import numpy as np

from ddde.arrays import Array
from ddde.schema.rules.margins import Margin
from ddde.schema.rules.relations import Dependency, Formula, Ordering, Rule
from ddde.schema.variables import Variable

TYPES: dict[str, type[Rule]] = {"formula": Formula, "dependency": Dependency, "ordering": Ordering}
SHOWN, SHOWN_VALUES = 15, 3


def names_of(variables: Sequence[Variable]) -> list[str]:
    return [v.column if v.part == "value" else f"the time to {v.column}" for v in variables]


@dataclass
class Rules:
    """A rule that computes a variable comes before those that use it."""

    relations: list[Rule] = field(default_factory=list)
    margins: list[Margin] = field(default_factory=list)

    def log_odds(self, values: Array, judged: Array) -> Array:
        """That a row has a wrong cell, by the rules that it breaks, (n,).

        Only a formula is sure to go on holding for variables that are not ``judged``.
        """
        odds = np.zeros(len(values))
        for rule in (
            rule
            for rule in self.relations
            if isinstance(rule, Formula) or judged[rule.variables].all()
        ):
            broken = np.flatnonzero(rule.broken(values))
            odds[broken] += rule.odds(values[broken])
        with np.errstate(divide="ignore"):
            return np.asarray(np.log(odds))

    def cited(self, values: Array, blamed: Array) -> tuple[Array, Array]:
        """For each row, any broken rule that its ``blamed`` variable is part of, and a target that would keep it."""
        found, nearest = np.full(len(values), None), np.full(len(values), np.nan)
        for rule in reversed(self.relations):
            rows = rule.broken(values) & np.isin(blamed, rule.variables)
            found[rows], nearest[rows] = rule, rule.nearest(values[rows])
        return found, nearest

    def lines(self, variables: Sequence[Variable]) -> list[str]:
        names, lines = names_of(variables), []
        for rule in self.relations:
            lines.append(
                rule.text(names) + f", in {min(rule.share, 0.999):.1%} of rows" * (rule.share < 1)
            )
        computed = {rule.target for rule in self.relations if not isinstance(rule, Ordering)}
        for margin in (margin for margin in self.margins if margin.variable not in computed):
            parts = []
            if margin.quantiles and (whole := margin.quantiles[-1]):
                flat = np.diff(whole.values) == 0
                top = whole.common[np.argsort(-np.diff(whole.levels)[flat])[:SHOWN_VALUES]]
                parts.append(f"is often {', '.join(f'{value:.12g}' for value in top)}")
            if margin.grid:
                parts.append(
                    f"is {'otherwise ' * bool(parts)}a multiple of {margin.grid:g} in {margin.share:.0%} of rows"
                )
            lines += [f"{names[margin.variable]} {', and '.join(parts)}"] * bool(parts)
        more = [f"... and {len(lines) - SHOWN} more rules."] * (len(lines) > SHOWN)
        return [*(f"Rule: {line}." for line in lines[:SHOWN]), *more]

    def to_json(self) -> dict[str, Any]:
        names = {cls: name for name, cls in TYPES.items()}
        relations = [{"type": names[type(rule)]} | asdict(rule) for rule in self.relations]
        return {"relations": relations, "margins": [*map(asdict, self.margins)]}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        relations = [
            TYPES[each["type"]](**{k: v for k, v in each.items() if k != "type"})
            for each in stored["relations"]
        ]
        return cls(relations, [Margin(**each) for each in stored["margins"]])
