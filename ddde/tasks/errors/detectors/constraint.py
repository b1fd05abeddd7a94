"""A cell that violates a constraint, or is missing though a constraint gives its value."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from ddde import priors
from ddde.arrays import Array
from ddde.constraints.base import WIDE_REACH, Constraint
from ddde.constraints.kinds.formula import Formula
from ddde.constraints.kinds.functional_dependency import FunctionalDependency
from ddde.constraints.records import UNKNOWN, Records
from ddde.constraints.rules import stated
from ddde.schema.variables import Number
from ddde.tasks.errors.detector import ErrorDetector
from ddde.tasks.errors.finding import Finding, Proposal
from ddde.tasks.errors.inspection import Inspection
from ddde.tasks.errors.messages import rows_have

LEAST_SUBGROUP = 4
COMMON_SHARE = 0.02


@dataclass
class Verdict:
    """What one constraint says of one of its fields in every row. All arrays are (n,).

    Attributes:
        records: The rows, as the constraint sees them.
        columns: All the columns of the constraint. It says nothing of a row in which one is hidden.
        own: The columns that the field is computed from.
        odds: That the field's value is wrong.
        most_odds: The limit on those odds, where the constraint confirms the value.
        cleared: Where the constraint is violated, but not by any error in this field alone.
        may_have_slipped: Where a formula is broken by less than this field's range.
    """

    constraint: Constraint
    records: Records
    name: str
    columns: list[int]
    own: list[int]
    odds: Array
    most_odds: Array
    cleared: Array
    may_have_slipped: Array


def _is_within_reach(records: Records, name: str, solved: Array) -> Array:
    """Say where a field is no further from its solved value than its usual range is wide, (n,)."""
    variable = records.variable(name)
    reach = variable.high - variable.low if isinstance(variable, Number) else np.inf
    with np.errstate(invalid="ignore"):
        return np.asarray(np.abs(solved - records[name]) <= reach)


class ConstraintDetector(ErrorDetector):
    uses_other_rows = False

    def __init__(self, inspection: Inspection) -> None:
        super().__init__(inspection)
        self.verdicts = [
            verdict for each in inspection.judged() for verdict in self._verdicts(*each)
        ]

    def _in_subgroup(self, violated: Array, kept: Array, columns: list[int]) -> Array:
        """Errors fall anywhere. Violations that fill most of another column's group are rows of another kind."""
        found = np.zeros(len(violated), bool)
        if self.inspection.model or violated.sum() < LEAST_SUBGROUP:
            return found
        for other in range(
            max(columns[0] - WIDE_REACH, 0), min(columns[0] + WIDE_REACH, len(self.table.columns))
        ):
            if other not in columns:
                codes = self.table.vocabulary(other).codes
                against = np.bincount(codes[violated], minlength=codes.max() + 1)
                is_subgroup = (against >= LEAST_SUBGROUP) & (against > np.bincount(codes, kept))
                found |= is_subgroup[codes] & (codes > 0)
        return found & violated

    def _is_dropped(
        self, constraint: Constraint, records: Records, name: str, solved: Array
    ) -> Array:
        """Say where a field is missing, though the others give its value, or give it but for a remainder."""
        given = np.isfinite(solved)
        if isinstance(constraint, Formula) and constraint.remainders.common[1:].size:
            given = constraint.applies(records.replacing(name, 0.0))
        return np.asarray(np.isnan(records[name]) & given)

    def _verdicts(self, constraint: Constraint, records: Records) -> list[Verdict]:
        columns = self.inspection.columns_in(records, *constraint.fields)
        violated = constraint.violations(records)
        kept = constraint.applies(records) & ~violated
        exception_rate = constraint.exception_rate(records)
        if not constraint.is_certain:
            exception_rate = exception_rate + self._in_subgroup(violated, kept, columns)
        prior = priors.VIOLATION.get(constraint.kind, priors.ARBITRARY)
        names = constraint.fields if constraint.directed else []
        solved = {name: constraint.solve(records, name) for name in names}
        # No wrong value in another cell explains why this one is missing.
        dropped = {
            name: self._is_dropped(constraint, records, name, solved[name]) for name in solved
        }
        dropped_somewhere = np.any([np.zeros_like(violated), *dropped.values()], 0)
        verdicts = []
        for name in constraint.fields:
            can_mend = constraint.can_mend(records, name) if violated.any() else violated
            odds = (violated & can_mend) * prior / exception_rate
            most_odds = np.full(len(records), np.inf)
            if constraint.directed:
                confirmed = kept & np.isfinite(solved[name])
                most_odds[confirmed] = (
                    priors.MOST_IF_CONFIRMED + exception_rate[confirmed]
                ) / constraint.typicality(records)[confirmed]
                # Where many values are missing, missing is an ordinary exception.
                is_optional = dropped[name].any() and records is self.inspection.records
                share = self.inspection.missing_share(name) if is_optional else 0.0
                odds[dropped[name]] = prior / (exception_rate[dropped[name]] + share)
            own = self.inspection.columns_in(records, name)
            cleared = (violated & ~can_mend) | (dropped_somewhere & ~np.isnan(records[name]))
            slipped = np.zeros_like(violated)
            if isinstance(constraint, Formula | stated.Formula):
                slipped = (odds > 0) & _is_within_reach(records, name, solved[name])
            arrays = odds.astype(np.float32), most_odds.astype(np.float32), cleared, slipped
            verdicts.append(Verdict(constraint, records, name, columns, own, *arrays))
        return verdicts

    def log_odds(self, rows: Array, hidden: Array) -> Array | float:
        odds = np.zeros(hidden.shape)
        for verdict in self.verdicts:
            own = verdict.odds[rows] * ~hidden[:, verdict.columns].any(1)
            odds[:, verdict.own] += own[:, None]
        with np.errstate(divide="ignore"):
            return np.log(odds)

    def least_odds(self, rows: Array, hidden: Array) -> Array:
        """Return the odds that the terms of a broken formula keep in a contest, (n, columns).

        A slip in a late digit leaves a plausible value. Without this floor, the narrowest column would
        take the blame for every small discrepancy.
        """
        least = np.zeros(hidden.shape)
        for verdict in self.verdicts:
            in_doubt = verdict.may_have_slipped[rows] & ~hidden[:, verdict.columns].any(1)
            least[np.flatnonzero(in_doubt)[:, None], verdict.own] = priors.LEAST_IF_BROKEN
        return least

    def most_odds(self, rows: Array, hidden: Array) -> Array | float:
        most = np.full(hidden.shape, np.inf)
        for verdict in self.verdicts:
            incomplete = hidden[:, verdict.columns].any(1)
            limit = np.where(incomplete, np.inf, verdict.most_odds[rows])
            # In a contest between the cells of one violation, a cleared cell must lose.
            limit[incomplete & verdict.cleared[rows]] = priors.MOST_IF_CONFIRMED**2
            most[:, verdict.own] = np.minimum(most[:, verdict.own], limit[:, None])
        return most

    def _reason(self, verdict: Verdict, finding: Finding, value: object, support: int) -> str:
        table = self.table
        constraint = verdict.constraint
        row = finding.row
        name = table.columns[finding.column].name
        here = table.quoted(row, finding.column)
        written = table.written(value, finding.column)
        if support:
            key = self.inspection.columns_in(verdict.records, constraint.fields[-1])[0]
            which = f" with {table.columns[key].name} {table.quoted(row, key)}"
            words = table.vocabulary(key)
            others = int(words.counts[words.codes[row]]) - 1
            if constraint.spans_rows and support < others:
                rows = f"of {others:,} other rows{which}, {support:,} {'has' if support == 1 else 'have'}"
            else:
                rows = rows_have(support, "other row" if constraint.spans_rows else "row", which)
            return f"{rows} {name} {written}; here it is {here}"
        rule = constraint.describe(verdict.records)
        rule = f"{'it breaks' if finding.violated else 'other rows keep'} the rule that {rule}"
        if value is None:
            return f"{rule}; here {name} is {here}"
        return f"{rule}, which makes {name} {written}; here it is {here}"

    def _plain(self, verdict: Verdict, value: float, row: int) -> object:
        if verdict.records is self.inspection.records:
            return self.inspection.plain(verdict.name, value, row)
        source = np.argmax(verdict.records[verdict.name] == value)
        return self.table.value(int(source), verdict.own[0])

    def propose(self, findings: Sequence[Finding], hidden: Array) -> Sequence[Proposal | None]:
        column = findings[0].column
        rows = np.array([each.row for each in findings])
        masked = self.table.masked[rows, column]
        candidates: list[list[tuple[Constraint, Proposal]]] = [[] for _ in findings]
        for verdict in (each for each in self.verdicts if column in each.own):
            constraint = verdict.constraint
            records = verdict.records
            name = verdict.name
            others = tuple(c for c in verdict.columns if c != column)
            places = np.flatnonzero(((verdict.odds[rows] > 0) | masked) & ~hidden[:, others].any(1))
            if not len(places):
                continue
            some, at = (
                (records, rows[places])
                if constraint.spans_rows
                else (records.at(rows[places]), slice(None))
            )
            is_own = verdict.own[0] == column
            solved = constraint.solve(some, name)[at] if is_own else np.full(len(places), UNKNOWN)
            certainty = constraint.certainty(some, name)[at]
            violated = constraint.violations(some)[at]
            support = np.zeros(len(places), int)
            if (
                isinstance(constraint, FunctionalDependency)
                and name == constraint.target
                and not constraint.fields[2:]
            ):
                support = constraint.vote(some).support[at] * np.isfinite(solved)
            rule = constraint.describe(records)
            for k, i in enumerate(places.tolist()):
                finding = findings[i]
                is_solved = not np.isinf(solved[k]) and certainty[k] > 0
                if not (is_solved or violated[k]):
                    continue
                value = self._plain(verdict, solved[k], finding.row) if is_solved else None
                proposal = Proposal(
                    f"breaks {rule}" if violated[k] else f"blank, though {rule}",
                    partial(self._reason, verdict, finding, value, int(support[k])),
                    value,
                    float(certainty[k]) * is_solved,
                    exact=is_solved and value is not None,
                    others=others,
                    brief="blank" if is_solved and value is None else None,
                )
                candidates[i].append((constraint, proposal))
                if violated[k]:
                    finding.violated = finding.violated or rule
        return [*map(self._pooled, findings, candidates)]

    def spared(self, column: int) -> Array:
        """Say which of a column's common values violate a discovered constraint, if several do, (n,).

        Slips seldom give a common value again and again, whereas two instruments that disagree do.
        """
        if self.inspection.model is not None:
            return super().spared(column)
        words = self.table.vocabulary(column)
        is_common = (words.counts[words.codes] >= COMMON_SHARE * len(self.table)) & (
            words.codes > 0
        )
        own = (v for v in self.verdicts if column in v.own and not v.constraint.is_certain)
        found = is_common & np.any([np.zeros_like(is_common), *(v.odds > 0 for v in own)], 0)
        return np.asarray(found & (found.sum() >= LEAST_SUBGROUP))

    def _pooled(
        self, finding: Finding, candidates: list[tuple[Constraint, Proposal]]
    ) -> Proposal | None:
        """Take the surest value. Constraints that give another value cast doubt on it."""
        if not candidates:
            return None
        best = max((proposal for _, proposal in candidates), key=lambda each: each.probability)
        if best.exact:
            odds = [p.probability / (1.001 - p.probability) * p.exact for _, p in candidates]
            agree = [p.exact and p.value == best.value for _, p in candidates]
            best.probability = float(np.dot(odds, agree) / (1 + sum(odds)))
            # Two places can share a name, so one key alone does not overrule a value that is there.
            first = candidates[agree.index(True)][0]
            is_loose = isinstance(first, FunctionalDependency) and not first.is_certain
            alone = sum(agree) == 1 and is_loose
            best.exact = not alone or self.table.value(finding.row, finding.column) is None
            best.corroborates = True
        return best
