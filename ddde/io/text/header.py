"""Finding the header among the first rows of a text file or a worksheet."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import dropwhile, groupby, pairwise, zip_longest
from typing import NamedTuple

from ddde.errors import InputError
from ddde.io.cell_patterns import UNIT, VALUES, look, usual_look

PROBED_ROWS = 50
PROBED_COLUMNS = 40
LEAST_TABLE_ROWS = 10
COLUMN_UNIT = re.compile(rf"[(\[]?({UNIT}|[$€£¥%]|utc)[)\]]?|\[[a-z][^\]]*\]")
RULE = re.compile(r"[-=+:|\s\u2500-\u257f]*")
YEAR = re.compile(r"(19|20)\d\d")
Cells = Sequence[str]


class Header(NamedTuple):
    """The names, their row's position (None if they are made up), and the first data row's."""

    names: list[str]
    position: int | None
    first_row: int


def filled(row: Cells) -> int:
    return sum(bool(cell.strip()) for cell in row)


def trimmed(row: Cells) -> tuple[str, ...]:
    cells = [cell.strip() for cell in row]
    while cells and not cells[-1]:
        cells.pop()
    return tuple(cells)


def is_rule(row: Cells) -> bool:
    """A line of dashes or the like. Cells such as - and -- are data."""
    drawn = any(re.search(r"[-=\u2500\u2550]{3}", cell) for cell in row[:3])
    return drawn and bool(RULE.fullmatch("".join(row)))


def is_comment(row: Cells) -> bool:
    return row[0].startswith(("# ", "//")) or (row[0].startswith(("#", "```")) and len(row) == 1)


def has_content(row: Cells) -> bool:
    return bool(filled(row)) and not is_rule(row) and not is_comment(row)


def commonest(widths: Sequence[int]) -> int:
    return max(Counter(widths).items(), key=lambda item: item[::-1], default=(0, 0))[0]


def column_looks(rows: Sequence[Cells]) -> list[str]:
    columns = zip_longest(*(row[:PROBED_COLUMNS] for row in rows[:PROBED_ROWS]), fillvalue="")
    return [usual_look(column) for column in columns]


def _counts_columns(row: Cells, body: Sequence[Cells]) -> bool:
    """0, 1, 2, years above other numbers, and evenly spaced numbers after a label or over fractions are names."""
    whole = [int(cell) for cell in row if cell.isdecimal() and len(cell) < 20]
    steps = {b - a for a, b in pairwise(whole)}
    dated = [i for i, cell in enumerate(row) if YEAR.fullmatch(cell)]
    below = [cell for other in body for i in dated for cell in other[i : i + 1] if cell]
    years = 1 < len(dated) == len(whole) and (
        steps == {1} or (bool(below) and not any(map(YEAR.fullmatch, below)))
    )
    over_fractions = bool(body) and all("." in cell for cell in body[0])
    labelled = len(whole) == len(row) - 1 and not row[0].isdecimal()
    spaced = (
        len(whole) >= 3
        and len(steps) == 1
        and (labelled or (over_fractions and len(whole) == len(row)))
    )
    return whole == list(range(len(row))) or years or (spaced and min(steps) > 0)


def _above_values(row: Cells, body: Sequence[Cells]) -> list[tuple[str, str]]:
    """The row's filled cells that stand over numbers or dates, each with that column's look."""
    pairs = zip(row, column_looks(body or [row]), strict=False)
    return [(cell, below) for cell, below in pairs if below in VALUES and look(cell) != "blank"]


def _is_data(row: Cells, body: Sequence[Cells]) -> bool:
    """Whether a row holds numbers and dates, or slips for them, wherever the rows below do."""
    pairs = _above_values(row, body)
    others = [cell for cell, below in pairs if look(cell) != below]
    slips = all(look(cell) == "text" and re.match(r"\W*(\d|inf$)", cell) for cell in others)
    return len(others) < len(pairs) and slips and not _counts_columns(row, body)


def _is_units(row: Cells, body: Sequence[Cells]) -> bool:
    """Whether a row holds nothing but units such as kg, m/s or [mm], each above numbers or dates."""
    units = [cell.strip().lower() for cell in row[:PROBED_COLUMNS] if look(cell) != "blank"]
    placed = len(row) > 1 and 0 < len(units) == len(_above_values(row, body))
    return placed and all(map(COLUMN_UNIT.fullmatch, units))


def _underlines(row: Cells) -> bool:
    """Markdown's shortest rule, which only its place tells from a row of blanks."""
    return len(row) > 1 and all(re.fullmatch(r"\s*(:?-+:?)?\s*", cell) for cell in row)


def _first_wide_row(rows: Sequence[Cells], used: list[int]) -> int:
    """The first row that is as wide as the table. Titles are narrower, or padded with blanks."""
    widths = [len(rows[i]) for i in used]
    width = commonest(widths)
    ends = commonest([len(trimmed(rows[i])) for i in used])
    wide = [
        i
        for i in used
        if len(rows[i]) == width
        or filled(rows[i]) == ends > width / 2
        or (len(rows[i]) > width and widths.count(len(rows[i])) > 1)
    ]
    most = max(filled(rows[i][:width]) for i in wide)
    full = [i for i in wide if filled(rows[i]) >= min(0.75 * most, most - (not rows[i][0]))]
    # A block of details, such as an account's number, can be as wide. An empty line ends it.
    after = next((i for i in full[1:] if not filled(rows[i - 1])), None)
    if after and len(below := [rows[i] for i in full if i > after]) > full.index(after):
        pairs = _above_values(rows[after], below)
        row = rows[after]
        named = pairs and all(cell.strip()[0].isalpha() for cell, _ in pairs)
        known = _is_data(row, below) or _is_units(row, below) or row == rows[full[0]]
        if (
            named
            and not known
            and after + 1 in full
            and after - full[0] > 1 + (len(pairs) < 2 <= width)
        ):
            return after
    # If that row is already data, the sparse rows above it were a header with gaps, or data too.
    return wide[0] if _is_data(rows[full[0]], [rows[i] for i in full[1:]]) else full[0]


def _with_row_names(names: Cells, body: Sequence[Cells]) -> list[str]:
    """R writes no name for the first column. Any other surplus of fields is a mistake."""
    first = [row[0] for row in body]
    width = commonest([len(row) for row in body])
    unique = (len(set(first)) == len(first) > 2 or first == ["1", "2"]) and not re.search(
        r"\d\.\d", " ".join(first)
    )
    if len(names) + 1 == width and unique and (width > 2 or usual_look(first) == "text"):
        return ["", *names]
    raise InputError(
        f"The header names {filled(names)} columns but the rows have {width} fields. "
        "Name every column, and quote values that contain the separator."
    )


def several_tables(names: Cells) -> InputError:
    return InputError(
        f"It seems to hold several tables, one of them under {', '.join(trimmed(names))[:60]!r}. "
        "Save each in a file of its own."
    )


def _refuse_table_above(above: Sequence[Cells], data_rows: int) -> None:
    """Rows that would be skipped as titles must not hold a larger table than the one that is read."""
    for is_content, group in groupby(above, has_content):
        block = [*dropwhile(lambda row: filled(row) < 3, group)]
        named = is_content and block and not {*map(look, block[0])} & {*VALUES}
        if named and len(block) > max(data_rows + 1, LEAST_TABLE_ROWS):
            raise several_tables(block[0])


def locate(rows: Sequence[Cells]) -> Header:
    """Skip titles, comments, empty rows and units. A table without a header gets the names 0, 1, ..."""
    used = [i for i, row in enumerate(rows) if has_content(row)]
    if not used:
        raise InputError("It is empty.")
    start = _first_wide_row(rows, used)
    row = rows[start]
    body = [rows[i] for i in used if i > start]
    _refuse_table_above(rows[:start], len(body))
    width = max(commonest([len(each) for each in body]), len(row))
    above = next((i for i in range(start)[::-1] if filled(rows[i]) and not is_rule(rows[i])), None)
    remark = above is not None and is_comment(rows[above])
    # Under "# of items,shop", a row of words is data if its words come again.
    hashed = remark and filled(rows[start - 1]) == len(rows[start - 1]) == width > 1
    repeats = hashed and any(
        a == b for other in body if other != row for a, b in zip(row, other, strict=False)
    )
    # Rows may all leave out their last, empty fields. A title with commas has spaces after them.
    longer = above == start - 1 and not remark and filled(rows[above]) == len(rows[above]) > width
    longer = (
        longer and not _above_values(row, body) and all(c == c.strip() for c in rows[start - 1])
    )
    if not (repeats or longer or _is_data(row, body)):
        names = [name.strip() for name in row] + [""] * (width - len(row))
        under = len(body) > 1 and (_is_units(body[0], body[1:]) or _underlines(body[0]))
        return Header(names, start, 1 + (used[used.index(start) + 1] if under else start))
    if above is None or (remark and (len(rows[above]) != width or width == 1)):
        return Header([str(i) for i in range(width)], None, start)
    names = [name.strip() for name in rows[above]]
    if len(names) < commonest([len(trimmed(each)) for each in [row, *body]]):
        names = _with_row_names(names, [row, *body])
    return Header(names + [""] * (width - len(names)), above, above + 1)
