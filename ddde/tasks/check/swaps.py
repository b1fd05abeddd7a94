"""Two neighbouring cells that would both fit if they changed places."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from ddde.arrays import Array
from ddde.schema import cells
from ddde.schema.columns import Numbers, Timestamps
from ddde.tasks.check.modelled import ModelJudge
from ddde.tasks.check.sheet import Finding, Sheet, typed

# The odds below which a cell fits, and above which it is suspect.
FITS, SUSPECT = 0.1, 0.5


def _exchanged(
    sheet: Sheet, judge: ModelJudge | None, rows: Array, pair: tuple[int, int]
) -> tuple[Array, list[list[object]]]:
    """Whether both cells, and with them the row, would fit, and what each would then hold."""
    readings = {name: reading.at(rows) for name, reading in sheet.readings.items()}
    fits, blank, values = np.ones(len(rows), bool), [], []
    for own, other in (pair, pair[::-1]):
        column, words = sheet.columns[own], sheet.vocabularies[own]
        found = sheet.found[sheet.columns[other].name].iloc[rows].astype("str")
        blank.append(sheet.vocabularies[other].codes[rows] == 0)
        if column.name in readings:
            readings[column.name] = column.read(found)
            fits &= ~np.isinf(readings[column.name].values)
        if isinstance(column, Numbers | Timestamps) and column.name in readings:
            values.append(
                [typed(column, readings[column.name], place) for place in range(len(rows))]
            )
        else:
            code = words.keys.get_indexer(pd.Index(cells.keys(found, column.blanks)))
            fits &= (code == 0) | ((code > 0) & (words.counts[code] >= 2))
            values.append([sheet.value(words.rows[c], own) if c > 0 else None for c in code])
    if judge and fits.any():
        hidden = np.zeros((len(rows), len(sheet.columns)), bool)
        odds = judge.odds(rows, hidden, readings)
        odds[:, pair] *= ~np.transpose(blank) / FITS
        fits &= odds.max(1) < 1
    return fits & ~(blank[0] & blank[1]), values


def swaps(sheet: Sheet, judge: ModelJudge | None, odds: Array, blamed: Array) -> Iterator[Finding]:
    """``odds`` are of every cell, (rows, columns), before any is hidden. One of a pair must be ``blamed``."""
    for left in range(len(sheet.columns) - 1):
        pair = (left, left + 1)
        rows = np.flatnonzero((odds[:, pair] > SUSPECT).all(1) & blamed[:, pair].any(1))
        if not len(rows):
            continue
        fits, values = _exchanged(sheet, judge, rows, pair)
        reason = f"{sheet.columns[left].name} and {sheet.columns[left + 1].name} would fit if they changed places"
        for place in np.flatnonzero(fits):
            most = odds[rows[place], pair].max()
            for own, other, new in zip(pair, pair[::-1], values, strict=True):
                chance = min(float(most / (most + FITS)), 0.99)
                yield Finding(
                    int(rows[place]),
                    own,
                    chance,
                    new[place],
                    0.95,
                    "in the neighbouring column",
                    reason,
                    others=(other,),
                )
