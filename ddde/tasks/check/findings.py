"""From a sheet and its conditionals to worded findings, the likeliest first."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ddde.arrays import Array
from ddde.model.asking import Asking
from ddde.tasks.check import blame, wording
from ddde.tasks.check.arithmetic import Arithmetic
from ddde.tasks.check.modelled import ModelJudge
from ddde.tasks.check.sheet import Finding, Sheet
from ddde.tasks.check.swaps import swaps
from ddde.tasks.check.textual import TextJudge

# The least probability that is listed, and the most that any evidence earns.
LISTED, CERTAIN = 0.2, 0.999


class Checker:
    """``askings[fold[row]]`` judges a row; there are none if nothing can be modelled."""

    def __init__(self, sheet: Sheet, askings: Sequence[Asking], fold: Array) -> None:
        self.sheet, self.text, self.rules = sheet, TextJudge(sheet), Arithmetic(sheet)
        self.model = ModelJudge(sheet, askings, fold) if askings else None

    def odds(self, rows: Array, hidden: Array) -> Array:
        modelled = self.model.odds(rows, hidden) if self.model else np.zeros(hidden.shape)
        return self.rules.odds(rows, hidden, self.text.odds(rows, hidden, modelled))

    def _worded(self, findings: list[Finding], hidden: Array) -> list[Finding]:
        """Votes and spelling name an exact value, so they speak before the conditionals."""
        described = (
            wording.described(self.model, findings, hidden) if self.model and findings else findings
        )
        result = []
        for bare, modelled, unknown in zip(findings, described, hidden, strict=True):
            found = self.text.voted(bare, unknown)
            modelled = self.rules.solved(self.text.customs.breached(modelled), unknown)
            if bare.cause:
                own = found or modelled
                found = replace(own, cause=bare.cause, reason=bare.reason)
            elif (typo := self.text.misspelt(bare)) and (
                not found or found.suggestion == typo.suggestion
            ):
                found = replace(typo, sure=max(typo.sure, found.sure if found else 0))
            result.append(found or modelled)
        return result

    def findings(self) -> list[Finding]:
        sheet, doubts = self.sheet, self.sheet.doubts()
        rows, blamed = np.arange(len(sheet)), doubts.copy()
        odds = np.where(doubts, 0, self.odds(rows, doubts))
        # Each suspect, with the column that was blamed in its contest.
        suspects = [(f, f.column) for f in sheet.doubted.values() if not f.sure]
        for finding, _ in suspects:
            odds[finding.row, finding.column] = 1 / (1 - finding.probability)
        rivalry: dict[tuple[int, int], int] = {}
        for winner, rivals in blame.contests(
            self.odds, rows, blamed, odds, LISTED, self.text.chief_source
        ):
            suspects += [(f, winner.column) for f in (winner, *rivals) if f.probability >= LISTED]
            for rival in rivals:
                rivalry |= {
                    (rival.row, rival.column): winner.column,
                    (rival.row, winner.column): rival.column,
                }
        # Each is described as if it were the wrong one of its contest.
        hidden = blamed[[finding.row for finding, _ in suspects]]
        hidden[np.arange(len(suspects)), [winner for _, winner in suspects]] = False
        worded = self._worded([finding for finding, _ in suspects], hidden)
        found = dict(sheet.doubted)
        for finding in sorted(worded, key=lambda f: f.probability):
            found[finding.row, finding.column] = self._contested(
                finding, rivalry.get((finding.row, finding.column))
            )
        found |= {(f.row, f.column): f for f in swaps(sheet, self.model, odds, blamed)}
        ranked = sorted(found.values(), key=lambda f: (-f.probability, f.row, f.column))
        return [replace(f, probability=min(f.probability, CERTAIN)) for f in ranked]

    def _contested(self, finding: Finding, rival: int | None) -> Finding:
        if not finding.reason:
            finding = replace(
                finding, cause="contradiction", reason="it contradicts the rest of its row"
            )
        if rival is None:
            return finding
        doubt = f"; it may be {self.sheet.columns[rival].name} that is wrong: nothing settles which"
        return replace(finding, reason=finding.reason + doubt, others=(rival, *finding.others))
