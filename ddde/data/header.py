"""Finding the header among the first rows of a text file or a worksheet."""

from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import pandas as pd

from ddde.data import cells
from ddde.errors import InputError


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


def _value_share(row: Sequence[str]) -> float:
    """The share of a row's filled cells that are numbers or dates."""
    column, spelling = pd.Series(list(row), dtype="str"), cells.Spelling()
    return cells.number_share(
        column.str.lstrip("0").replace("", "0").where(column != ""), spelling
    ) + cells.time_share(column, spelling)


def _is_data(row: Sequence[str], body: Sequence[Sequence[str]]) -> bool:
    """Whether a row holds values wherever the rows below do. 0, 1, 2 and runs of years are names."""
    whole = [int(cell) for cell in row if cell.isdecimal()]
    counts_up = bool(whole) and all(b == a + 1 for a, b in pairwise(whole))
    if counts_up and (
        whole == list(range(len(row))) or (len(whole) > 1 and 1900 <= whole[0] <= 2100)
    ):
        return False
    columns = list(zip(*body, strict=True))[:40]
    above = [cell for cell, column in zip(row, columns, strict=False) if _value_share(column) > 0.9]
    return _value_share(above if body else row) >= 0.999


def locate(rows: Sequence[Sequence[str]]) -> Header:
    """Skip titles, comments and empty rows. A table without a header gets the names 0, 1, ..."""
    width, _ = usual_width(rows)
    full = [
        i
        for i, row in enumerate(rows)
        if len(row) == width and not is_empty(row) and not _is_comment(row)
    ]
    if not full:
        raise InputError("The file is empty.")
    filled = {i: sum(bool(cell.strip()) for cell in rows[i]) for i in full}
    # A spreadsheet pads its title rows with empty cells, so they have the right width too.
    most = max(filled.values())
    start = next(
        i
        for i in full
        if filled[i] >= min(most, max(2, 0.7 * most - 1))
        or _value_share(rows[i]) > 0.6
        or (most == 2 and not rows[i][0])
    )
    body = [rows[i] for i in full if i > start][:50]
    above = [row for row in rows[:start] if not is_empty(row)]
    if not _is_data(rows[start], body):
        return Header([name.strip() for name in rows[start]], start + 1)
    if above and _is_comment(above[-1]) and len(above[-1]) == width > 1:
        return Header([name.lstrip("#/").strip() for name in above[-1]], start)
    if above and not _is_comment(above[-1]):
        count = sum(bool(cell.strip()) for cell in above[-1])
        raise InputError(
            f"The header names {count} columns but the rows have {width} fields. "
            "Name every column, and quote values that contain the separator."
        )
    return Header([str(i) for i in range(width)], start)
