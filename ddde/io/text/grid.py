"""The data among the rows of a text file or a worksheet, and an account of the rest."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from itertools import islice

from ddde.io.cell_patterns import VALUES, look
from ddde.io.text import header
from ddde.io.text.footers import Body
from ddde.io.text.header import filled, is_rule, trimmed

HEAD_ROWS = 200
TAIL_ROWS = 50
LISTED_RUNS = 10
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
        self.read = read
        self.separator = separator
        self.noun = noun
        # Whether each line is split as CSV, with nothing trimmed.
        self.is_csv = False
        self.head = list(islice(read(), HEAD_ROWS))
        cells = [row for _, row in self.head]
        self.names, self.position, self.first_row = header.locate(cells)
        self.width = len(self.names)
        self.above = {_plain(row) for row in cells[: self.first_row] if filled(row)}
        body = [
            row
            for row in cells[self.first_row :]
            if filled(row)
            and not is_rule(row)
            and (len(row) >= self.width or not header.is_comment(row))
        ]
        self.body = Body(body or [self.names], self.width)
        # The rows that are no data, by how many come before them of the header and the data rows.
        self.skipped: dict[int, list[list[str]]] = defaultdict(list)
        self._distinct: dict[tuple[str, ...], list[str]] = {}
        self._passed = 0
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
        # Equal rows share a list, since a sheet can have a million empty ones.
        self.skipped[self._passed].append(self._distinct.setdefault(tuple(row[1]), row[1]))
        if "".join(row[1]).strip() or (len(row[1]) > 1 and why == "empty"):
            self._lines[f"Skipped {{}}: {why}."].append(row[0])

    def _rows(self) -> Iterator[Row]:
        return islice(self.read(), self.first_row, None)

    @property
    def unusual(self) -> set[str]:
        """Whole rows that begin otherwise, and with a letter or a digit last, need no closer look."""
        return {row[0] for row in self.above}

    def __iter__(self) -> Iterator[Row]:
        return self.data(self._rows())

    def data(self, rows: Iterator[Row], taken: int = 0) -> Iterator[Row]:
        """Yield the data among the ``rows`` under the header, which follow some plain ones that were ``taken``."""
        for position, row in enumerate(self.head[: self.first_row]):
            if position == self.position:
                self._passed += 1
            else:
                self._skip(row, "not part of the table")
        self._passed += taken
        unusual = self.unusual
        cells = self.names
        for row in self._without_footer(rows):
            above, cells = cells, row[1]
            first = cells[0].strip().lower() if len(cells) == self.width else ""
            if first[-1:].isalnum() and first not in unusual:
                self._passed += 1
                yield row
            elif why := self._why_not_data(cells):
                # A double-spaced file would fill the memory with its empty lines.
                if cells:
                    self._skip(row, why)
            elif not filled(above) and self._heads_wider_table(cells):
                raise header.several_tables(cells)
            else:
                self._passed += 1
                yield row[0], self._fitted(row)

    def _heads_wider_table(self, cells: list[str]) -> bool:
        return filled(cells) > self.width and not {*map(look, cells)} & {*VALUES}

    def _why_not_data(self, cells: list[str]) -> str | None:
        if not filled(cells):
            # In one column it is a blank, unless the header has an empty line under it too.
            blank = self.width == 1 and (cells or self.head[self.first_row][1])
            return None if blank else "empty"
        # In a lone column of text, a header or a rule could be a cell.
        stands_out = self.width > 1 or self.body.looks[0] in VALUES
        if stands_out and _plain(cells) in self.above:
            return "a repeated header"
        ruled = stands_out and is_rule(cells)
        return "not part of the table" if ruled or self.body.is_remark(cells) else None

    def _fitted(self, row: Row) -> list[str]:
        line, cells = row
        if len(trimmed(cells)) > self.width:
            self._lines["Joined the surplus fields to the last cell on {}."].append(line)
            return [*cells[: self.width - 1], self.separator.join(cells[self.width - 1 :])]
        if len(cells) < len(trimmed(self.names)) and self.width > 1:
            self._lines["Took the missing last fields for blanks on {}."].append(line)
        return cells[: self.width] + [""] * (self.width - len(cells))

    def _without_footer(self, rows: Iterator[Row]) -> Iterator[Row]:
        tail: deque[Row] = deque()
        for row in rows:
            tail.append(row)
            if len(tail) > TAIL_ROWS:
                yield tail.popleft()
        last = list(tail)
        footer = []
        while last and (why := self._why_footer(last)):
            footer.append((last.pop(), why))
        yield from last
        for row, why in footer[::-1]:
            self._skip(row, why)

    def _why_footer(self, rows: list[Row]) -> str | None:
        """Why the last of these rows is below the table, if it is."""
        line, cells = rows[-1]
        if not filled(cells):
            return None if self.width == len(cells) == 1 else "empty"
        if self.body.is_total(cells, (row for number, row in self._rows() if number < line)):
            return "a total"
        # The nearest line above that would stay, even after an empty one.
        stays = (
            row
            for _, row in rows[::-1]
            if not (filled(row) and self.body.is_remark(row, True, True))
        )
        apart = not filled(next(stays, cells))
        is_below = is_rule(cells) or self.body.is_remark(cells, True, apart)
        return "not part of the table" if is_below else None


def _plain(cells: list[str]) -> tuple[str, ...]:
    return tuple(cell.lower() for cell in trimmed(cells))
