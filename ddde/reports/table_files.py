"""Output tables, written chunk by chunk. A user's text never becomes a spreadsheet formula."""

import gzip
import sys
from collections.abc import Iterable
from itertools import chain
from pathlib import Path
from typing import TextIO

import pandas as pd
import pyarrow as pa
import pyarrow.parquet
from pandas.api import types

from ddde.errors import InputError
from ddde.files import replacing

SUFFIXES = (".csv", ".tsv", ".csv.gz", ".tsv.gz", ".parquet", ".xlsx")
XLSX_ROWS = 1_048_575
SIGNED_NUMBER = r"[+-]+|[+-] ?[$€£]?[\d.,' ]+([eE][+-]?\d+)? ?[%€]?"


def check_destination(path: Path | None, *inputs: Path | None) -> None:
    """Refuse to replace a folder or an input."""
    if path and path.is_dir():
        raise InputError(f"{path} is a folder; name a file to write.")
    for source in filter(None, inputs):
        if path and (
            path.resolve() == source.resolve()
            or (path.exists() and source.exists() and path.samefile(source))
        ):
            raise InputError(
                f"{path} is also an input or output of this command; choose another name."
            )


def _defused(cells: pd.Series) -> pd.Series:
    if types.is_numeric_dtype(cells) or types.is_datetime64_any_dtype(cells):
        return cells
    text = cells.astype("str")
    return text.mask(
        text.str.match(r"\s*[=+@-]|[\t\r]") & ~text.str.fullmatch(SIGNED_NUMBER), "'" + text
    )


def _delimited(chunks: Iterable[pd.DataFrame], file: TextIO, separator: str) -> None:
    for number, chunk in enumerate(chunks):
        header = _defused(pd.Series(chunk.columns, dtype="str")).tolist()
        safe = pd.DataFrame({name: _defused(cells) for name, cells in chunk.items()})
        # With this line end the writer quotes a lone carriage return, which would start a new row.
        safe.to_csv(
            file,
            sep=separator,
            index=False,
            header=header if number == 0 else False,
            lineterminator="\r\n",
        )


def _parquet(chunks: Iterable[pd.DataFrame], path: Path) -> None:
    tables = (pa.Table.from_pandas(chunk, preserve_index=False) for chunk in chunks)
    first = next(tables)
    with pyarrow.parquet.ParquetWriter(path, first.schema, use_dictionary=False) as writer:
        for table in chain([first], tables):
            writer.write_table(table.cast(first.schema))


def _workbook(chunks: Iterable[pd.DataFrame], path: Path) -> None:
    kept = []
    for chunk in chunks:
        kept.append(chunk)
        if sum(map(len, kept)) > XLSX_ROWS:
            raise InputError(f"A worksheet holds at most {XLSX_ROWS:,} rows; write CSV or Parquet.")
    frame = pd.concat(kept)
    for name, cells in frame.items():
        if isinstance(cells.dtype, pd.DatetimeTZDtype):
            frame[name] = cells.astype("str")
        # Plain numbers become numeric cells. Padded or long ids stay text, and keep their digits.
        elif (
            types.is_string_dtype(cells)
            and cells.str.fullmatch(r"(-?(0|[1-9]\d{0,13})(\.\d+)?)?").all()
        ):
            frame[name] = pd.to_numeric(cells)
        elif types.is_integer_dtype(cells) and (cells.abs() >= 10**15).any():
            frame[name] = cells.astype("str")
    options = {"strings_to_formulas": False, "strings_to_urls": False}
    with pd.ExcelWriter(path, engine="xlsxwriter", engine_kwargs={"options": options}) as writer:
        sheet = writer.book.add_worksheet("Sheet1")
        # The option above misses array formulas, "{=...}".
        sheet.add_write_handler(
            str,
            lambda to, row, column, text, *_: to.write_string(row, column, text) if text else None,
        )
        frame.to_excel(writer, index=False)


def write(chunks: Iterable[pd.DataFrame], path: Path | None) -> None:
    """Write in the format that the path's suffix names, or CSV to standard output."""
    if path is None:
        return _delimited(chunks, sys.stdout, ",")
    name = path.name.lower()
    if not name.endswith(SUFFIXES):
        raise InputError(f"{path}: name the output with one of {', '.join(SUFFIXES)}.")
    with replacing(path) as scratch:
        if name.endswith(".parquet"):
            _parquet(chunks, scratch)
        elif name.endswith(".xlsx"):
            _workbook(chunks, scratch)
        else:
            opener = gzip.open if name.endswith(".gz") else open
            with opener(scratch, "wt", encoding="utf-8", newline="") as file:
                _delimited(chunks, file, "\t" if name.removesuffix(".gz").endswith(".tsv") else ",")
    return None
