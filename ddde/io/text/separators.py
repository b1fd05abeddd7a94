"""Columns that a character separates or rules."""

import csv
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

from ddde.errors import InputError
from ddde.io.arrow import MAX_CELL_LENGTH
from ddde.io.cell_patterns import VALUES, look
from ddde.io.text import header
from ddde.io.text.grid import Row

SEPARATORS = "\t;|\u2502,"
BARS = "|\u2502"
Splitter = Callable[[Iterable[str]], Iterator[Row]]


def _are_rows(lines: list[list[str]], width: int) -> bool:
    """Whether the lines between two quotes are each a whole row, as under ditto marks."""
    whole = width > 1 and all(len(cells) == width for cells in lines)
    return whole and any(
        all(look(cell) in VALUES for cell in column) for column in zip(*lines, strict=True)
    )


def separated(separator: str, padded: bool, lines: Iterable[str]) -> Iterator[Row]:
    """CSV, except that a stray quote stays in its cell instead of swallowing the rows below."""
    # The limit is the whole process's, so it is only ever raised.
    csv.field_size_limit(max(csv.field_size_limit(), MAX_CELL_LENGTH))
    source = iter(lines)
    again = deque[str]()
    taken = list[str]()
    number = 1
    reader = partial(csv.reader, delimiter=separator, skipinitialspace=padded)

    def feed() -> Iterator[str]:
        while line := again.popleft() if again else next(source, ""):
            taken.append(line)
            yield line

    while True:
        with suppress(csv.Error):
            for cells in reader(feed(), strict=True):
                if len(taken) > 1 and _are_rows(
                    [line.split(separator) for line in taken], len(cells)
                ):
                    break
                yield number, cells
                number += len(taken)
                taken.clear()
            else:
                return
        line, *below = taken
        rows_below = below and 2 * below[0].count(separator) >= line.count(separator)
        if sum(map(len, taken)) > csv.field_size_limit() and not rows_below:
            raise InputError(
                f"The cell that starts on line {number} is over the limit of {MAX_CELL_LENGTH:,} characters."
            )
        quoting: Any = csv.QUOTE_NONE if below or line.count('"') % 2 else csv.QUOTE_MINIMAL
        yield number, next(reader([line], quoting=quoting))
        number += 1
        again.extendleft(reversed(below))
        taken.clear()


AS_CSV: dict[str, Splitter] = {each: partial(separated, each, False) for each in SEPARATORS}


def _ruled(bar: str, boxed: bool, lines: Iterable[str]) -> Iterator[Row]:
    """Split the lines of a table as Markdown and database clients draw it."""
    for number, line in enumerate(lines, 1):
        inner = line.strip().removeprefix(bar).removesuffix(bar) if boxed else line
        yield (
            number,
            [cell.strip().replace("\\|", "|") for cell in re.split(rf"(?<!\\)\{bar}", inner)],
        )


def splitter_for(head: list[str], separator: str) -> tuple[int, Splitter]:
    """How many lines agree on a width of two or more with this separator, and its splitter."""
    rows = [cells for _, cells in separated(separator, False, head) if header.has_content(cells)]
    lines = [len(row) for row in rows for _ in range(1 + "".join(row).count("\n"))]
    width = header.commonest([count for count in lines if count > 1])
    top = next((row for row in rows if len(row) == width), [""])
    padded = len(top) > 1 and all(cell.startswith(" ") for cell in top[1:-1] or top[1:])
    splitter = partial(separated, separator, True) if padded else AS_CSV[separator]
    if separator in BARS and (
        padded or any(line.strip() and header.is_rule([line]) for line in head)
    ):
        splitter = partial(_ruled, separator, not top[0] and not top[-1].strip())
    # A title or two may have none. Where most lines have none, it is part of one column's cells.
    agreeing = lines.count(width)
    first = lines[0] if lines else 1
    listing = (
        first == 1 and agreeing < 0.8 * len(lines) and not {*VALUES} & {*header.column_looks(rows)}
    )
    most = (agreeing > 1 or first > 1) and 2 * agreeing >= len(lines) - lines.count(1) // 2
    return agreeing * (most and not (listing and lines[1] > 1 and 1 in lines[2:-1])), splitter
