"""A stray or a missing % sign, which makes a number a hundredfold off."""

from collections.abc import Iterator

import numpy as np

from ddde import priors
from ddde.schema import cells
from ddde.schema.columns import NumericColumn
from ddde.tasks.errors.cell_table import CellTable
from ddde.tasks.errors.detector import Suspect
from ddde.tasks.errors.finding import Proposal


def find(table: CellTable) -> Iterator[Suspect]:
    """Where some numbers have the sign and some do not, those of the fewer kind are suspect."""
    for index, column in enumerate(table.columns):
        is_number = isinstance(column, NumericColumn) and table.is_measured(index)
        if is_number and cells.is_text(table.cells[column.name]):
            yield from _in_column(table, index)


def _in_column(table: CellTable, index: int) -> Iterator[Suspect]:
    name = table.columns[index].name
    values = table.parsed[name].values
    signed = table.cells[name].str.contains("%").to_numpy(bool)
    usable = np.isfinite(values) & (values != 0)
    is_stray = 2 * (signed & usable).sum() < usable.sum()
    odd = usable & (signed == is_stray)
    if not odd.any():
        return
    factor = 100 if is_stray else 0.01
    low, high = np.quantile(np.log(np.abs(values[usable & ~odd])), [0.02, 0.98])
    sizes = np.log(np.abs(values[odd] * np.array([[1], [factor]])))
    as_read, mended = np.abs(sizes - sizes.clip(low, high))
    cause = "stray % sign" if is_stray else "missing % sign"
    reason = (
        f"the column's other numbers are this size {'without' if is_stray else 'with'} a % sign"
    )
    for row in np.flatnonzero(odd)[mended + 1 < as_read].tolist():
        value = float(f"{values[row] * factor:.12g}")
        proposal = Proposal(cause, reason, value, 0.95, exact=True)
        yield Suspect(row, index, priors.MALFORMED, proposal)
