"""A row whose cells have all moved one column along, after a lost or a surplus separator."""

from collections.abc import Iterator

import numpy as np

from ddde import priors
from ddde.tasks.errors.cell_table import CellTable
from ddde.tasks.errors.detector import Suspect
from ddde.tasks.errors.finding import Proposal

MIN_ROWS = 30
# Two such cells may have changed places.
LEAST_MISFITS = 3


def find(table: CellTable) -> Iterator[Suspect]:
    width = len(table.columns)
    if len(table) < MIN_ROWS or width < LEAST_MISFITS:
        return
    misfits = ~np.column_stack([table.belong(column) for column in range(width)])
    rows = np.flatnonzero(misfits.sum(1) >= LEAST_MISFITS)
    for step, side in ((1, "right"), (-1, "left")) if len(rows) else ():
        # Whether each cell would suit the column that it would have come from.
        suits = np.ones((len(rows), width), bool)
        for column in range(max(step, 0), width + min(step, 0)):
            cells = table.cells[table.columns[column].name].iloc[rows]
            suits[:, column] = table.belong(column - step, cells)
        for row, fits in zip(rows.tolist(), suits, strict=True):
            first, *_, last = np.flatnonzero(misfits[row]).tolist()
            # The cell at each end of the shift is the surplus or the lost one.
            moved = slice(first + 1, last + 1) if step > 0 else slice(first, last)
            if fits[moved].all() and fits[moved][-1 if step > 0 else 0]:
                name = table.columns[first].name
                reason = f"from {name} on, the cells stand one column too far {side}"
                covers = tuple(range(first + 1, width))
                yield Suspect(row, first, priors.MALFORMED, Proposal("shifted row", reason), covers)
