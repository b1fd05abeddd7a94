"""Planting errors in any table, whose cells are given as text."""

import re
import string
from collections.abc import Callable
from decimal import Decimal

import numpy as np
import pandas as pd

from ddde.arrays import Array

ROW_SHARE = 0.03
# A far number is at least this share of the column's values away from the true one.
FAR_RANKS = 0.4
MISSING = ("", "NA")


def are_numbers(cells: pd.Series) -> bool:
    return bool(pd.to_numeric(cells, errors="coerce").notna().all())


def _hundredfold(cell: str, column: pd.Series, rng: np.random.Generator) -> str:
    return f"{Decimal(cell).scaleb(2):f}"


def _flipped_sign(cell: str, column: pd.Series, rng: np.random.Generator) -> str:
    return f"{-Decimal(cell):f}"


def _far_number(cell: str, column: pd.Series, rng: np.random.Generator) -> str:
    ranks = pd.to_numeric(column).rank(pct=True)
    far = column[(ranks - ranks[column == cell].iloc[0]).abs() >= FAR_RANKS]
    return str(rng.choice(far)) if len(far) else cell


def _typo(cell: str, column: pd.Series, rng: np.random.Generator) -> str:
    place = rng.integers(len(cell))
    return cell[:place] + str(rng.choice(list(string.ascii_lowercase))) + cell[place + 1 :]


def _other_text(cell: str, column: pd.Series, rng: np.random.Generator) -> str:
    others = column[column != cell]
    return str(rng.choice(others)) if len(others) else cell


Error = Callable[[str, pd.Series, np.random.Generator], str]
NUMBER_ERRORS: tuple[Error, ...] = (_hundredfold, _flipped_sign, _far_number)
TEXT_ERRORS: tuple[Error, ...] = (_typo, _other_text)


def plant(
    table: pd.DataFrame, rng: np.random.Generator, count: int | None = None
) -> tuple[pd.DataFrame, Array]:
    """Return a copy with a wrong cell in ``count`` rows, or in ``ROW_SHARE`` of them, and which cells those are."""
    present = ~table.isin(MISSING)
    values = [column[present[name]] for name, column in table.items()]
    numeric = [are_numbers(column) for column in values]
    dirty = table.copy()
    candidates = np.flatnonzero(present.any(axis=1))
    for row in rng.choice(candidates, count or round(ROW_SHARE * len(table)), replace=False):
        # An error that changes nothing, such as the sign of a zero, is drawn again.
        for _ in range(100):
            place = rng.choice(np.flatnonzero(present.iloc[row]))
            errors = NUMBER_ERRORS if numeric[place] else TEXT_ERRORS
            cell = table.iat[row, place]
            wrong = errors[rng.integers(len(errors))](cell, values[place], rng)
            changed = Decimal(wrong) != Decimal(cell) if numeric[place] else wrong != cell
            if changed:
                dirty.iat[row, place] = wrong
                break
    return dirty, (dirty != table).to_numpy()


def plant_other_kinds(table: pd.DataFrame, rng: np.random.Generator) -> tuple[pd.DataFrame, Array]:
    """As :func:`plant`, with one wrong number in many rows, and with blanks, swaps and wrong digits."""
    dirty = table.copy()
    numeric = [
        place
        for place, (_, column) in enumerate(table.items())
        if are_numbers(column[~column.isin(MISSING)]) and column.nunique() > 20
    ]
    count = round(ROW_SHARE * len(table) / 3)
    repeated, blanked, swapped, mistyped = rng.choice(len(table), (4, count), replace=False)
    for place in rng.permutation(numeric)[:1]:
        values = pd.to_numeric(table.iloc[:, place], errors="coerce")
        extreme = rng.choice([values.argmin(), values.argmax()])
        dirty.iloc[repeated, place] = table.iat[extreme, place]
    for row in blanked:
        dirty.iat[row, rng.integers(table.shape[1])] = ""
    for row in swapped:
        left = rng.integers(table.shape[1] - 1)
        dirty.iloc[row, [left, left + 1]] = table.iloc[row, [left + 1, left]].to_numpy()
    for row in mistyped if numeric else ():
        place = rng.choice(numeric)
        digit = str(rng.integers(1, 10))
        dirty.iat[row, place] = re.sub(r"\d", digit, table.iat[row, place], count=1)
    return dirty, ((dirty != table) & ~(dirty.isin(MISSING) & table.isin(MISSING))).to_numpy()


def chances(table: pd.DataFrame, found: pd.DataFrame) -> Array:
    """Return each cell's probability in the list of a check, with 0 for those that are not listed."""
    result = np.zeros(table.shape)
    places = found["row"].to_numpy(int), table.columns.get_indexer(found["column"])
    result[places] = found["probability"]
    return result
