"""How a separated file was written, so that a copy of it can be written alike."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Self

import pyarrow as pa
import pyarrow.compute as pc

from ddde.io.raw_file import File
from ddde.io.text.grid import Grid

SURVEYED_LINES = 2000
BYTE_ORDER_MARK = "\ufeff"
# More unquoted texts than this in a column are no markers of a missing value.
MOST_BARE = 2


def _fields(line: str, separator: str) -> list[str]:
    """Split one line, and leave each field's quotes on it."""
    bar = re.escape(separator)
    return re.findall(rf'(?:^|{bar})("(?:[^"]|"")*"|[^{bar}]*)', line.rstrip("\r\n"))


@dataclass
class Dialect:
    """The conventions of one file.

    Attributes:
        header: The header's fields as they were written, or None if there was none.
        bare: For each column whose cells are quoted though they need not be, the texts that are not.
        skipped: See :class:`Grid`, which fills it in as the file is read.
    """

    suffix: str
    separator: str
    encoding: str
    has_mark: bool
    newline: str
    header: list[str] | None
    bare: dict[int, list[str]]
    skipped: dict[int, list[list[str]]]

    @classmethod
    def of(cls, file: File, grid: Grid) -> Self | None:
        """Return None for a layout that is not CSV, such as aligned columns."""
        if not (grid.is_csv or grid.width == 1):
            return None
        lines = list(islice(file.lines(), SURVEYED_LINES))
        encoding = file.encoding or "utf_8"
        with file.open() as stream:
            has_mark = stream.read(3) == BYTE_ORDER_MARK.encode() and "sig" not in encoding
        header = None
        if grid.position is not None:
            header = _fields(lines[grid.head[grid.position][0] - 1], grid.separator)
        start = grid.head[grid.first_row][0] - 1 if grid.head[grid.first_row :] else len(lines)
        rows = (_fields(line, grid.separator) for line in lines[start:])
        bare = {}
        for place, column in enumerate(
            zip(*(row for row in rows if len(row) == grid.width), strict=True)
        ):
            unquoted = {cell for cell in column if not cell.startswith('"')}
            needless = (cell[1:-1] for cell in column if cell.startswith('"'))
            if len(unquoted) <= MOST_BARE and any(
                '"' not in each and grid.separator not in each for each in needless
            ):
                bare[place] = sorted(unquoted)
        newline = "\r\n" if lines[0].endswith("\r\n") else "\n"
        suffix = "".join(file.path.suffixes[-2:]).lower().removesuffix(".gz")[-4:]
        return cls(suffix, grid.separator, encoding, has_mark, newline, header, bare, grid.skipped)

    def of_columns(self, places: Sequence[int]) -> Self:
        """Return the dialect of a copy that has only these columns."""
        header = self.header
        if header:
            is_whole = len(header) > max(places, default=0)
            header = [header[place] for place in places] if is_whole else []
        bare = {new: self.bare[old] for new, old in enumerate(places) if old in self.bare}
        skipped = {
            passed: [[cell for at, cell in enumerate(row) if cell or at in places] for row in rows]
            for passed, rows in self.skipped.items()
        }
        return replace(self, header=header, bare=bare, skipped=skipped)

    def suits(self, name: str) -> bool:
        """Say whether an output of this name asks for this file's format."""
        suffix = name.lower().removesuffix(".gz")[-4:]
        usual = ".tsv" if self.separator == "\t" else ".csv"
        return suffix == self.suffix or (suffix == usual and self.suffix not in (".csv", ".tsv"))

    def quoted(self, cells: pa.ChunkedArray, place: int | None = None) -> pa.ChunkedArray:
        """Quote the text cells that need it, and those that the column at ``place`` would."""
        cells = pc.fill_null(cells.cast(pa.string()), "")
        needed = pc.match_substring_regex(cells, f'["\r\n{re.escape(self.separator)}]')
        if place in self.bare:
            needed = pc.or_(
                needed, pc.invert(pc.is_in(cells, pa.array(self.bare[place], pa.string())))
            )
        doubled = pc.binary_join_element_wise('"', pc.replace_substring(cells, '"', '""'), '"', "")
        return pc.if_else(needed, doubled, cells)

    def lines(self, columns: Sequence[pa.ChunkedArray]) -> Iterator[str]:
        quoted = [self.quoted(cells, place) for place, cells in enumerate(columns)]
        for line in pc.binary_join_element_wise(*quoted, self.separator).to_pylist():
            # An empty line would not be read as a row.
            yield (line or '""') + self.newline

    def _skipped_lines(self, passed: int) -> Iterator[str]:
        needs_quotes = re.compile(f'^"|[\r\n{re.escape(self.separator)}]')
        for cells in self.skipped.get(passed, ()):
            fields = (
                '"{}"'.format(cell.replace('"', '""')) if needs_quotes.search(cell) else cell
                for cell in cells
            )
            yield self.separator.join(fields) + self.newline

    def with_skipped(self, lines: Iterable[str]) -> Iterator[str]:
        """Put the file's titles, remarks and totals back among the lines of its header and its rows."""
        yield from self._skipped_lines(0)
        for passed, line in enumerate(lines, 1):
            yield line
            if passed in self.skipped:
                yield from self._skipped_lines(passed)
