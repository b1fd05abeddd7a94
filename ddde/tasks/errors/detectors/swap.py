"""Two neighbouring cells that would both fit if they changed places."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ddde.arrays import Array
from ddde.tasks.errors.cell_table import CellTable
from ddde.tasks.errors.detector import ErrorDetector, Suspect, combined_odds
from ddde.tasks.errors.detectors.conditional import ConditionalDetector
from ddde.tasks.errors.detectors.constraint import ConstraintDetector
from ddde.tasks.errors.finding import Proposal
from ddde.tasks.errors.inspection import Inspection

# The odds below which a cell fits, and above which it is suspect.
FITS = 0.1
SUSPECT = 0.5
# The most odds of an exchange, without and with evidence for those very values.
MOST_ODDS = {False: 4.0, True: 99.0}


class SwapDetector(ErrorDetector):
    uses_other_rows = False
    conclusive = True

    def _swapped(self, rows: Array, pair: tuple[int, int]) -> Inspection:
        """Return these rows with two cells exchanged, each to be judged alone."""
        inspection = self.inspection
        table = self.table
        cells = {name: own.iloc[rows] for name, own in table.cells.items()}
        parsed = {name: own.at(rows) for name, own in table.parsed.items()}
        columns = [table.columns[index] for index in pair]
        for column, new in zip(columns, [cells[each.name] for each in columns[::-1]], strict=True):
            cells[column.name] = new.astype("str")
            parsed[column.name] = column.parse(cells[column.name])
        swapped = CellTable(table.table.take(rows), table.columns, cells, parsed)
        fold = None if inspection.fold is None else inspection.fold[rows]
        values = inspection.schema.values(parsed)
        return replace(inspection, table=swapped, values=values, fold=fold, row_wise=True)

    def find(self) -> Iterator[Suspect]:
        inspection = self.inspection
        table = self.table
        rows = np.array([row for row, own in inspection.findings.items() if own], int)
        if not len(rows) or not inspection.conditional_models:
            return
        rows.sort()
        odds = np.where(table.masked[rows], 1 / FITS, inspection.first_odds[rows])
        for left in range(len(table.columns) - 1):
            pair = left, left + 1
            places = np.flatnonzero((odds[:, pair] > SUSPECT).all(1))
            places = places[[self._needs_both(row, pair) for row in rows[places].tolist()]]
            if len(places) and all(table.columns[index].name in table.parsed for index in pair):
                yield from self._fitting(rows[places], pair, odds[places][:, pair].max(1))

    def _needs_both(self, row: int, pair: tuple[int, int]) -> bool:
        """Where one wrong cell explains the row, an exchange often fits by chance, unless a constraint says so."""
        own = [each for each in self.inspection.findings[row] if each.column in pair]
        both_won = len(own) == 2 and not any(each.rival in pair for each in own)
        return both_won or any(
            each.violated and set(pair) <= {each.column, *each.others} for each in own
        )

    def _fitting(self, rows: Array, pair: tuple[int, int], before: Array) -> Iterator[Suspect]:
        swapped = self._swapped(rows, pair)
        names = [self.table.columns[index].name for index in pair]
        values = np.array([swapped.table.parsed[name].values for name in names])
        readable = ~np.isinf(values).any(0) & ~np.isnan(values).all(0)
        if not self.inspection.model:
            for column, name in zip(pair, names, strict=True):
                readable &= self.table.belong(column, swapped.table.cells[name])
        if not readable.any():
            return
        constraints = ConstraintDetector(swapped)
        detectors = [ConditionalDetector(swapped), constraints]
        every = np.arange(len(rows)), swapped.table.masked
        odds = combined_odds(detectors, *every)
        odds[:, pair] *= ~np.isnan(values).T / FITS
        confirmed = np.broadcast_to(constraints.most_odds(*every), odds.shape)[:, pair].min(1) < 1
        reason = f"{names[0]} and {names[1]} would fit if they changed places"
        for i in np.flatnonzero(readable & (odds.max(1) < 1)).tolist():
            # Text among numbers says whose it is, and a constraint can confirm a number.
            exact = bool(confirmed[i] or self.table.masked[rows[i], pair].any())
            for own, other in (pair, pair[::-1]):
                value = swapped.table.value(i, own)
                proposal = Proposal(
                    "in the neighbouring column", reason, value, 0.95, exact, (other,)
                )
                yield Suspect(
                    int(rows[i]), own, min(float(before[i]) / FITS, MOST_ODDS[exact]), proposal
                )
