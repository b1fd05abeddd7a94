"""The interface of an error detector, and the one rule by which their evidence is combined."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import ClassVar, NamedTuple

import numpy as np

from ddde import priors
from ddde.arrays import Array
from ddde.tasks.errors.finding import Finding, Proposal
from ddde.tasks.errors.inspection import Inspection


class Suspect(NamedTuple):
    """A cell with its odds of being wrong.

    Attributes:
        covers: Other cells of its row that the same error explains, and that are not listed.
    """

    row: int
    column: int
    odds: float
    proposal: Proposal
    covers: tuple[int, ...] = ()


class ErrorDetector:
    """The evidence for one kind of error.

    A subclass either lists its suspects, in :meth:`find`, or overrides :meth:`log_odds` and
    :meth:`propose`, if its evidence rests on other cells of the row. ``rows`` are positions in the table,
    (n,), and ``hidden`` marks the cells of those rows that must be treated as unknown, (n, columns).
    Odds are (n, columns), or a scalar.

    Attributes:
        uses_other_rows: Whether it needs the rest of the file. ``score`` leaves such detectors out.
        conclusive: Whether its suspects are reported as they are, without a contest with other cells.
    """

    uses_other_rows: ClassVar[bool] = True
    conclusive: ClassVar[bool] = False

    def __init__(self, inspection: Inspection) -> None:
        self.inspection = inspection
        self.table = inspection.table

    @property
    def name(self) -> str:
        """The name of its module, under which its evidence is kept."""
        return type(self).__module__.rpartition(".")[2]

    def find(self) -> Iterator[Suspect]:
        return iter(())

    @cached_property
    def suspects(self) -> dict[tuple[int, int], Suspect]:
        return {(each.row, each.column): each for each in self.find()}

    @cached_property
    def _listed_log_odds(self) -> Array:
        found = np.full(self.table.masked.shape, -np.inf, np.float32)
        for place, suspect in self.suspects.items():
            found[place] = np.log(suspect.odds)
        return found

    def log_odds(self, rows: Array, hidden: Array) -> Array | float:
        """Return the log-odds that each cell is wrong in this way."""
        return self._listed_log_odds[rows] if self.suspects else -np.inf

    def log_bayes_factor(self, rows: Array, hidden: Array) -> Array | float:
        """Return the weight of any evidence that bears on every kind of error alike."""
        return 0.0

    def most_odds(self, rows: Array, hidden: Array) -> Array | float:
        """Return a limit on the odds of the cells that it can confirm."""
        return priors.MOST

    def spared(self, column: int) -> Array:
        """Say which of a column's cells may be listed, but never repaired, (n,)."""
        return np.zeros(len(self.table), bool)

    def propose(self, findings: Sequence[Finding], hidden: Array) -> Sequence[Proposal | None]:
        """Explain suspect cells of one column, as far as this kind of error can."""
        found = (self.suspects.get((each.row, each.column)) for each in findings)
        return [suspect and suspect.proposal for suspect in found]


def combined_odds(detectors: Sequence[ErrorDetector], rows: Array, hidden: Array) -> Array:
    """Return the odds that each cell is wrong, (n, columns).

    The kinds of error are alternatives, so their odds add up. The sum is multiplied by each Bayes
    factor, and cut to the limit of any detector that confirms the cell.
    """
    log_odds = np.full(hidden.shape, -np.inf)
    most = np.full(hidden.shape, np.inf)
    for detector in detectors:
        log_odds = np.logaddexp(log_odds, detector.log_odds(rows, hidden))
        most = np.minimum(most, detector.most_odds(rows, hidden))
    log_odds += sum(detector.log_bayes_factor(rows, hidden) for detector in detectors)
    return np.where(hidden, 0.0, np.minimum(np.exp(log_odds.clip(max=30)), most))
