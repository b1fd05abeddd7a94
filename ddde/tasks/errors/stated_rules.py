"""The last word on a check's findings: every row that breaks a stated rule is listed, and no suggestion breaks one."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa

from ddde import priors
from ddde.constraints.rules.audit import Audit
from ddde.constraints.rules.rule import Condition, Determines, Rule
from ddde.io.tables import Chunk
from ddde.schema import formatting
from ddde.tasks.errors.finding import Finding, Proposal
from ddde.tasks.errors.inspection import Inspection
from ddde.tasks.errors.messages import rows_have

CERTAIN = priors.MOST / (1 + priors.MOST)
# A blank is doubted as much as this many rows would, which is much beside a lone row with a value.
LONE_DOUBT = 0.3


class RuleEnforcement:
    """Applies an audit to the findings of one inspection, whose table must have all the rules' columns.

    Args:
        cleared: The cells that a reviewer has marked right. The blame passes to the rule's other cells.
    """

    def __init__(
        self,
        audit: Audit,
        inspection: Inspection,
        findings: Sequence[Finding],
        cleared: Collection[tuple[int, int]],
    ) -> None:
        self.audit = audit
        self.cleared = cleared
        self.table = inspection.table
        ignored = len(self.table.columns) - len(inspection.first_odds.T)
        self.odds = np.pad(inspection.first_odds, ((0, 0), (0, ignored)))
        self.operands = audit.operands(Chunk(self.table.table, np.arange(len(self.table))))
        self.by_row: dict[int, dict[int, Finding]] = defaultdict(dict)
        for finding in findings:
            self.by_row[finding.row][finding.column] = finding

    def _columns(self, rule: Rule) -> list[int]:
        return [self.table.names.index(self.audit.names[name]) for name in rule.columns]

    def _reason(self, rule: Rule, row: int) -> str:
        cells = (
            f"{self.table.names[column]} is {self.table.quoted(row, column)}"
            for column in self._columns(rule)
        )
        return f"it breaks the stated rule that {rule.text}; here {', and '.join(cells)}"

    def _blame(self, rule: Rule, row: int) -> None:
        """The rule's likeliest suspect takes the blame. Without one, its cells share it by their odds."""
        others = tuple(self._columns(rule))
        if not (columns := [column for column in others if (row, column) not in self.cleared]):
            return
        found = self.by_row[row]
        suspects = [found[column] for column in columns if column in found]
        if suspects:
            finding = max(suspects, key=lambda each: each.probability)
            share = finding.probability / sum(each.probability for each in suspects)
        else:
            odds = self.odds[row, columns] + priors.ARBITRARY
            finding = found[columns[odds.argmax()]] = Finding(row, columns[odds.argmax()])
            share = float(odds.max() / odds.sum())
        finding.probability = max(finding.probability, CERTAIN * share)
        finding.rules.append(rule.text)
        finding.violated = rule.text
        if not finding.proposal.exact:
            finding.proposal = replace(
                finding.proposal,
                cause=f"breaks {rule.text}",
                reason=partial(self._reason, rule, row),
                others=(*others, *finding.proposal.others),
            )

    def _outvoted(self, rule: Determines, row: int, source: int, support: int) -> str:
        column, key = self._columns(rule)
        table = self.table
        which = f" with {table.names[key]} {table.quoted(row, key)}"
        return (
            f"{rows_have(support, which=which)} {table.names[column]} {table.quoted(source, column)}; "
            f"this one has {table.quoted(row, column)}"
        )

    def _follow_the_consensus(self, rule: Determines) -> None:
        """Propose each key's leading value for the rows that have another, or none."""
        column, key = self._columns(rule)
        right, source, leading, support, outvoted = rule.consensus(rule.evidence(self.operands))
        is_dropped = self.operands[rule.columns[0]].missing & (source >= 0)
        chances = np.where(is_dropped, support / (support + LONE_DOUBT), 1 - right) * CERTAIN
        # A value that leads under another key may be the right one, beside a wrong key.
        identity = self.operands[rule.columns[0]].identity
        is_stray = ~np.isin(identity, identity[source[source >= 0]])
        for row in np.flatnonzero(outvoted | is_dropped).tolist():
            found = self.by_row[row]
            rival = found.get(key)
            if rival and rival.probability > chances[row] and not rival.rules:
                if outvoted[row]:
                    self._blame(rule, row)
                continue
            finding = found.setdefault(column, Finding(row, column))
            finding.probability = max(finding.probability, float(chances[row]))
            finding.rules += [rule.text] * bool(outvoted[row])
            finding.rival = None
            if rival and rival.rules and column in rival.others:
                # Each determines the other, and only one of them is wrong.
                finding.rival, rival.rival = key, column
                finding.probability = rival.probability = finding.probability / 2
                rival.proposal.exact = False
            cause = f"{'breaks' if outvoted[row] else 'blank, though'} {rule.text}"
            if source[row] >= 0:
                value = self.table.value(int(source[row]), column)
                is_confirmed = finding.proposal.exact and finding.proposal.value == value
                finding.proposal = Proposal(
                    cause,
                    partial(self._outvoted, rule, row, int(source[row]), int(support[row])),
                    value,
                    float(leading[row]),
                    exact=bool(is_stray[row] or is_confirmed) and finding.rival is None,
                    others=(key,),
                )
            elif not finding.proposal.exact:
                finding.proposal = Proposal(cause, partial(self._reason, rule, row), others=(key,))

    def withdraw_breaking_suggestions(self, findings: list[Finding]) -> list[Finding]:
        """Take away each suggestion with which its row would break a condition, and return those findings."""
        withdrawn = {}
        conditions = [rule for rule in self.audit.rules if isinstance(rule, Condition)]
        for column in {each for rule in conditions for each in self._columns(rule)}:
            own = [f for f in findings if f.column == column and f.proposal.value is not None]
            if not own:
                continue
            rows = np.array([each.row for each in own])
            cells = self.table.table.take(rows)
            place = cells.column_names.index(self.table.names[column])
            new = self.table.as_cells([each.proposal.value for each in own], column)
            new = formatting.placed(new, np.arange(len(rows)), cells.column(place))
            cells = pa.table(
                [*cells.columns[:place], new, *cells.columns[place + 1 :]], cells.column_names
            )
            operands = self.audit.operands(Chunk(cells, rows))
            for rule in (rule for rule in conditions if column in self._columns(rule)):
                for i in np.flatnonzero(rule.evidence(operands)).tolist():
                    own[i].proposal = replace(own[i].proposal, value=None, exact=False)
                    withdrawn[own[i].row, column] = own[i]
        return [*withdrawn.values()]

    def _findings(self) -> Iterator[Finding]:
        return (finding for found in self.by_row.values() for finding in found.values())

    def findings(self) -> list[Finding]:
        self.withdraw_breaking_suggestions([*self._findings()])
        for rule in self.audit.rules:
            if isinstance(rule, Determines):
                self._follow_the_consensus(rule)
                continue
            for row in np.flatnonzero(rule.violations(rule.evidence(self.operands))).tolist():
                self._blame(rule, row)
        return [*self._findings()]
