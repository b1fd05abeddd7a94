"""Telling remarks and totals from data rows, by what the table's first rows are like."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import zip_longest

from ddde.io.cell_patterns import VALUES, look
from ddde.io.text import header
from ddde.io.text.header import Cells, filled, trimmed

MARKED = re.compile(r"^([#(\[*©`]|//|-- |(?i:end|eof)\b)|:(\s|$)")
PHRASE = re.compile(r"\S +\S+ +\S")
SUMMARY = re.compile(
    r"(grand |sub-?)?(totals?|totaal|totale|totaux|sum|summe|somme|suma|gesamt\w*|合計|合计|итого|all"
    r"|(?P<mean>average|avg|mean))\b\W*(?P<more>.*)",
    re.IGNORECASE,
)


class Body:
    """The first rows under a header of this ``width``."""

    def __init__(self, rows: Sequence[Cells], width: int) -> None:
        self.width = width
        self.looks = header.column_looks(rows)
        self.rows = [tuple(row) for row in rows if filled(row) > 1]
        columns = zip_longest(*(row[: len(self.looks)] for row in self.rows), fillvalue="")
        self.seen = [Counter(filter(str.strip, column)) for column in columns] or [Counter()]
        self.styles = {
            style: sum(bool(style.search(row[0])) for row in self.rows)
            for style in (MARKED, PHRASE)
        }

    def is_remark(self, cells: Cells, closing: bool = False, apart: bool = False) -> bool:
        """A row that shares nothing with the table, and is written as its rows are not.

        Args:
            closing: No data row follows, so it may be padded to the table's width.
            apart: An empty line stands between it and the last data row.
        """
        first = cells[0].strip()
        short = len(cells) < self.width
        lone = filled(cells) == 1
        if self.width == 1:
            words = self.looks[0] in VALUES and look(first) == "text" and " " in first
            return closing and (first.startswith("```") or (words and bool(MARKED.search(first))))
        if not (short or closing):
            return False
        if short and header.is_comment(cells):
            return True
        own = tuple(cells) in self.rows
        marked, phrase = (
            bool(style.search(first)) and count - own <= len(self.rows) / 10
            for style, count in self.styles.items()
        )
        fits = any(
            look(cell) == usual if usual in VALUES else seen[cell] > own
            for cell, usual, seen in zip(cells, self.looks, self.seen, strict=False)
        )
        if fits:
            return marked and first.endswith(":")
        # A new word says little in a column of names, but much among numbers or a few categories.
        foreign = self.looks[0] in VALUES or len(self.seen[0]) - own <= len(self.rows) / 2
        wordy = (foreign and " " in first) or (phrase and (short or len(self.rows) > 10))
        ending = closing and foreign and short
        return marked or (lone and (wordy or ending)) or (apart and (foreign or lone or short))

    def is_total(self, cells: Cells, above: Iterable[Cells]) -> bool:
        """Whether a row holds the sum or mean of those ``above``, or is just "Total" and lacks words."""
        others = [row for row in self.rows if not _summary(row)]
        named = _summary(cells) if len(others) >= len(self.rows) / 3 else None
        plainly = named and not named["more"] and named[2].lower() != "all"
        # Without such a name, a short sum could be chance.
        if not (named or not cells[0].strip()) or len(others) < (
            1 if plainly else 3 if named else 10
        ):
            return False
        looks = list(enumerate(self.looks[: len(cells)]))
        gaps = [i for i, usual in looks if usual != "number" and not cells[i].strip()]
        # A row with a number before that name, such as its own id, may be about a total.
        is_labelled = plainly and look(cells[0]) not in VALUES
        if is_labelled and any(all(trimmed(row[i : i + 1]) for row in others) for i in gaps):
            return True
        summed = [i for i, usual in looks if usual == "number" == look(cells[i])][-3:]
        sums = {(i, mark): 0.0 for i in summed for mark in ".,"}
        count = 0
        for row in above if sums else ():
            if (
                len(row) > summed[-1]
                and look(row[summed[-1]]) != "text"
                and filled(row)
                and not _summary(row)
            ):
                sums = {(i, mark): sums[i, mark] + _amount(row[i], mark) for i, mark in sums}
                count += 1
        share = max(count, 1) if named and named["mean"] else 1
        return any(
            total and math.isclose(total / share, _amount(cells[i], mark), rel_tol=1e-3)
            for (i, mark), total in sums.items()
        )


def _summary(cells: Cells) -> re.Match[str] | None:
    return next(filter(None, (SUMMARY.fullmatch(cell.strip(" *")) for cell in cells[:2])), None)


def _amount(cell: str, mark: str) -> float:
    with suppress(ValueError):
        size = float(re.sub(rf"[^\d{mark}]", "", cell).replace(",", "."))
        return -size if re.search(r"[-(\u2212]", cell) else size
    return 0.0
