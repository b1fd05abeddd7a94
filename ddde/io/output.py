"""Output tables, written chunk by chunk. A user's text never becomes a spreadsheet formula."""

import csv
import gzip
import io
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from ddde.errors import InputError
from ddde.io.arrow import as_text, decoded, is_text
from ddde.io.cell_patterns import UNIT
from ddde.io.files import replacing
from ddde.io.text.dialect import BYTE_ORDER_MARK, Dialect

SUFFIXES = (".csv", ".tsv", ".csv.gz", ".tsv.gz", ".parquet", ".xlsx")
XLSX_ROWS = 1_048_575
WRITTEN_CELLS = 200_000
FORMULA = r"^(\s*[=+@-]|[\t\r])"
# Signs alone, or a signed amount with its unit, can call or refer to nothing.
HARMLESS = rf"(?i)^([+-]+|[+-]inf| *[+-]\pZ?\p{{Sc}}?[\d.,'\pZ]+(e[+-]?\d+)?\pZ?({UNIT}|[\pL°%²³\p{{Sc}}]*))$"


def _may_hold_formulas(cells: pa.ChunkedArray) -> bool:
    if not is_text(decoded(cells).type):
        return False
    # Most columns hold plain numbers, which Arrow checks many times faster than a pattern.
    with suppress(pa.ArrowException):
        cells.cast(pa.float64())
        return False
    return bool(pc.any(pc.match_substring_regex(decoded(cells), FORMULA)).as_py())


def _guarded(cells: pa.ChunkedArray, decimal: str = ".") -> pa.ChunkedArray:
    text = as_text(cells)
    if decimal != "." and pa.types.is_floating(cells.type):
        return pc.replace_substring(text, ".", decimal)
    if _may_hold_formulas(cells):
        risky, harmless = (pc.match_substring_regex(text, each) for each in (FORMULA, HARMLESS))
        text = pc.if_else(pc.and_not(risky, harmless), pc.utf8_replace_slice(text, 0, 0, "'"), text)
    return text


def _defused(cells: pa.ChunkedArray, decimal: str = ".") -> list[str | None]:
    return list(_guarded(cells, decimal).to_numpy())


def csv_cells(table: pa.Table) -> list[list[str]]:
    """Return the header and each row as text, guarded as :func:`write` would guard them."""
    header = _defused(pa.chunked_array([table.column_names]))
    rows = zip(*map(_defused, table.columns), strict=True)
    return [[cell or "" for cell in row] for row in (header, *rows)]


def _delimited(chunks: Iterable[pa.Table], file: Any, separator: str, decimal: str) -> None:
    def write_rows(rows: Iterable[Iterable[str | None]]) -> None:
        # With CSV's own line end the writer quotes a lone carriage return too.
        csv.writer(text := io.StringIO(), delimiter=separator).writerows(rows)
        file.write(text.getvalue().encode())

    for number, chunk in enumerate(chunks):
        if number == 0:
            write_rows([_defused(pa.chunked_array([chunk.column_names]))])
        size = WRITTEN_CELLS // min(chunk.num_columns, 200)
        for start in range(0, len(chunk), size):
            columns = chunk[start : start + size].columns
            write_rows(zip(*(_defused(cells, decimal) for cells in columns), strict=True))


def _parquet(chunks: Iterable[pa.Table], path: Path) -> None:
    first = next(rest := iter(chunks))
    with pq.ParquetWriter(path, first.schema, use_dictionary=False) as writer:
        for chunk in chain([first], rest):
            writer.write_table(chunk if chunk.schema == first.schema else chunk.cast(first.schema))


def check_format(path: Path | None, rows: int = 0) -> None:
    """Refuse, before any work is done, an output that cannot be written."""
    if path and not path.name.lower().endswith(SUFFIXES):
        raise InputError(f"{path}: name the output with one of {', '.join(SUFFIXES)}.")
    if path and path.suffix.lower() == ".xlsx" and rows > XLSX_ROWS:
        raise InputError(f"A worksheet holds at most {XLSX_ROWS:,} rows; write CSV or Parquet.")


def write(chunks: Iterable[pa.Table], path: Path | None, decimal: str = ".") -> None:
    """Write in the format that the path's suffix names, or CSV to standard output.

    Text is UTF-8, and its floats have the ``decimal`` mark.
    """
    if path is None:
        sys.stdout.flush()
        _delimited(chunks, sys.stdout.buffer, ",", decimal)
        sys.stdout.buffer.flush()
        return
    check_format(path)
    name = path.name.lower()
    with replacing(path) as scratch:
        if name.endswith(".parquet"):
            _parquet(chunks, scratch)
        elif name.endswith(".xlsx"):
            from ddde.io import xlsx_writer

            whole = pa.concat_tables(chunks, promote_options="permissive")
            check_format(path, len(whole))
            xlsx_writer.write(whole, scratch)
        else:
            with (gzip.open if name.endswith(".gz") else open)(scratch, "wb") as file:
                separator = "\t" if name.removesuffix(".gz").endswith(".tsv") else ","
                _delimited(chunks, file, separator, decimal)


class Edit(NamedTuple):
    """Some of a file's rows, and the same with changed cells and perhaps further columns at the end."""

    before: pa.Table
    after: pa.Table


def _header(edit: Edit, dialect: Dialect) -> str:
    names = dialect.quoted(_guarded(pa.chunked_array([edit.after.column_names]))).to_pylist()
    # A column is renamed if it has the name of one that is added.
    columns = zip(
        dialect.header or (), edit.before.column_names, edit.after.column_names, strict=False
    )
    for place, (written, old, new) in enumerate(columns):
        if old == new:
            names[place] = written
    return dialect.separator.join(names) + dialect.newline


def _edited_lines(edit: Edit, dialect: Dialect, decimal: str) -> Iterator[str]:
    """Yield each row's line. Only new cells get the guard against formulas."""
    columns = [_guarded(cells, decimal).cast(pa.string()) for cells in edit.after.columns]
    for place, cells in enumerate(edit.before.columns):
        old = as_text(cells).cast(pa.string())
        new = as_text(edit.after.column(place)).cast(pa.string())
        columns[place] = pc.if_else(pc.fill_null(pc.equal(old, new), False), old, columns[place])
    return dialect.lines(columns)


def _copied_lines(edits: Iterator[Edit], dialect: Dialect, decimal: str) -> Iterator[str]:
    """Yield the lines of a copy. With further columns it is another table, which the old remarks would not fit."""
    first = next(edits)
    rows = (
        line for edit in chain([first], edits) for line in _edited_lines(edit, dialect, decimal)
    )
    if first.after.num_columns > first.before.num_columns:
        return chain([_header(first, dialect)], rows)
    header = [] if dialect.header is None else [_header(first, dialect)]
    return dialect.with_skipped(chain(header, rows))


def write_copy(
    edits: Iterable[Edit], path: Path | None, dialect: Dialect | None, decimal: str = "."
) -> None:
    """Write an edited copy of a file. In the file's own format, only the new cells differ from it."""
    if path is None or dialect is None or not dialect.suits(path.name):
        write((edit.after for edit in edits), path, decimal)
        return
    opener: Any = gzip.open if path.name.lower().endswith(".gz") else open
    with (
        replacing(path) as scratch,
        opener(scratch, "wt", encoding=dialect.encoding, newline="") as file,
    ):
        file.write(BYTE_ORDER_MARK if dialect.has_mark else "")
        try:
            file.writelines(_copied_lines(iter(edits), dialect, decimal))
        except UnicodeEncodeError as error:
            raise InputError(
                f"{path}: a new cell does not exist in the file's encoding ({error})."
            ) from error
