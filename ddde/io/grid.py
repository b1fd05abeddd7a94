"""The data among the rows of a text file or a worksheet, and an account of the rest."""

import math
import re
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice

from ddde.io import header
from ddde.io.header import filled, is_comment, is_rule, trimmed
from ddde.io.notation import VALUES, look

HEAD_ROWS, TAIL_ROWS, LISTED_RUNS = 200, 50, 10
PROSE = re.compile(r"^\W*[#(*©]|:(\s|$)|\S+ +\S+ +\S")
TOTAL = re.compile(
    r"\b((sub)?tota\w*|sum\w*|somm[ae]|\w*gesamt\w*)\b|合計|合计|итого", re.IGNORECASE
)
JOINED = "Joined the surplus fields to the last cell on {}."
PADDED = "Took the missing last fields for blanks on {}."
# A line's number, and its cells.
Row = tuple[int, list[str]]


class Grid:
    """Iterating yields the data rows, all of one width; afterwards ``notes`` covers the others.

    Args:
        read: Yields every row from the top, each time it is called.
        separator: What stood between the fields.
        noun: What the user calls a row's place: "line" or "row".
    """

    def __init__(
        self, read: Callable[[], Iterator[Row]], separator: str = ",", noun: str = "line"
    ) -> None:
        self.read, self.separator, self.noun = read, separator, noun
        self.head = list(islice(read(), HEAD_ROWS))
        cells = [row for _, row in self.head]
        self.names, self.position, self.first_row = header.locate(cells)
        self.width = len(self.names)
        self.above = {trimmed(row) for row in cells[: self.first_row] if filled(row)}
        body = [row for row in cells[self.first_row :] if header.has_content(row)]
        self.looks = header.column_looks(body)
        self.full = [row for row in body if filled(row) > 1]
        self._lines: dict[str, list[int]] = defaultdict(list)

    @property
    def notes(self) -> list[str]:
        return [text.format(self._listed(lines)) for text, lines in self._lines.items()]

    def _listed(self, lines: list[int]) -> str:
        known = set(lines)
        starts, ends = (sorted(n for n in known if n + step not in known) for step in (-1, 1))
        runs = [f"{a}-{b}" if a < b else str(a) for a, b in zip(starts, ends, strict=True)]
        more = f", ... ({len(lines):,} in all)" * (len(runs) > LISTED_RUNS)
        return f"{self.noun}{'s' * (len(lines) > 1)} {', '.join(runs[:LISTED_RUNS])}{more}"

    def _skip(self, row: Row, why: str) -> None:
        if "".join(row[1]).strip() or (len(row[1]) > 1 and why == "empty"):
            self._lines[f"Skipped {{}}: {why}."].append(row[0])

    def __iter__(self) -> Iterator[Row]:
        for position, row in enumerate(self.head[: self.first_row]):
            if position != self.position:
                self._skip(row, "not part of the table")
        rows = islice(self.read(), self.first_row, None)
        # Rows that begin otherwise, and are whole, need no closer look.
        unusual = {row[0] for row in self.above}
        for row in self._without_footer(rows):
            cells = row[1]
            first = cells[0].strip() if len(cells) == self.width else ""
            if first[:1].isalnum() and first not in unusual:
                yield row
            elif why := self._why_not_data(cells):
                self._skip(row, why)
            else:
                yield row[0], self._fitted(row)

    def _why_not_data(self, cells: list[str]) -> str | None:
        if self.width == 1:
            # A blank is an empty line here, unless the header has one under it too.
            spaced = not cells and not self.head[self.first_row][1]
            repeated = trimmed(cells) in self.above and self.looks[0] in VALUES
            return "empty" if spaced else "a repeated header" if repeated else None
        if not filled(cells):
            return "empty"
        if trimmed(cells) in self.above:
            return "a repeated header"
        lone = len(cells) == 1 and (is_comment(cells) or self._is_prose(cells[0]))
        return "not part of the table" if lone or is_rule(cells) else None

    def _fitted(self, row: Row) -> list[str]:
        line, cells = row
        if len(trimmed(cells)) > self.width:
            self._lines[JOINED].append(line)
            return [*cells[: self.width - 1], self.separator.join(cells[self.width - 1 :])]
        if len(cells) < len(trimmed(self.names)) and self.width > 1:
            self._lines[PADDED].append(line)
        return cells[: self.width] + [""] * (self.width - len(cells))

    def _is_prose(self, cell: str) -> bool:
        """Whether this reads as a remark, as the first column's own cells do not."""
        usual = sum(bool(PROSE.search(row[0])) for row in self.full)
        return look(cell) == "text" and bool(PROSE.search(cell)) and usual <= len(self.full) / 10

    def _without_footer(self, rows: Iterator[Row]) -> Iterator[Row]:
        tail: deque[Row] = deque()
        for row in rows:
            tail.append(row)
            if len(tail) > TAIL_ROWS:
                yield tail.popleft()
        last, footer = list(tail), []
        while last and (why := self._why_footer(last)):
            footer.append((last.pop(), why))
        yield from last
        for row, why in footer[::-1]:
            self._skip(row, why)

    def _why_footer(self, rows: list[Row]) -> str | None:
        """Why the last of these rows is below the table, if it is."""
        cells = rows[-1][1]
        if not filled(cells):
            return None if self.width == len(cells) == 1 else "empty"
        if self.width == 1:
            return "not part of the table" if cells[0].startswith("```") else None
        if self._is_total(rows[-1]):
            return "a total"
        if self._fits(cells):
            return None
        # After an empty line, anything that does not fit is a footer; before, only a lone remark.
        apart = next((row for _, row in rows[::-1] if not filled(row) or self._fits(row)), cells)
        lone = len(trimmed(cells)) == 1 and (len(cells) == 1 or self._is_prose(cells[0]))
        return "not part of the table" if lone or is_rule(cells) or not filled(apart) else None

    def _fits(self, cells: list[str]) -> bool:
        """Whether a row begins like one above it, or has numbers and dates where they belong."""
        if cells[0].rstrip().endswith(":") and self._is_prose(cells[0]):
            return False
        if any(row[0] == cells[0] for row in self.full if row != cells):
            return True
        pairs = zip(cells, self.looks, strict=False)
        if any(usual in VALUES for usual in self.looks):
            return any(usual in VALUES and look(cell) == usual for cell, usual in pairs)
        return filled(cells) > 1 or (len(cells) > 1 and not self._is_prose(cells[0]))

    def _is_total(self, row: Row) -> bool:
        """A row called Total must hold a sum, or lack its words. An unnamed one needs a long sum."""
        line, cells = row
        others = [other for other in self.full if not TOTAL.search(" ".join(other[:2]))]
        named = bool(TOTAL.search(" ".join(cells[:2]))) and len(others) >= len(self.full) / 2
        if not others or not (named or (len(others) > 10 and not cells[0].strip())):
            return False
        looks = list(enumerate(self.looks[: len(cells)]))
        words = [i for i, usual in looks if usual != "number" and not cells[i].strip()]
        if named and any(all("".join(other[i : i + 1]) for other in others) for i in words):
            return True
        summed = [i for i, usual in looks if usual == "number" == look(cells[i])][-3:]
        sums = dict.fromkeys(((i, mark) for i in summed for mark in ".,"), 0.0)
        for number, other in islice(self.read(), self.first_row, None) if sums else ():
            if number < line and len(other) >= len(cells) and not TOTAL.search(other[0]):
                sums = {(i, mark): sums[i, mark] + _amount(other[i], mark) for i, mark in sums}
        return any(
            total and math.isclose(total, _amount(cells[i], mark), rel_tol=1e-3)
            for (i, mark), total in sums.items()
        )


def _amount(cell: str, mark: str) -> float:
    with suppress(ValueError):
        size = float(re.sub(rf"[^\d{mark}]", "", cell).replace(",", "."))
        return -size if re.search(r"[-(\u2212]", cell) else size
    return 0.0
