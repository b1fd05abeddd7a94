"""Cells that their form alone gives away. They are kept out of the fit and of the other evidence."""

import re
from collections.abc import Iterator

import numpy as np
import pandas as pd

from ddde.schema import cells
from ddde.schema.columns import Numbers, Timestamps
from ddde.tasks.check.sheet import Finding, Sheet, shown, typed

PLAIN = 0.98
# A number with something else before or after it.
DRESSED = r"^[^\d+-]*([+-]?\d[\d.,]*)(?:\s*[^\d\s.,]{2,}\D*|\s+\D+|\W*)$"
# What a hand or a scanner puts for a digit.
LOOKALIKES = str.maketrans("oOlI", "0011")
SEPARATOR = r"[\s,;/|]+"


def _unreadable(sheet: Sheet, index: int) -> Iterator[Finding]:
    """``suggestion`` is the number inside the cell, if any. It stands only if it suits the row."""
    column = sheet.columns[index]
    reading = sheet.readings[column.name]
    rows = np.flatnonzero(np.isinf(reading.values))
    what = (
        "a number"
        if isinstance(column, Numbers)
        else "a date"
        if isinstance(column, Timestamps)
        else "like the others"
    )
    text = sheet.found[column.name].iloc[rows].astype("str").str.strip()
    inner = [None] * len(rows)
    if isinstance(column, Numbers):
        bare = text.str.extract(DRESSED, expand=False)
        digits = text.str.translate(LOOKALIKES).where(text.str.contains(r"\d"))
        mended = column.read(digits.where(np.isfinite(column.read(digits).values), bare))
        inner = [typed(column, mended, place) for place in range(len(rows))]
    for row, cell, number in zip(rows.tolist(), text, inner, strict=True):
        yield Finding(row, index, PLAIN, number, 0.0, f"not {what}", f"{shown(cell)} is not {what}")
    reading.values[rows] = np.nan


def _percent_signs(sheet: Sheet, index: int) -> Iterator[Finding]:
    """Where some numbers have a % and some do not, those of the fewer kind that are a hundredfold off."""
    column = sheet.columns[index]
    values, found = sheet.readings[column.name].values, sheet.found[column.name]
    if not cells.is_text(found):
        return
    signed, usable = found.str.contains("%").to_numpy(bool), np.isfinite(values) & (values != 0)
    stray = 2 * (signed & usable).sum() < usable.sum()
    odd = usable & (signed == stray)
    if not odd.any():
        return
    usual, factor = np.log(np.abs(values[usable & ~odd])), 100 if stray else 0.01
    low, high = np.quantile(usual, [0.02, 0.98])
    as_read, mended = (
        np.abs(size - size.clip(low, high))
        for size in (np.log(np.abs(values[odd] * each)) for each in (1, factor))
    )
    cause = "stray % sign" if stray else "missing % sign"
    reason = f"the column's other numbers are this size {'without' if stray else 'with'} a % sign"
    for row in np.flatnonzero(odd)[mended + 1 < as_read].tolist():
        values[row] = float(f"{values[row] * factor:.12g}")
        yield Finding(row, index, PLAIN, float(values[row]), 0.95, cause, reason)


def _spills(sheet: Sheet, index: int, beside: int) -> Iterator[Finding]:
    """Cells that end, or start, with a value of the neighbouring column, which is blank in their row."""
    own, other = sheet.vocabularies[index], sheet.vocabularies[beside]
    lacking, known = other.codes == 0, other.keys[1:][other.counts[1:] >= 2]
    found = sheet.found[sheet.columns[index].name]
    if not (lacking.any() and len(known) and cells.is_text(found)):
        return
    text, after = found.iloc[own.rows].fillna("").str.strip().reset_index(drop=True), beside > index
    rest, moved = pd.Series("", text.index), np.full(len(text), -1)
    for words in (1, 2, 3):
        piece = rf"((?:[^\s,;/|]+ ){{{words - 1}}}[^\s,;/|]+)"
        parts = text.str.extract(
            f"^(.+?){SEPARATOR}{piece}$" if after else f"^{piece}{SEPARATOR}(.+)$", re.DOTALL
        )
        keys = cells.keys(parts[int(after)], ())
        moved = np.where(keys.isin(known), other.keys.get_indexer(keys), moved)
        rest = rest.mask(keys.isin(known), parts[int(not after)])
    holds = moved[own.codes] > 0
    # It is no slip if cells are written so just as often beside a filled neighbour.
    if holds[~lacking].mean() > 0.1 * holds[lacking].mean():
        return
    # Nor is it one in a number that reads as it is, or in a value that other rows have beside a filled one.
    holds &= ~np.isin(own.codes, own.codes[~lacking])
    if isinstance(sheet.columns[index], Numbers | Timestamps) and (
        reading := sheet.readings.get(sheet.columns[index].name)
    ):
        holds &= np.isnan(reading.values)
    confirmed = cells.keys(rest, ()).isin(own.keys[1:]).to_numpy() | (
        len(set(own.codes[holds & lacking])) >= 3
    )
    names, column = (sheet.columns[index].name, sheet.columns[beside].name), sheet.columns[index]
    for row in np.flatnonzero(holds & lacking).tolist():
        value, left = sheet.value(other.rows[moved[own.codes[row]]], beside), rest[own.codes[row]]
        if isinstance(column, Numbers | Timestamps):
            left = typed(column, column.read(pd.Series([left], dtype="str")), 0)
        reason = f"{shown(value)} seems to have slipped from {names[1]} into {names[0]}"
        for place, suggestion, partner in ((index, left, beside), (beside, value, index)):
            cause = "in the neighbouring column"
            chance = 0.97 if confirmed[own.codes[row]] else 0.5
            yield Finding(row, place, chance, suggestion, 0.95, cause, reason, others=(partner,))


def doubt(sheet: Sheet) -> None:
    """Fill ``sheet.doubted``, and blank or mend those cells' readings."""
    sheet.readings = {
        name: r._replace(values=r.values.copy()) for name, r in sheet.readings.items()
    }
    found: list[Finding] = []
    for index, column in enumerate(sheet.columns):
        if column.name in sheet.readings:
            found += _unreadable(sheet, index)
        if column.name in sheet.readings and isinstance(column, Numbers):
            found += _percent_signs(sheet, index)
    for left in range(len(sheet.columns) - 1):
        for finding in (*_spills(sheet, left, left + 1), *_spills(sheet, left + 1, left)):
            found.append(finding)
            if reading := sheet.readings.get(sheet.columns[finding.column].name):
                reading.values[finding.row] = np.nan
    sheet.doubted = {(finding.row, finding.column): finding for finding in found}
