"""A large separated file, split by Arrow for as long as its lines are plainly whole rows."""

import io
from collections.abc import Collection, Generator, Iterator
from itertools import chain, islice

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv

from ddde.io.arrow import BATCH_CELLS
from ddde.io.text import separators
from ddde.io.text.grid import TAIL_ROWS, Grid, Row


def _plain_rows(
    lines: list[str], separator: str, width: int, unusual: Collection[str]
) -> pa.Table | None:
    """The lines' cells, unless any line needs a closer look: as one does that begins with one of ``unusual``."""
    text = "".join(lines).encode(errors="surrogatepass")
    names = [*map(str, range(width))]
    try:
        table = arrow_csv.read_csv(
            io.BytesIO(text),
            arrow_csv.ReadOptions(column_names=names, use_threads=False, block_size=len(text) + 1),
            arrow_csv.ParseOptions(delimiter=separator, ignore_empty_lines=False),
            arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )
    except pa.ArrowException:
        return None
    first = pc.utf8_lower(pc.utf8_trim_whitespace(table[0]))
    usual = pc.and_not(
        pc.utf8_is_alnum(pc.utf8_slice_codeunits(first, -1)),
        pc.is_in(first, pa.array([*unusual], pa.string())),
    )
    if len(table) != len(lines) or not pc.all(usual).as_py():
        return None
    if b'"' in text:
        # Arrow forgives a quote in the wrong place, and only whole quoted cells are read alike by both.
        cell = rf'(?:"(?:[^"\r\n]|"")*"|[^"\x{ord(separator):02x}\r\n]*)'
        whole = pc.match_substring_regex(
            pa.array(lines), rf"^{cell}(?:\x{ord(separator):02x}{cell})*\r?\n?$"
        )
        return table if pc.all(whole).as_py() else None
    return table


def leading(
    grid: Grid, lines: Iterator[str], schema: pa.Schema
) -> Generator[pa.Table, None, Iterator[Row]]:
    """Yield the plain rows at the top, short of any footer, and return the rows that are left."""
    if not (
        grid.is_csv and grid.separator.isascii() and grid.width > 1 and grid.head[grid.first_row :]
    ):
        return iter(grid)
    done = start = grid.head[grid.first_row][0] - 1
    size = max(BATCH_CELLS // max(grid.width, 25), 2 * TAIL_ROWS)
    block = list(islice(lines, done, done + size))
    while len(after := list(islice(lines, size))) == size:
        if (table := _plain_rows(block, grid.separator, grid.width, grid.unusual)) is None:
            break
        yield pa.table(table.columns, schema=schema)
        block = after
        done = done + size
    rest = separators.AS_CSV[grid.separator](chain(block, after, lines))
    return grid.data(((done + number, cells) for number, cells in rest), done - start)
