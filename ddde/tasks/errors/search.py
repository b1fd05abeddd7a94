"""From an inspection to its findings. ``check`` and ``score`` both come here."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
from rapidfuzz.distance import Levenshtein
from scipy import special

from ddde import priors
from ddde.arrays import Array
from ddde.constraints.kinds.formula import Formula
from ddde.structure import neighbours
from ddde.tasks.errors import calibration
from ddde.tasks.errors.attribution import attribute
from ddde.tasks.errors.cell_table import CellTable
from ddde.tasks.errors.detector import Suspect, combined_odds
from ddde.tasks.errors.detectors import percent_sign, shifted_row, spill, unreadable
from ddde.tasks.errors.detectors.broken_pattern import BrokenPatternDetector
from ddde.tasks.errors.detectors.conditional import ConditionalDetector
from ddde.tasks.errors.detectors.constraint import ConstraintDetector
from ddde.tasks.errors.detectors.duplicate_row import DuplicateRowDetector
from ddde.tasks.errors.detectors.far_date import FarDateDetector
from ddde.tasks.errors.detectors.joint_density import JointDensityDetector
from ddde.tasks.errors.detectors.neighbours import NeighbourDetector
from ddde.tasks.errors.detectors.outvoted import OutvotedDetector
from ddde.tasks.errors.detectors.placeholder import PlaceholderDetector
from ddde.tasks.errors.detectors.stray_negative import StrayNegativeDetector
from ddde.tasks.errors.detectors.swap import SwapDetector
from ddde.tasks.errors.detectors.typo import CAUSE as TYPO
from ddde.tasks.errors.detectors.typo import TypoDetector
from ddde.tasks.errors.evidence import evidence_of
from ddde.tasks.errors.finding import Finding, Proposal
from ddde.tasks.errors.inspection import Inspection

DETECTORS = (
    BrokenPatternDetector,
    ConditionalDetector,
    ConstraintDetector,
    DuplicateRowDetector,
    FarDateDetector,
    JointDensityDetector,
    NeighbourDetector,
    OutvotedDetector,
    PlaceholderDetector,
    StrayNegativeDetector,
    SwapDetector,
    TypoDetector,
)

# The least probability that is listed, and the least that is followed up before calibration.
LISTED = 0.05
PURSUED = 0.1
ROUNDS = 5
# A suggestion is confirmed only if it has this probability already.
PLAUSIBLE = 0.3
# A detector that saw nothing wrong with a cell may still know its value.
LEAST_WEIGHT = 0.15


def mask_malformed(table: CellTable, row_wise: bool = False) -> list[Suspect]:
    """Find the cells that their form gives away, and mask them. Where two errors explain one, the wider wins."""
    by_other_rows = [] if row_wise else [percent_sign.find, shifted_row.find, spill.find]
    found = [suspect for find in (*by_other_rows, unreadable.find) for suspect in find(table)]
    kept = []
    for suspect in sorted(found, key=lambda each: (-len(each.covers), -each.proposal.probability)):
        if not table.masked[suspect.row, suspect.column]:
            kept.append(suspect)
            for column in (suspect.column, *suspect.covers):
                table.mask(suspect.row, column)
    return kept


def _finding(suspect: Suspect) -> Finding:
    return Finding(
        suspect.row, suspect.column, suspect.odds / (1 + suspect.odds), proposal=suspect.proposal
    )


def _replaced(findings: list[Finding], suspect: Suspect) -> list[Finding]:
    """Put a conclusive suspect in place of those of a row's findings that it explains."""
    new = _finding(suspect)
    own = (each for each in findings if new.column in (each.column, *each.others))
    new.violated = next((each.violated for each in own if each.violated), None)
    return [*(f for f in findings if f.column not in (new.column, *suspect.covers)), new]


class Search:
    """The detectors of one inspection.

    Attributes:
        evidence: What the probabilities were fitted from, by row and column.
    """

    def __init__(self, inspection: Inspection) -> None:
        self.inspection = inspection
        kinds = [kind for kind in DETECTORS if not (inspection.row_wise and kind.uses_other_rows)]
        every = [kind(inspection) for kind in kinds]
        self.conclusive = [each for each in every if each.conclusive]
        self.detectors = [each for each in every if not each.conclusive]
        self.constraints = next(each for each in every if isinstance(each, ConstraintDetector))
        self.evidence = pd.DataFrame()
        self.odds = partial(combined_odds, self.detectors)

    def _confirm(
        self, finding: Finding, proposal: Proposal, others: Sequence[Proposal] = ()
    ) -> None:
        """Make a likely value exact if a second witness gives it too, or if it keeps the row's arithmetic."""
        if proposal.exact or proposal.value is None or proposal.probability < PLAUSIBLE:
            return
        if proposal.corroborates:
            witnesses = [
                each for each in others if each.corroborates and each.value == proposal.value
            ]
            proposal.exact = bool(witnesses)
            proposal.probability = max(each.probability for each in (proposal, *witnesses))
        elif (
            kept := self.inspection.keeps_formulas(finding.row, finding.column, proposal.value)
        ) is not None:
            proposal.exact = kept
            proposal.probability = 0.99 if kept else proposal.probability / 10

    def _weigh(self, findings: Sequence[Finding], hidden: Array) -> None:
        """Give each finding every detector's log-odds, with those of an arbitrary error as their floor."""
        rows = np.array([each.row for each in findings])
        cells = np.arange(len(rows)), [each.column for each in findings]
        for detector in self.detectors if findings else ():
            log_odds = np.logaddexp(detector.log_odds(rows, hidden), np.log(priors.ARBITRARY))
            log_odds = log_odds + detector.log_bayes_factor(rows, hidden)
            at_cells = np.broadcast_to(log_odds, hidden.shape)[cells]
            for finding, own in zip(findings, at_cells.tolist(), strict=True):
                finding.evidence[detector.name] = own

    def _explain(self, findings: Sequence[Finding], hidden: Array) -> None:
        """Give each finding the proposal with the best mix of evidence for its cause and for its value."""
        if not findings:
            return
        rows = np.array([each.row for each in findings])
        columns = np.array([each.column for each in findings])
        hidden[np.arange(len(rows)), columns] = False
        self._weigh(findings, hidden)
        candidates: list[list[tuple[float, Proposal]]] = [[] for _ in findings]
        for detector in self.detectors:
            weights = LEAST_WEIGHT + special.expit(
                [each.evidence[detector.name] for each in findings]
            )
            for column in np.unique(columns):
                places = np.flatnonzero(columns == column).tolist()
                proposals = detector.propose([findings[i] for i in places], hidden[places])
                for i, proposal in zip(places, proposals, strict=True):
                    if proposal:
                        candidates[i].append((weights[i], proposal))
        spared = {
            column: np.any([each.spared(column) for each in self.detectors], 0)
            for column in np.unique(columns).tolist()
        }
        for finding, own in zip(findings, candidates, strict=True):
            for _, proposal in own:
                others = [other for _, other in own if other is not proposal]
                self._confirm(finding, proposal, others)
            if own:
                finding.proposal = max(own, key=lambda each: each[0] * each[1].merit)[1]
            if finding.proposal.exact:
                is_spared = spared[finding.column][finding.row]
                finding.proposal.exact = not is_spared and self._may_be_repaired(finding)

    def _may_be_repaired(self, finding: Finding) -> bool:
        """A word such as #N/A among numbers says that the value is unknown, so only a formula can give it."""
        table = self.inspection.table
        cell = finding.row, finding.column
        if not (table.is_measured(finding.column) and unreadable.is_word(table.raw(*cell))):
            return True
        name = table.columns[finding.column].name
        formulas = (each for each in self.inspection.constraints if isinstance(each, Formula))
        is_computed = finding.proposal.exact and any(name in each.fields for each in formulas)
        return is_computed and bool(self.inspection.keeps_formulas(*cell, finding.proposal.value))

    def _is_as_near(self, finding: Finding, other: Proposal) -> bool:
        """Say whether another value is exact, or needs no more edits of the cell than the finding's own."""
        table = self.inspection.table
        cell = str(table.raw(finding.row, finding.column))
        own, new = (
            Levenshtein.distance(cell, table.written(each.value, finding.column))
            for each in (finding.proposal, other)
        )
        return other.exact or new <= own

    def _complete(self, suspects: Sequence[Suspect]) -> list[Finding]:
        """Where a cell's form gives it away but not its value, let the other detectors propose one."""
        findings = [_finding(each) for each in suspects if not each.covers]
        lacking = [Finding(f.row, f.column) for f in findings]
        self._explain(lacking, self.inspection.table.masked[[f.row for f in lacking]])
        for finding, other in zip(findings, lacking, strict=True):
            own = finding.proposal
            new = other.proposal
            self._confirm(finding, own)
            if own.value is None or (new.merit > own.merit and self._is_as_near(finding, new)):
                new.cause, new.reason = own.cause, own.reason
                finding.proposal = new
        return [*findings, *(_finding(each) for each in suspects if each.covers)]

    def _contested(self, rows: Array, every_row: bool) -> list[Finding]:
        """Return the rows' cells that win a contest, and their rivals."""
        least, rounds = (0.0, 1) if every_row else (PURSUED, ROUNDS)
        hidden = self.inspection.table.masked[rows]
        found = []
        winners = []
        odds = self.inspection.first_odds[rows] = self.odds(rows, hidden)
        floor = self.constraints.least_odds
        for winner, rivals in attribute(self.odds, floor, rows, hidden, odds, PURSUED, rounds):
            listed = [each for each in (winner, *rivals) if each.probability >= least]
            found += listed
            winners += [winner.column] * len(listed)
        # A cell that lost one contest may win the next, and is listed once.
        by_probability = sorted(range(len(found)), key=lambda i: found[i].probability)
        kept = sorted({(found[i].row, found[i].column): i for i in by_probability}.values())
        found = [found[i] for i in kept]
        winners = [winners[i] for i in kept]
        if every_row:
            for i in np.flatnonzero(~hidden.any(1)).tolist():
                most = float(odds[i].max())
                found.append(Finding(int(rows[i]), int(odds[i].argmax()), most / (1 + most)))
                winners.append(found[-1].column)
        # Each is explained as if it were the wrong one of its contest, and its rival were right.
        others = hidden[np.searchsorted(rows, [each.row for each in found])]
        opposed = [each.column if each.rival is None else each.rival for each in found]
        others[np.arange(len(found)), np.array([winners, opposed], int)] = False
        self._explain(found, others)
        return found

    def _overruled(self, rows: Array, contested: Sequence[Finding]) -> list[Finding]:
        """Return the rows' listed suspects that other evidence kept out of the contests.

        Sources that copy an error vouch for each other as neighbours, and so does a mistyped code's order.
        """
        masked = self.inspection.table.masked
        taken = {(each.row, each.column) for each in contested}
        suspects = (suspect for each in self.detectors for suspect in each.suspects.values())
        found = {}
        for suspect in sorted(suspects, key=lambda each: each.odds):
            cell = suspect.row, suspect.column
            is_open = rows[0] <= suspect.row <= rows[-1] and not (cell in taken or masked[cell])
            if is_open and suspect.odds >= PURSUED:
                # The evidence is divided, so it is listed at most, and never repaired.
                proposal = replace(suspect.proposal, exact=False)
                found[cell] = _finding(suspect._replace(proposal=proposal))
        findings = list(found.values())
        self._weigh(findings, masked[[each.row for each in findings]])
        return findings

    def _calibrate(self, findings: list[Finding]) -> None:
        """Replace the probabilities that the priors give by those of the fitted model.

        A cell gets no more than its share of the blame, and no less than a violated constraint gives it. A
        typo's odds are never raised, since the model cannot tell a planted one from a real word.
        """
        evidence = evidence_of(findings, self.inspection.table)
        fitted = calibration.probabilities(evidence, calibration.shipped())
        for finding, probability in zip(findings, fitted.tolist(), strict=True):
            by_constraint = finding.share * special.expit(finding.evidence["constraint"])
            least = min(by_constraint, finding.probability) if finding.violated else 0.0
            most = finding.probability if finding.proposal.cause == TYPO else finding.share
            finding.probability = max(min(probability, most), float(least))
        self.evidence = evidence.set_axis([(each.row, each.column) for each in findings])

    def findings(self, malformed: Sequence[Suspect], every_row: bool = False) -> list[Finding]:
        """List the suspect cells, the likeliest first.

        Args:
            every_row: Whether a row without any still gets its most suspect cell, and no second error is sought.
        """
        table = self.inspection.table
        found = defaultdict(list)
        findings = self._complete(malformed)
        contested = []
        is_cross_fitted = self.inspection.fold is not None
        for rows in neighbours.blocks(len(table), len(table.columns)):
            own = self._contested(rows, every_row)
            contested += [*own, *self._overruled(rows, own)] if is_cross_fitted else own
        if is_cross_fitted and contested:
            self._calibrate(contested)
        for finding in (*findings, *contested):
            found[finding.row].append(finding)
        self.inspection.findings = found
        for detector in self.conclusive:
            for suspect in detector.suspects.values():
                found[suspect.row] = _replaced(found[suspect.row], suspect)
        every = (finding for own in found.values() for finding in own)
        listed = (each for each in every if every_row or each.probability >= LISTED)
        return sorted(listed, key=lambda each: each.rank)
