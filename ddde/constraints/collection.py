"""All the constraints of one table."""

import pkgutil
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from importlib import import_module
from typing import Any, Self

import numpy as np

from ddde.arrays import Array
from ddde.constraints import kinds
from ddde.constraints.base import KINDS, Constraint
from ddde.constraints.marginal import Marginal, marginals_of
from ddde.constraints.records import Records, fields_of
from ddde.constraints.rules import parsed
from ddde.schema.schema import Schema

for _module in pkgutil.iter_modules(kinds.__path__):
    import_module(f"{kinds.__name__}.{_module.name}")

# Discovery reads this many of the first rows, since a thinned table would lose its neighbours.
MAX_ROWS = 100_000
SHOWN = 15
SOLVING_ROUNDS = 5


def computing_order(constraints: Iterable[Constraint]) -> list[Constraint]:
    """Choose one constraint to compute each target, without cycles. Each comes before those that use it."""
    chosen: dict[str, Constraint] = {}
    computing = (each for each in constraints if each.computes and not each.spans_rows)
    for constraint in sorted(computing, key=lambda each: each.preference):
        trial = {constraint.target: constraint} | chosen
        try:
            TopologicalSorter({name: each.fields[1:] for name, each in trial.items()}).prepare()
        except CycleError:
            continue
        chosen = trial
    order = TopologicalSorter({name: each.fields[1:] for name, each in chosen.items()})
    return [chosen[name] for name in order.static_order() if name in chosen]


@dataclass
class ConstraintSet:
    """The constraints between a table's cells, and the ``marginals`` that its drawn numbers follow.

    Attributes:
        rules: The text of the rules that a user has stated. They play no part in the anomaly score.
    """

    constraints: list[Constraint] = field(default_factory=list)
    marginals: list[Marginal] = field(default_factory=list)
    rules: str = ""

    @classmethod
    def discover(cls, records: Records) -> Self:
        """Find the constraints of a table, to apply to that table."""
        records = records.at(slice(MAX_ROWS))
        found = [each for kind in KINDS.values() for each in kind.discover(records)]
        # A constraint that computes a field says all that another on the same fields does, unless
        # that one gives a different field.
        computed = {
            (frozenset(c.fields), name) for c in found if c.computes for name in (c.target, None)
        }
        kept = [
            c
            for c in found
            if c.computes
            or c.of_presence
            or (frozenset(c.fields), c.target if c.directed else None) not in computed
        ]
        return cls(sorted(kept, key=lambda each: (not each.computes, each.preference)))

    @classmethod
    def fit(cls, records: Records, training_rows: Array, earlier: Self | None = None) -> Self:
        """Find the constraints of a table, in the form that a saved model keeps.

        Args:
            training_rows: The rows to learn from, so that calibration rows play no part in the score.
            earlier: The constraints of a model that is being updated. Drawn rows then stand in for its
                table, so what only a real file could show is carried over instead.
        """
        training = records.at(training_rows[:: 1 + len(training_rows) // MAX_ROWS])
        saved = [form for each in cls.discover(training) for form in each.saved(training)]
        if earlier is not None:
            saved = [each for each in saved if each.is_row_wise(records)]
            saved += [each for each in earlier if not each.is_row_wise(records)]
        found = cls(saved, list(marginals_of(training)))
        return found.under(earlier.rules, records.schema) if earlier else found

    def stated(self, schema: Schema) -> list[Constraint]:
        """Return the stated rules, as far as the schema has their columns."""
        rules = parsed(self.rules)
        return list(rules.on(schema)) if rules else []

    def under(self, rules: str, schema: Schema) -> Self:
        """Return the set with these stated rules in place of any others, without what they overrule or withdraw."""
        if (found := parsed(rules)) is None:
            return replace(self, rules=rules)
        stated = list(found.on(schema))
        records = Records(schema, fields_of(schema), {}, 0)
        kept = [
            each
            for each in self
            if not any(rule.overrules(each) for rule in stated)
            and not found.withdraws(records.columns_of(each.fields))
        ]
        return replace(self, constraints=kept, rules=rules)

    def with_stated(self, schema: Schema) -> Self:
        """Return the set with the stated conditions among its constraints. They come last, and so have the last word.

        A rule across rows is left to the :class:`~ddde.constraints.rules.audit.Audit` of the file.
        """
        conditions = [each for each in self.stated(schema) if not each.spans_rows]
        return replace(self, constraints=[*self, *conditions]) if conditions else self

    def __iter__(self) -> Iterator[Constraint]:
        return iter(self.constraints)

    @cached_property
    def computing(self) -> list[Constraint]:
        return computing_order(self)

    def in_score(self, records: Records) -> Self:
        """Keep those that the variables of one row decide, and that a trend cannot break."""

        def is_scored(constraint: Constraint) -> bool:
            variables = [records.fields[name].variable for name in constraint.fields]
            trending = any(i is not None and not records.schema.stationary[i] for i in variables)
            return constraint.is_row_wise(records) and (constraint.extrapolates or not trending)

        return replace(self, constraints=[*filter(is_scored, self)])

    def log_odds(self, records: Records, prior: float) -> Array:
        """Return the log of each row's summed odds, ``prior`` over the exception rate of what it violates, (n,)."""
        odds = np.zeros(len(records))
        for constraint in self:
            if len(rows := np.flatnonzero(constraint.violations(records))):
                rate = constraint.exception_rate(records.at(rows, constraint.fields))
                odds[rows] += prior / rate
        with np.errstate(divide="ignore"):
            return np.log(odds)

    def solve(self, records: Records, wanted: dict[str, Array]) -> dict[str, Array]:
        """Replace, in place, the ``wanted`` unknown values that follow from known ones.

        Returns:
            For each wanted field, the chance that each solution is right; 0 where there is none.
        """
        chances = {name: np.zeros(len(records)) for name in wanted}
        for _ in range(SOLVING_ROUNDS):
            solved = 0
            for constraint in self:
                for name in (name for name in constraint.fields if name in wanted):
                    unknown = wanted[name] & np.isinf(records[name])
                    if not unknown.any():
                        continue
                    values = constraint.solve(records, name)
                    certainty = constraint.certainty(records, name)
                    is_pinned = (certainty > 0) | np.isnan(values) | (not constraint.computes)
                    rows = np.flatnonzero(unknown & ~np.isinf(values) & is_pinned)
                    chances[name][rows] = certainty[rows].clip(0.5)
                    records.assign(name, rows, values[rows])
                    solved += len(rows)
            if not solved:
                break
        return chances

    def lines(self, records: Records) -> list[str]:
        """List the constraints for a user, without those that compute a target a second time."""
        computed = {each.target for each in self.computing}
        others = [each for each in self if not (each.computes and each.target in computed)]
        lines = []
        for constraint in (*self.computing, *others):
            share = f", in {min(constraint.compliance, 0.999):.1%} of rows"
            rule = constraint.describe(records) + (share if constraint.compliance < 1 else "")
            lines.append(f"Rule: {rule}.")
        described = (each.describe() for each in self.marginals if each.field not in computed)
        lines += [f"Pattern: {each}." for each in described if each]
        more = [f"... and {len(lines) - SHOWN} more."] if len(lines) > SHOWN else []
        return [*lines[:SHOWN], *more]

    def to_json(self) -> dict[str, Any]:
        return {
            "constraints": [{"kind": each.kind} | asdict(each) for each in self],
            "marginals": [asdict(each) for each in self.marginals],
            "rules": self.rules,
        }

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        constraints = [
            KINDS[each["kind"]](**{key: value for key, value in each.items() if key != "kind"})
            for each in stored["constraints"]
        ]
        return cls(constraints, [Marginal(**each) for each in stored["marginals"]], stored["rules"])
