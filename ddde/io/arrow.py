"""Cells as Arrow: from a program's frames, as text, and beside the columns that a task adds."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.api import types

from ddde.errors import InputError

MAX_COLUMNS = 5000
MAX_CELL_LENGTH = 10_000_000
BATCH_CELLS = 500_000
# Marks a column that is text only because its file has no types.
UNTYPED = {b"ddde": b"untyped"}
PLAIN_OBJECTS = ("bytes", "boolean", "integer", "floating", "decimal", "timedelta", "date")


def check_width(count: int) -> None:
    if count > MAX_COLUMNS:
        raise InputError(f"There are {count:,} columns; the limit is {MAX_COLUMNS:,}.")


@lru_cache(MAX_COLUMNS)
def name_key(name: object) -> str:
    """What two spellings of a column's name have in common. A header may be written as a comment."""
    return re.sub(r"^[#/]+|[\s_-]+", "", str(name)).casefold()


def distinct(names: list[str]) -> list[str]:
    """Named as pandas would: an empty name is "Unnamed: 3", and a second "note" is "note.1"."""
    result = dict[str, None]()
    taken = set(names)
    copies = Counter[str]()
    for position, name in enumerate(names):
        new = name = name or f"Unnamed: {position}"
        while new in result or (new != name and new in taken):
            copies[name] += 1
            new = f"{name}.{copies[name]}"
        result[new] = None
    return list(result)


def _column(cells: pd.Series) -> pa.Array:
    if cells.dtype != object or types.infer_dtype(cells) in PLAIN_OBJECTS:
        try:
            array = pa.array(cells, from_pandas=True)
            held = cells.dtype.categories.dtype if cells.dtype == "category" else cells.dtype
            if not isinstance(held, pd.PeriodDtype | pd.IntervalDtype):
                return array
        except (pa.ArrowException, OverflowError, TypeError):
            pass
    return pa.array(cells.astype("str"), from_pandas=True)


def from_frame(rows: Any) -> pa.Table | None:
    """A pandas, polars or Arrow frame, or records; None for rows without column names."""
    if type(rows) is dict:
        rows = [rows] if all(map(types.is_scalar, rows.values())) else pd.DataFrame(rows)
    if isinstance(rows, Iterator) and not isinstance(rows, pa.RecordBatchReader):
        rows = list(rows)
    if isinstance(rows, list | tuple) and rows:
        if all(isinstance(row, Mapping) for row in rows):
            rows = pd.DataFrame([dict(row) for row in rows], dtype=object)
        elif all(hasattr(row, "_fields") for row in rows):
            rows = pd.DataFrame(list(rows), dtype=object)
    if isinstance(rows, np.ndarray) and rows.dtype.names:
        rows = pd.DataFrame(rows)
    if isinstance(rows, pd.DataFrame):
        check_width(rows.shape[1])
        if len(rows) == 1 and set(rows.dtypes) == {np.dtype(float)}:
            # Taking pandas's columns one by one would be a tenth of the time to score a lone row.
            return pa.table(
                [pa.array(c, from_pandas=True) for c in rows.to_numpy().T],
                [*map(str, rows.columns)],
            )
        return pa.table([_column(cells) for _, cells in rows.items()], [*map(str, rows.columns)])
    if isinstance(rows, pa.Table | pa.RecordBatch | pa.RecordBatchReader):
        return pa.table(rows)
    import narwhals

    frame = narwhals.from_native(rows, pass_through=True)
    named = isinstance(frame, narwhals.DataFrame | narwhals.LazyFrame)
    return frame.lazy().collect().to_arrow() if named else None


def text_of(cell: Any) -> str | None:
    """One Python value as text: JSON if it is nested, and hexadecimal if it is bytes."""
    if isinstance(cell, list | dict):
        return json.dumps(cell, ensure_ascii=False, default=text_of)
    return cell.hex() if isinstance(cell, bytes) else None if cell is None else str(cell)


def is_text(kind: pa.DataType) -> bool:
    return bool(pa.types.is_string(kind) or pa.types.is_large_string(kind))


def decoded(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    return cells.cast(cells.type.value_type) if pa.types.is_dictionary(cells.type) else cells


def durations(intervals: pa.ChunkedArray) -> pa.ChunkedArray:
    """Convert SQL intervals. A month has 30 days, as it does when a database compares two."""
    microseconds = [
        None
        if each is None
        else (30 * each.months + each.days) * 86_400_000_000 + each.nanoseconds // 1000
        for each in intervals.to_pylist()
    ]
    return pa.chunked_array([microseconds], pa.duration("us"))


def python_values(cells: pa.ChunkedArray) -> list[Any]:
    """The cells as Python's own values, or as text if a date lies outside its years 1 to 9999."""
    try:
        return list(cells.to_pylist())
    except OverflowError:
        return list(cells.cast(pa.string()).to_pylist())


def as_text(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """Any column as text that keeps every digit. A cell's text depends on no other cell."""
    cells = decoded(cells)
    if is_text(cells.type) or pa.types.is_integer(cells.type):
        return cells.cast(pa.large_string())
    if pa.types.is_boolean(cells.type):
        return pc.if_else(cells, "True", "False")
    if cells.type in (pa.float32(), pa.float64()):
        text = pc.if_else(pc.is_nan(cells), None, cells).cast(pa.string())
        whole = pc.utf8_is_digit(pc.utf8_ltrim(text, "-"))
        return pc.if_else(whole, pc.binary_join_element_wise(text, ".0", ""), text)
    if pa.types.is_timestamp(cells.type):
        text = pc.replace_substring_regex(cells.cast(pa.string()), r"\.0+([-+Z]|$)", r"\1")
        text = pc.replace_substring(text, "Z", "+0000")
        return pc.replace_substring_regex(text, r"(:[\d.]+[+-]\d\d)(\d\d)$", r"\1:\2")
    return pa.chunked_array([pa.array(map(text_of, python_values(cells)), pa.large_string())])


def beside(inputs: pa.Table, added: pd.DataFrame) -> pa.Table:
    """The input's columns, then the added ones. An input of the same name becomes ``input_NAME``."""
    taken = {*inputs.column_names, *added.columns}
    fields = []
    for column in inputs.schema:
        name = column.name
        while column.name in added.columns and name in taken:
            name = f"input_{name}"
        fields.append(column.with_name(name))
    arrays = [_column(cells) for _, cells in added.items()]
    fields += [pa.field(name, array.type) for name, array in zip(added, arrays, strict=True)]
    return pa.table([*inputs.columns, *arrays], schema=pa.schema(fields))
