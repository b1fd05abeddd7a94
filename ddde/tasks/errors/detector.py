"""The interface of an error detector, and the one rule by which their evidence is combined."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np

from ddde import priors
from ddde.arrays import Array
from ddde.tasks.errors.cell_table import CellTable
from ddde.tasks.errors.finding import Finding, Proposal
from ddde.tasks.errors.inspection import Inspection

DETECTORS: list[type["ErrorDetector"]] = []
FORM_DETECTORS: list[type["FormDetector"]] = []


class ErrorDetector:
    """The evidence for one kind of error. A subclass in :mod:`ddde.tasks.errors.detectors` is used by itself.

    ``rows`` are positions in the table, (n,). ``hidden`` marks the cells of those rows that must be
    treated as unknown, (n, columns). The first three methods return (n, columns), or a scalar.

    Attributes:
        uses_other_rows: Whether it needs the rest of the file. ``score`` leaves such detectors out.
    """

    uses_other_rows: ClassVar[bool] = True

    def __init_subclass__(cls, abstract: bool = False) -> None:
        if not abstract:
            DETECTORS.append(cls)

    def __init__(self, inspection: Inspection) -> None:
        self.inspection = inspection
        self.table = inspection.table

    @property
    def name(self) -> str:
        """The name of its module, under which its evidence is kept."""
        return type(self).__module__.rpartition(".")[2]

    def log_odds(self, rows: Array, hidden: Array) -> Array | float:
        """Return the log-odds that each cell is wrong in this way."""
        return -np.inf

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
        raise NotImplementedError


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


class ListingDetector(ErrorDetector, abstract=True):
    """A detector that only has to list its suspects, in :meth:`find`.

    Attributes:
        conclusive: Whether they are reported as they are, without a contest with the row's other cells.
    """

    conclusive: ClassVar[bool] = False

    def find(self) -> Iterator[Suspect]:
        raise NotImplementedError

    @cached_property
    def suspects(self) -> dict[tuple[int, int], Suspect]:
        return {(each.row, each.column): each for each in self.find()}

    @cached_property
    def _log_odds(self) -> Array:
        found = np.full(self.table.masked.shape, -np.inf, np.float32)
        for place, suspect in self.suspects.items():
            found[place] = np.log(suspect.odds)
        return found

    def log_odds(self, rows: Array, hidden: Array) -> Array | float:
        return self._log_odds[rows] if self.suspects else -np.inf

    def propose(self, findings: Sequence[Finding], hidden: Array) -> Sequence[Proposal | None]:
        found = (self.suspects.get((each.row, each.column)) for each in findings)
        return [suspect and suspect.proposal for suspect in found]


class FormDetector:
    """Finds cells that their form alone gives away, before anything is fitted. They are then masked.

    Attributes:
        uses_other_rows: As for :class:`ErrorDetector`.
    """

    uses_other_rows: ClassVar[bool] = True

    def __init_subclass__(cls, **options: Any) -> None:
        FORM_DETECTORS.append(cls)

    def find(self, table: CellTable) -> Iterator[Suspect]:
        raise NotImplementedError
