"""Columns that spaces set apart or align."""

import re
from bisect import bisect
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import groupby, pairwise

from ddde.io.cell_patterns import VALUES, usual_look
from ddde.io.text import header
from ddde.io.text.grid import Row
from ddde.io.text.separators import SEPARATORS, Splitter, separated


def _spaced(lines: Iterable[str]) -> Iterator[Row]:
    for number, cells in separated(" ", True, (line.strip() + "\n" for line in lines)):
        # NumPy writes its header as a comment.
        yield number, [" ".join(cells[:2]), *cells[2:]] if cells[:1] == ["#"] else cells


def _aligned(cuts: list[float], one_word: bool, lines: Iterable[str]) -> Iterator[Row]:
    """Each word belongs to the column under its middle, unless there is just one for each."""
    for number, line in enumerate(lines, 1):
        cells = [""] * (len(cuts) + 1)
        words = list(re.finditer(r"\S+", line))
        for column, [*group] in groupby(words, lambda word: bisect(cuts, sum(word.span()) / 2)):
            cells[column] = line[group[0].start() : group[-1].end()]
        cells = line.split() if one_word and len(words) == len(cells) else cells
        yield number, [line.strip()] if header.is_comment([line]) or not any(cells) else cells


def _inked(block: list[str]) -> list[list[int]]:
    """The stretches that some line writes in."""
    inked = {i for line in block for i, character in enumerate(line) if not character.isspace()}
    marks = "".join("x" if i in inked else " " for i in range(max(inked, default=0) + 1))
    return [list(match.span()) for match in re.finditer("x+", marks)]


def _columns(block: list[str]) -> list[list[int]]:
    """A stretch without a name, or with only a name, is part of a cell such as "2024-01-31 09:30" or
    "unit price", and joins the one a space away. R's row numbers stand alone.
    """
    spans = _inked(block)
    for span in list(spans):
        name, *cells = (line[span[0] : span[1]].strip() for line in block)
        close = [other for other in spans if 1 in (other[0] - span[1], span[0] - other[1])]
        numbered = span is spans[0] and "".join(cells).isdecimal() and len({*cells}) == len(cells)
        if close and not (name and any(cells)) and not numbered:
            close[-1][:] = min(span[0], close[-1][0]), max(span[1], close[-1][1])
            spans.remove(span)
    return spans


def splitter_for(head: list[str]) -> Splitter | None:
    """Spaces separate columns only where some hold plain numbers, are underlined or stand two apart."""
    lines = [line for line in head if not header.is_comment([line])]
    blocks = ([*group] for used, group in groupby(lines, lambda line: bool(line.strip())) if used)
    lines = max(blocks, key=len, default=[])
    block = [line for line in lines if not header.is_rule([line])]
    if not block or len(block[0].split()) < 2 or set(block[0].strip()) & set(SEPARATORS):
        return None
    underlined = _inked([line for line in lines[:3] if header.is_rule([line])])
    spans = underlined if len(underlined) > 1 else _columns(block)
    rows = [cells for _, cells in _spaced(block)]
    gaps = [(a[1], b[0]) for a, b in pairwise(spans)]
    numeric = "number" in header.column_looks(rows) and usual_look(block) not in VALUES
    if not (
        numeric or spans is underlined or (gaps and all(end - start > 1 for start, end in gaps))
    ):
        return None
    widths = [len(row) for row in rows]
    if gaps and '"' not in block[0] and (len({*widths}) > 1 or widths[0] == len(spans)):
        return partial(_aligned, [sum(gap) / 2 for gap in gaps], len({*widths}) == 1)
    return _spaced if widths.count(header.commonest(widths)) > len(rows) / 2 else None
