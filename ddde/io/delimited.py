"""Lines of text as rows of cells: separated by a character, ruled, or aligned with spaces."""

import csv
import re
from bisect import bisect
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import groupby, islice, pairwise
from typing import Any

from ddde.errors import InputError
from ddde.io import header
from ddde.io.grid import Grid, Row
from ddde.io.notation import VALUES, usual_look

SEPARATORS, BARS = "\t;|\u2502,", "|\u2502"
HEAD_LINES = 500
Splitter = Callable[[Iterable[str]], Iterator[Row]]


def _separated(separator: str, padded: bool, lines: Iterable[str]) -> Iterator[Row]:
    """CSV, except that a stray quote stays in its cell instead of swallowing the rows below."""
    source, again, taken, number = iter(lines), deque[str](), list[str](), 1
    reader = partial(csv.reader, delimiter=separator, skipinitialspace=padded)

    def feed() -> Iterator[str]:
        while line := again.popleft() if again else next(source, ""):
            taken.append(line)
            yield line

    while True:
        try:
            for cells in reader(feed(), strict=True):
                yield number, cells
                number += len(taken)
                taken.clear()
            return
        except csv.Error:
            line, *below = taken
        rows_below = below and 2 * below[0].count(separator) >= line.count(separator)
        if sum(map(len, taken)) > csv.field_size_limit() and not rows_below:
            raise InputError(
                f"The cell that starts on line {number} is over the limit of 100,000 characters."
            )
        quoting: Any = csv.QUOTE_NONE if below or line.count('"') % 2 else csv.QUOTE_MINIMAL
        yield number, next(reader([line], quoting=quoting))
        number += 1
        again.extendleft(reversed(below))
        taken.clear()


def _ruled(bar: str, boxed: bool, lines: Iterable[str]) -> Iterator[Row]:
    """As Markdown and database clients draw a table."""
    for number, line in enumerate(lines, 1):
        inner = line.strip().removeprefix(bar).removesuffix(bar) if boxed else line
        yield number, [cell.strip() for cell in inner.split(bar)]


def _spaced(lines: Iterable[str]) -> Iterator[Row]:
    for number, cells in _separated(" ", True, (line.strip() + "\n" for line in lines)):
        # NumPy writes its header as a comment.
        yield number, [" ".join(cells[:2]), *cells[2:]] if cells[:1] == ["#"] else cells


def _aligned(cuts: list[float], lines: Iterable[str]) -> Iterator[Row]:
    """Each word belongs to the column under its middle."""
    for number, line in enumerate(lines, 1):
        cells = [""] * (len(cuts) + 1)
        words = re.finditer(r"\S+", line)
        for column, [*group] in groupby(words, lambda word: bisect(cuts, sum(word.span()) / 2)):
            cells[column] = line[group[0].start() : group[-1].end()]
        yield number, [line.strip()] if header.is_comment([line]) or not any(cells) else cells


def _spans(block: list[str]) -> list[list[int]]:
    """The stretches that some line writes in. One without a name, or with only a name, is part of
    a cell such as "2024-01-31 09:30" or "unit price", and joins the stretch one space away.
    """
    inked = {i for line in block for i, character in enumerate(line) if not character.isspace()}
    marks = "".join("x" if i in inked else " " for i in range(max(inked) + 1))
    spans = [list(match.span()) for match in re.finditer("x+", marks)]
    for span in list(spans):
        name, *cells = (line[span[0] : span[1]].strip() for line in block)
        close = [other for other in spans if 1 in (other[0] - span[1], span[0] - other[1])]
        if close and not (name and any(cells)):
            close[-1][:] = min(span[0], close[-1][0]), max(span[1], close[-1][1])
            spans.remove(span)
    return spans


def _by_spaces(head: list[str]) -> Splitter | None:
    """Spaces separate columns only where some hold plain numbers, or stand two spaces apart."""
    lines = [line for line in head if not header.is_comment([line])]
    blocks = ([*group] for used, group in groupby(lines, lambda line: bool(line.strip())) if used)
    block = [line for line in max(blocks, key=len, default=[]) if not header.is_rule([line])]
    if not block or len(block[0].split()) < 2 or set(block[0].strip()) & set(SEPARATORS):
        return None
    rows, spans = [cells for _, cells in _spaced(block)], _spans(block)
    numeric = "number" in header.column_looks(rows) and usual_look(block) not in VALUES
    gaps = [(left[1], right[0]) for left, right in pairwise(spans)]
    if not (numeric or (gaps and all(end - start > 1 for start, end in gaps))):
        return None
    if gaps and len({len(row) for row in rows}) > 1 and '"' not in block[0]:
        return partial(_aligned, [sum(gap) / 2 for gap in gaps])
    width = header.commonest([len(row) for row in rows])
    return _spaced if sum(len(row) == width for row in rows) > len(rows) / 2 else None


def _by_character(head: list[str], separator: str) -> tuple[int, Splitter]:
    """How many lines agree on a width of two or more with this separator, and its splitter."""
    rows = [cells for _, cells in _separated(separator, False, head) if header.has_content(cells)]
    lines = [len(row) for row in rows for _ in range(1 + "".join(row).count("\n"))]
    width = header.commonest([count for count in lines if count > 1])
    top = next((row for row in rows if len(row) == width), [""])
    padded = len(top) > 1 and all(cell.startswith(" ") for cell in top[1:-1] or top[1:])
    splitter: Splitter = partial(_separated, separator, padded)
    if separator in BARS and (
        padded or any(line.strip() and header.is_rule([line]) for line in head)
    ):
        splitter = partial(_ruled, separator, not top[0] and not top[-1].strip())
    # A title or two may have none. Where most lines have none, it is part of one column's cells.
    agreeing = lines.count(width)
    return agreeing * (agreeing > 1 and 2 * agreeing >= len(lines) - lines.count(1) // 2), splitter


def _whole(lines: Iterable[str]) -> Iterator[Row]:
    for number, cells in _separated(",", False, lines):
        yield number, [",".join(cells)] if cells else []


def grid_of(lines: Callable[[], Iterator[str]]) -> Grid:
    """Split by whatever most lines agree on and gives a header. ``lines`` starts from the top."""
    head = list(islice(lines(), HEAD_LINES))
    if sum("\0" in line for line in head) > len(head) / 2 and "\0" in head[0]:
        raise InputError("This is not text. If it is, name its encoding with --encoding.")
    found = {each: _by_character(head, each) for each in SEPARATORS if each in "".join(head)}
    ranked = sorted((each for each in found if found[each][0]), key=lambda each: -found[each][0])
    splitters = [(" ", _by_spaces(head)), *((each, found[each][1]) for each in ranked)]
    errors = []
    for separator, splitter in splitters:
        try:
            if splitter:
                return Grid(lambda split=splitter: split(lines()), separator)  # type: ignore[misc]
        except InputError as error:
            errors.append(error)
    # Under one name, 1,5 is a number.
    if errors and (usual_look(head) not in VALUES or any(each in head[0] for each in ranked)):
        raise errors[-1]
    return Grid(lambda: _whole(lines()))
