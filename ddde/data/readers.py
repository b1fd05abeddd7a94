"""One reader for each file format. Each yields chunks of rows.

Text formats come back as text, so that cells pass through to the output as they were typed.
"""

import csv
import io
import json
import re
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
from charset_normalizer import from_bytes
from python_calamine import CalamineWorkbook

from ddde.data import cells, header
from ddde.errors import InputError

MAX_COLUMNS = 5000
CHUNK_CELLS = 2_000_000
BLOCK_BYTES = 2**24
SEPARATORS = "\t;|,"
HEAD_ROWS = 200
# Two or more numbers, other than one number with its thousands set apart.
SPACED_NUMBERS = r"(?!-?\d{1,3}( \d{3})+(\.\d+)?$)[-+.\d][-+.\de]*( [-+.\d][-+.\de]*)+"


def _delimited(path: Path) -> Iterator[pd.DataFrame]:
    with pa.input_stream(path) as stream:
        head = stream.read(BLOCK_BYTES)
    if len(head) == BLOCK_BYTES:
        head = head[: head.rfind(b"\n")]
    decoded = from_bytes(head, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1.0).best()
    if decoded is None or "\0" in str(decoded):
        raise InputError("This is not text in UTF-8, UTF-16 or Windows-1252.")
    lines = list(islice(io.StringIO(str(decoded), newline=None), HEAD_ROWS))

    def agreement(separator: str) -> int:
        width, count = header.usual_width(list(csv.reader(lines, delimiter=separator)))
        return count if width > 1 else 0

    separator = max(SEPARATORS, key=agreement)
    if (
        not agreement(separator)
        and lines
        and re.fullmatch(SPACED_NUMBERS, lines[len(lines) // 2].strip())
    ):
        separator = " "
    reader = csv.reader(lines, delimiter=separator)
    rows, line_numbers = [], [0]
    for row in reader:
        rows.append(row)
        line_numbers.append(reader.line_num)
    names, first_row = header.locate(rows)
    check_width(len(names))
    if not any(rows[first_row:]):
        raise InputError("There is a header but no rows.")

    def ragged(row: pyarrow.csv.InvalidRow) -> str:
        note = row.text.startswith(("#", "(", "```")) and row.actual_columns == 1
        return "skip" if note or not row.text.strip(SEPARATORS + " ") else "error"

    positions = [str(i) for i in range(len(names))]
    encoding = {"utf_8": "utf8", "ascii": "utf8"}.get(decoded.encoding, decoded.encoding)
    batches = pyarrow.csv.open_csv(
        path,
        pyarrow.csv.ReadOptions(
            skip_rows=line_numbers[first_row],
            column_names=positions,
            encoding=encoding,
            block_size=BLOCK_BYTES,
            use_threads=False,
        ),
        pyarrow.csv.ParseOptions(
            delimiter=separator, newlines_in_values=True, invalid_row_handler=ragged
        ),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(positions, pa.string())),
    )
    # An unclosed quote is legal CSV, and swallows the rows after it into one cell.
    field = f"[^\\n{separator}]*"
    swallowed = rf"\n(?:(?:{field}[{separator}]){{{min(len(names) - 1, 100)}}}.*\n){{2}}"
    for batch in batches:
        frame = batch.to_pandas().set_axis(names, axis=1)
        for _, column in frame.items():
            broken = column[column.str.contains("\n", regex=False)]
            if len(broken) and (bad := broken.str.contains(swallowed)).any():
                cells.refuse(broken, bad, "opens a quote that runs over the rows below it")
        yield _data_rows(frame)


def _data_rows(frame: pd.DataFrame) -> pd.DataFrame:
    """Without what a spreadsheet adds to a table: rows of blanks or dashes, and a closing total."""
    extra = np.ones(len(frame), dtype=bool)
    for _, column in frame.items():
        if extra.any():
            extra &= (column.isna() | (column.astype("str").str.strip(" -") == "")).to_numpy()
    frame = frame[~extra] if extra.any() else frame
    totals = (
        frame.iloc[:, 0].astype("str").str.fullmatch(r" *((grand )?totals?|sum):? *", case=False)
    )
    closes = len(frame) > 1 and totals.sum() == 1 and totals.iloc[-1]
    return frame[:-1] if closes and (len(frame) > 10 or (frame.iloc[-1] == "").any()) else frame


def _workbook(path: Path) -> Iterator[pd.DataFrame]:
    book = CalamineWorkbook.from_path(path)
    # The largest sheet: the first is often a cover.
    sheets = [book.get_sheet_by_name(name, load_merged_cells=False) for name in book.sheet_names]
    grid = [
        [int(cell) if isinstance(cell, float) and cell.is_integer() else cell for cell in row]
        for row in max(sheets, key=lambda sheet: sheet.height * sheet.width).to_python()
    ]
    names, first_row = header.locate([[str(cell) for cell in row] for row in grid[:HEAD_ROWS]])
    frame = _data_rows(pd.DataFrame(grid[first_row:], columns=names, dtype=object))
    typed = frame.mask(frame == "").convert_dtypes()
    yield pd.concat(
        [column.astype("str") if column.dtype == object else column for _, column in typed.items()],
        axis=1,
    )


def _parquet(path: Path) -> Iterator[pd.DataFrame]:
    file = pyarrow.parquet.ParquetFile(path, pre_buffer=False, buffer_size=2**20)
    check_width(len(file.schema_arrow))
    for batch in file.iter_batches(CHUNK_CELLS // len(file.schema_arrow), use_threads=False):
        # Nullable integers: as floats, long ids with a blank among them would lose digits.
        frame = batch.to_pandas(types_mapper={pa.int64(): pd.Int64Dtype()}.get)
        named = [name for name in frame.index.names if name is not None and name not in frame]
        yield frame.reset_index(named) if named else frame


def _json_lines(path: Path) -> Iterator[pd.DataFrame]:
    def records() -> Iterator[dict[str, Any]]:
        with io.TextIOWrapper(pa.input_stream(path), encoding="utf-8-sig") as lines:
            for number, line in enumerate(lines, 1):
                if not line.strip():
                    continue
                if not line.lstrip().startswith("{") or not line.rstrip().endswith("}"):
                    raise InputError(
                        f"Line {number} is not one JSON object; JSON Lines has one a line."
                    )
                # As text, like a CSV's cells: a column's type cannot then change between chunks.
                yield json.loads(line, parse_int=str, parse_float=str)

    columns, rows = list({key: None for record in records() for key in record}), records()
    check_width(len(columns))
    while chunk := list(islice(rows, CHUNK_CELLS // max(len(columns), 40))):
        yield pd.DataFrame(chunk, columns=columns, dtype=object).astype("str")


def _numpy(path: Path) -> Iterator[pd.DataFrame]:
    array = np.load(path, mmap_mode="r")
    if array.ndim not in (1, 2):
        raise InputError(f"The array has shape {array.shape}; a table has rows and columns.")
    rows = max(1, CHUNK_CELLS * len(array) // max(array.size, 1))
    for start in range(0, len(array), rows):
        yield pd.DataFrame(np.array(array[start : start + rows])).rename(columns=str)


READERS: dict[str, Callable[[Path], Iterator[pd.DataFrame]]] = {
    ".parquet": _parquet,
    ".pq": _parquet,
    ".npy": _numpy,
    ".jsonl": _json_lines,
    ".json": _json_lines,
    ".ndjson": _json_lines,
    ".xlsx": _workbook,
    ".xls": _workbook,
    ".ods": _workbook,
}


def check_width(count: int) -> None:
    if count > MAX_COLUMNS:
        raise InputError(f"There are {count:,} columns; the limit is {MAX_COLUMNS:,}.")


def reader_for(path: Path) -> Callable[[Path], Iterator[pd.DataFrame]]:
    return READERS.get(Path(path.name.lower().removesuffix(".gz")).suffix, _delimited)
