"""A value that has spilled into the neighbouring cell, as in "Madison WI" beside an empty state."""

import re
from collections.abc import Iterator

import numpy as np
import pandas as pd

from ddde import priors
from ddde.schema import cells
from ddde.tasks.errors.cell_table import CellTable, plain_values
from ddde.tasks.errors.detector import Suspect
from ddde.tasks.errors.finding import Proposal
from ddde.tasks.errors.messages import shown

SEPARATOR = r"[\s,;/|]+"
MOST_WORDS = 3


def find(table: CellTable) -> Iterator[Suspect]:
    for left in range(len(table.columns) - 1):
        yield from _spills(table, left, left + 1)
        yield from _spills(table, left + 1, left)


def _spills(table: CellTable, index: int, beside: int) -> Iterator[Suspect]:
    """Find cells that end, or start, with a value of the column ``beside``, which their row lacks."""
    column = table.columns[index]
    lacking = table.is_missing(beside)
    if not (lacking.any() and cells.is_text(table.cells[column.name])):
        return
    if table.is_measured(index) and not np.isinf(table.parsed[column.name].values[lacking]).any():
        return
    own = table.vocabulary(index)
    other = table.vocabulary(beside)
    # Two values of the column's own are a list.
    known = other.keys[1:][other.counts[1:] >= 2].difference(own.keys[own.counts >= 2])
    text = table.cells[column.name].iloc[own.rows].fillna("").str.strip().reset_index(drop=True)
    after = beside > index
    rest = pd.Series("", text.index)
    moved = np.full(len(text), -1)
    for words in range(MOST_WORDS if text.str.contains(SEPARATOR).any() else 0):
        piece = rf"((?:[^\s,;/|]+ ){{{words}}}[^\s,;/|]+)"
        pattern = f"^(.+?){SEPARATOR}{piece}$" if after else f"^{piece}{SEPARATOR}(.+)$"
        parts = text.str.extract(pattern, re.DOTALL)
        keys = cells.keys(parts[int(after)], ())
        moved = np.where(keys.isin(known), other.keys.get_indexer(keys), moved)
        rest = rest.mask(keys.isin(known), parts[int(not after)])
    holds = moved[own.codes] > 0
    # It is no error if cells are written so just as often beside a filled neighbour.
    if not holds.any() or holds[~lacking].mean() > 0.1 * holds[lacking].mean():
        return
    # Nor is it one in a number that parses, or in a value that other rows have beside a filled one.
    holds &= lacking & ~np.isin(own.codes, own.codes[~lacking])
    if table.is_measured(index):
        holds &= np.isinf(table.parsed[column.name].values)
    confirmed = cells.keys(rest, ()).isin(own.keys[1:]).to_numpy() | (
        len(set(own.codes[holds])) >= 3
    )
    left = (
        plain_values(column, column.parse(rest.astype("str"))) if table.is_measured(index) else rest
    )
    for row in np.flatnonzero(holds).tolist():
        code = own.codes[row]
        value = table.value(other.rows[moved[code]], beside)
        source = table.columns[beside].name
        reason = f"{shown(value)} seems to have slipped from {source} into {column.name}"
        for place, new, partner in ((index, left[code], beside), (beside, value, index)):
            proposal = Proposal("in the neighbouring column", reason, new, 0.95, True, (partner,))
            yield Suspect(row, place, priors.MALFORMED if confirmed[code] else 1.0, proposal)
