"""Finding the header among the first rows of a text file or a worksheet."""

from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import pandas as pd

from ddde.data import cells, dates, units
from ddde.errors import InputError

PROBED_ROWS, PROBED_COLUMNS = 50, 40
COLUMN_UNIT = rf"[(\[]?({units.UNIT}|[$€£¥%]|utc)[)\]]?|\[[a-z][^\]]*\]"


class Header(NamedTuple):
    """Column names, and the position of the first data row."""

    names: list[str]
    first_row: int


def is_empty(row: Sequence[str]) -> bool:
    return not any(cell.strip() for cell in row)


def usual_width(rows: Sequence[Sequence[str]]) -> tuple[int, int]:
    """The commonest number of fields, comments and empty rows aside, and how many rows have it."""
    widths = Counter(len(row) for row in rows if not is_empty(row) and not _is_comment(row))
    return max(widths.items(), key=lambda item: item[::-1], default=(0, 0))


def _is_comment(row: Sequence[str]) -> bool:
    return row[0].startswith(("# ", "//")) or (row[0].startswith("#") and len(row) == 1)


def _value_types(row: Sequence[str]) -> tuple[float, float]:
    """The shares of the filled cells that are numbers, and that are dates."""
    column, spelling = pd.Series(list(row), dtype="str"), cells.Spelling()
    unpadded = column.str.replace(r"^0+(\d)", r"\1", regex=True)
    return cells.number_share(unpadded, spelling), dates.time_share(column, spelling)


def _filled(row: Sequence[str]) -> int:
    return sum(bool(cell.strip()) for cell in row)


def _counts_columns(row: Sequence[str]) -> bool:
    """0, 1, 2, a run of years, and a label before evenly spaced numbers are names."""
    whole = [int(cell) for cell in row if cell.isdecimal()]
    steps = {b - a for a, b in pairwise(whole)}
    years = steps == {1} and 1900 <= whole[0] <= 2100
    spaced = (
        len(whole) == len(row) - 1 >= 3
        and len(steps) == 1
        and min(steps) > 0
        and not row[0].isdecimal()
    )
    return whole == list(range(len(row))) or years or spaced


def _is_data(row: Sequence[str], body: Sequence[Sequence[str]]) -> bool:
    """Whether a row holds numbers and dates wherever the rows below do."""
    if _counts_columns(row):
        return False
    if not body:
        return sum(_value_types(row)) >= 1
    below = [_value_types(column) for column in list(zip(*body, strict=True))[:PROBED_COLUMNS]]
    above = [
        [
            cell
            for cell, shares in zip(row, below, strict=False)
            if shares[kind] > 0.9 and cell.strip()
        ]
        for kind in (0, 1)
    ]
    return any(above) and all(
        _value_types(group)[kind] == 1 for kind, group in enumerate(above) if group
    )


def _is_units(row: Sequence[str], body: Sequence[Sequence[str]]) -> bool:
    """Whether a row holds nothing but units such as kg, m/s or [mm], each above numbers or dates."""
    cleaned = cells.text(pd.Series(list(row), dtype="str"), cells.Spelling())
    filled = cleaned[cleaned != ""]
    return bool(
        len(row) == len(body[0]) > 1
        and len(filled)
        and filled.str.fullmatch(COLUMN_UNIT).all()
        and all(sum(_value_types([below[i] for below in body])) > 0.9 for i in filled.index)
    )


def _first_row(rows: Sequence[Sequence[str]], full: list[int]) -> int:
    """A spreadsheet pads its title rows with empty cells, so they have the right width too."""
    most = max(_filled(rows[i]) for i in full)
    start = next(
        i
        for i in full
        if _filled(rows[i]) >= 0.75 * most or (not rows[i][0] and _filled(rows[i]) == most - 1)
    )
    # If that row is already data, the sparse rows above it were a header with gaps, or data too.
    return (
        full[0]
        if _is_data(rows[start], [rows[i] for i in full if i > start][:PROBED_ROWS])
        else start
    )


def locate(rows: Sequence[Sequence[str]]) -> Header:
    """Skip titles, comments, empty rows and units. A table without a header gets the names 0, 1, ..."""
    width, _ = usual_width(rows)
    full = [
        i
        for i, row in enumerate(rows)
        if len(row) == width and not is_empty(row) and not _is_comment(row)
    ]
    if not full:
        raise InputError("The file is empty.")
    start = _first_row(rows, full)
    body = [rows[i] for i in full if i > start][:PROBED_ROWS]
    if not _is_data(rows[start], body):
        has_units = len(body) > 1 and _is_units(rows[start + 1], body[1:])
        return Header([name.strip() for name in rows[start]], start + 1 + has_units)
    last = next((row for row in reversed(rows[:start]) if not is_empty(row)), None)
    if last is None or (_is_comment(last) and (len(last) != width or width == 1)):
        return Header([str(i) for i in range(width)], start)
    if len(last) == width - 1 and not any(row[-1] for row in body):
        last = [*last, ""]
    if len(last) != width:
        raise InputError(
            f"The header names {_filled(last)} columns but the rows have {width} fields. "
            "Name every column, and quote values that contain the separator."
        )
    return Header([name.lstrip("#/").strip() for name in last], start)
