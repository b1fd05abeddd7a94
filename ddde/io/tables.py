"""A table of any size and origin, as chunks of Arrow cells with distinct column names."""

import csv
import shutil
import sys
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import SpooledTemporaryFile, TemporaryDirectory
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from python_calamine import CalamineError

from ddde.arrays import Array
from ddde.errors import InputError, NoRowsError
from ddde.io import formats, parquet, workbooks
from ddde.io.arrow import MAX_CELL_LENGTH, check_width, distinct, durations, is_text
from ddde.io.locations import is_url
from ddde.io.raw_file import File
from ddde.io.text.dialect import Dialect

STANDARD_INPUT = "-"
CHUNK_CELLS = 2_000_000
CHUNK_BYTES = 2**26
BAD_FILE = (
    ValueError,
    OSError,
    TypeError,
    LookupError,
    csv.Error,
    CalamineError,
    pa.ArrowException,
)


class Chunk(NamedTuple):
    """Some rows' cells, and their positions among the table's data rows, counted from 0."""

    cells: pa.Table
    rows: Array


def _plain(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """Convert the types that few of Arrow's functions and writers take."""
    if cells.type == pa.string_view():
        return cells.cast(pa.large_string())
    return durations(cells) if pa.types.is_interval(cells.type) else cells


def _tidy(batch: pa.Table) -> pa.Table:
    check_width(batch.num_columns)
    columns = [*map(_plain, batch.columns)]
    named = zip(batch.schema, distinct(batch.column_names), columns, strict=True)
    fields = [own.with_name(name).with_type(cells.type) for own, name, cells in named]
    batch = pa.table(columns, schema=pa.schema(fields))
    for name, cells in zip(batch.column_names, batch.columns, strict=True):
        if is_text(cells.type) and (pc.max(pc.utf8_length(cells)).as_py() or 0) > MAX_CELL_LENGTH:
            raise InputError(
                f"A cell of {name!r} is over the limit of {MAX_CELL_LENGTH:,} characters."
            )
    return batch


@dataclass
class Table:
    """Rows that can be gone through any number of times. ``notes`` say what reading left out."""

    batches: Callable[[], Iterable[pa.Table]]
    notes: list[str] = field(default_factory=list)
    dialect: Dialect | None = None

    @classmethod
    def of(cls, cells: pa.Table) -> "Table":
        tidy = _tidy(cells)
        return cls(lambda: [tidy])

    def chunks(self) -> Iterator[Chunk]:
        """All rows, in order."""
        held = None
        start = 0
        for batch in self.batches():
            held = batch if held is None else pa.concat_tables([held, batch])
            size = max(CHUNK_CELLS // max(held.num_columns, 10), 1)
            while len(held) > size or (len(held) > 1 and held.nbytes > CHUNK_BYTES):
                cells = held[: min(size, len(held) - 1)]
                yield Chunk(cells, start + np.arange(len(cells)))
                held = held[len(cells) :]
                start = start + len(cells)
        if held is not None:
            yield Chunk(held, start + np.arange(len(held)))

    def sample(self, max_cells: int, seed: int) -> tuple[Chunk, int]:
        """All rows, or a uniform sample of about ``max_cells`` cells, in order; and the row count.

        Each row draws a ticket, and the lowest tickets stay, so chunks play no part.
        """
        rng = np.random.default_rng(seed)
        cut = 1.0
        total = 0
        kept: list[tuple[pa.Table, Array, Array]] = []

        def lowest(limit: int) -> tuple[pa.Table, Array, Array]:
            parts, rows, tickets = zip(*kept, strict=True)
            whole = pa.concat_tables(parts), np.concatenate(rows), np.concatenate(tickets)
            if len(whole[0]) <= limit:
                return whole
            keep = np.sort(np.argpartition(whole[2], limit)[:limit])
            return whole[0].take(keep), whole[1][keep], whole[2][keep]

        for cells, rows in self.chunks():
            limit = max_cells // max(cells.num_columns, 10)
            total = total + len(rows)
            tickets = rng.random(len(rows))
            lucky = tickets < cut
            kept.append((cells if cut == 1 else cells.filter(lucky), rows[lucky], tickets[lucky]))
            if sum(len(part[1]) for part in kept) > 1.25 * limit:
                kept = [lowest(limit)]
                cut = kept[0][2].max()
        return Chunk(*lowest(limit)[:2]), total


@contextmanager
def _blaming(path: Path) -> Iterator[None]:
    name = "Standard input" if str(path) == STANDARD_INPUT else path
    try:
        yield
    except NoRowsError as error:
        raise NoRowsError(f"{name}: {error}") from error
    except UnicodeError as error:
        raise InputError(f"{name}: {error}. Name its encoding, as in --encoding cp1252.") from error
    except BAD_FILE as error:
        raise InputError(f"{name}: {str(error)[:300]}") from error


def _spooled(batches: Iterable[pa.Table], source: File) -> Table:
    """Keep what was parsed, in memory or an unnamed file, so that no text is parsed twice.

    A column with neither a name nor a cell comes from a trailing separator, and is left out.
    """
    file, writer, empty = SpooledTemporaryFile(CHUNK_BYTES), None, set()  # noqa: SIM115
    rows = 0
    for batch in batches:
        tidy = _tidy(batch)
        if writer is None:
            empty = {i for i, name in enumerate(batch.column_names) if not name}
            options = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)
            writer = pa.ipc.new_file(file, tidy.schema, options=options)
        empty = {i for i in empty if set(batch.column(i).unique().to_pylist()) <= {"", None}}
        writer.write_table(tidy)
        rows += len(tidy)
    if writer is None or not rows:
        raise NoRowsError("There are no rows.")
    writer.close()
    stored = pa.ipc.open_file(file)
    kept = [i for i in range(len(stored.schema)) if i not in empty]
    parts = range(stored.num_record_batches)
    table = Table(
        lambda: (pa.table(stored.get_batch(i).select(kept)) for i in parts),
        source.notes,
        source.dialect and source.dialect.of_columns(kept),
    )
    weakref.finalize(table.batches, file.close)
    return table


def check_exists(path: Path) -> None:
    if str(path) != STANDARD_INPUT and not is_url(path) and not path.exists():
        raise InputError(f"{path}: There is no such file or folder.")


def open_table(
    path: Path,
    encoding: str | None = None,
    sheet: str | None = None,
    table: str | None = None,
    query: str | None = None,
) -> Table:
    """Open a file, a folder of Parquet files, a pipe, "-" for standard input, or a database."""
    check_exists(path)
    piped = str(path) == STANDARD_INPUT
    with _blaming(path), TemporaryDirectory() as scratch:
        if piped and sys.stdin.isatty():
            raise InputError("Pipe a table into this command.")
        file = File(path, encoding, sheet, table, query)
        if piped or not (path.is_file() or path.is_dir() or is_url(path)):
            file.path = Path(scratch, "piped")
            source = nullcontext(sys.stdin.buffer) if piped else path.open("rb")
            with source as stream, file.path.open("wb") as copy:
                shutil.copyfileobj(stream, copy)
        if file.path.is_file() and not file.path.stat().st_size:
            raise InputError("It is empty.")
        reader = formats.reader_for(file)
        if sheet is not None and reader is not workbooks.read:
            raise InputError("--sheet is for workbooks.")
        if (table, query) != (None, None) and reader not in formats.DATABASES:
            raise InputError("--table and --query are for databases, and this is none.")
        if file.path != path or reader not in (parquet.read, formats.numpy):
            return _spooled(reader(file), file)
        if next(reader(file), None) is None:
            raise NoRowsError("There are no rows.")

    def batches() -> Iterator[pa.Table]:
        with _blaming(path):
            yield from map(_tidy, reader(file))

    return Table(batches)
