"""What follows from a constraint being certain: a row that violates it has a wrong cell, and so would a repair."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from ddde import priors
from ddde.constraints.base import Constraint
from ddde.tasks.errors.cell_table import CellTable
from ddde.tasks.errors.finding import Finding
from ddde.tasks.errors.inspection import Inspection

if TYPE_CHECKING:
    from ddde.constraints.rules.audit import Audit


def _reason(table: CellTable, rule: str, columns: Sequence[int], row: int) -> str:
    cells = (f"{table.names[column]} is {table.quoted(row, column)}" for column in columns)
    return f"it breaks the stated rule that {rule}; here {', and '.join(cells)}"


def _columns(table: CellTable, rule: Constraint) -> list[int]:
    return [table.names.index(name) for name in rule.fields]


def with_breaches(
    findings: Sequence[Finding],
    inspection: Inspection,
    table: CellTable,
    cleared: Collection[tuple[int, int]],
) -> list[Finding]:
    """Return the findings with a cell of every row that breaks a stated rule.

    The rule's likeliest suspect takes the blame. Without one, its cells share it by their odds.

    Args:
        table: The inspection's table, with any ignored columns that the rules name.
        cleared: The cells that a reviewer has marked right. The blame passes to the rule's other cells.
    """
    by_row: dict[int, dict[int, Finding]] = defaultdict(dict)
    for finding in findings:
        by_row[finding.row][finding.column] = finding
    ignored = len(table.columns) - len(inspection.table.columns)
    odds = np.pad(inspection.first_odds, ((0, 0), (0, ignored))) + priors.ARBITRARY
    for rule, records in inspection.audited:
        text = rule.describe(records)
        named = _columns(table, rule)
        chances = 1 - rule.exception_rate(records)
        for row in np.flatnonzero(rule.violations(records)).tolist():
            found = by_row[row]
            columns = [column for column in named if (row, column) not in cleared]
            weights = {c: found[c].probability for c in columns if c in found}
            if not (weights := weights or {c: float(odds[row, c]) for c in columns}):
                continue
            column = max(weights, key=weights.__getitem__)
            finding = found.setdefault(column, Finding(row, column))
            share = weights[column] / sum(weights.values())
            finding.probability = max(finding.probability, float(chances[row]) * share)
            finding.rules.append(text)
            finding.violated = text
            proposal = finding.proposal
            cause = f"breaks {text}"
            if not (proposal.exact or (proposal.cause == cause and proposal.value is not None)):
                reason = partial(_reason, table, text, named, row)
                others = (*named, *proposal.others)
                finding.proposal = replace(proposal, cause=cause, reason=reason, others=others)
    return [finding for found in by_row.values() for finding in found.values()]


def withdraw_suggestions(
    findings: Sequence[Finding], audit: "Audit", table: CellTable
) -> list[Finding]:
    """Take away each suggestion with which its row would break a condition, and return those findings."""
    withdrawn = []
    conditions = [rule for rule in audit.constraints if not rule.spans_rows]
    for column in {each for rule in conditions for each in _columns(table, rule)}:
        own = [f for f in findings if f.column == column and f.proposal.value is not None]
        if not own:
            continue
        name = table.names[column]
        rows = table.table.take([each.row for each in own])
        values = [each.proposal.value for each in own]
        cells = table.with_values(rows, values, list(range(len(own))), column)
        broken = np.zeros(len(own), bool)
        for rule, records in audit.records(cells):
            if name in rule.fields and not rule.spans_rows:
                broken |= rule.violations(records)
        for finding in (own[i] for i in np.flatnonzero(broken)):
            finding.proposal = replace(finding.proposal, value=None, exact=False)
            withdrawn.append(finding)
    return withdrawn
