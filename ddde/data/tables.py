"""Tables of any size, as tidy chunks whose index counts data rows from 0."""

import csv
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
from python_calamine import CalamineError

from ddde.arrays import Array
from ddde.data import readers
from ddde.errors import InputError

MAX_CELL_LENGTH = 100_000


def tidy(frame: pd.DataFrame, start: int = 0) -> pd.DataFrame:
    """Check the limits, give each column a distinct text name, and number the rows from ``start``."""
    readers.check_width(frame.shape[1])
    names = pd.Index([str(name) or f"Unnamed: {i}" for i, name in enumerate(frame.columns)])
    if names.has_duplicates:
        raise InputError(f"Two columns are named {names[names.duplicated()][0]!r}.")
    frame = frame.set_axis(names, axis=1).set_axis(pd.RangeIndex(start, start + len(frame)))
    for name, column in frame.items():
        if column.dtype == object and pd.api.types.infer_dtype(column) == "bytes":
            frame[name] = column.map(bytes.hex, na_action="ignore")
        if isinstance(column.dtype, pd.StringDtype) and (column.str.len() > MAX_CELL_LENGTH).any():
            raise InputError(
                f"A cell of {name!r} is over the limit of {MAX_CELL_LENGTH:,} characters."
            )
    return frame


def read_chunks(path: Path) -> Iterator[pd.DataFrame]:
    """The table's rows, in order."""
    if not path.is_file():
        raise InputError(f"{path}: there is no such file.")
    if not path.stat().st_size:
        raise InputError(f"{path}: the file is empty.")
    start = 0
    try:
        for frame in readers.reader_for(path)(path):
            if len(frame):
                yield tidy(frame, start)
                start += len(frame)
    except (ValueError, OSError, TypeError, csv.Error, CalamineError, pa.ArrowException) as error:
        raise InputError(f"{path}: {str(error)[:300]}") from error
    if not start:
        raise InputError(f"{path}: there are no rows.")


def read_sample(path: Path, max_cells: int, seed: int) -> tuple[pd.DataFrame, int]:
    """All rows, or a uniform sample of about ``max_cells`` cells, in file order; and the row count."""
    rng = np.random.default_rng(seed)
    kept: list[tuple[pd.DataFrame, Array]] = []
    cut, total, limit = 1.0, 0, 0

    def trim() -> float:
        """Keep the rows with the lowest tickets."""
        tickets = np.concatenate([tickets for _, tickets in kept])
        new_cut = float(np.partition(tickets, limit)[limit]) if len(tickets) > limit else cut
        for i, (frame, tickets) in enumerate(kept):
            kept[i] = (frame[tickets < new_cut], tickets[tickets < new_cut])
        return new_cut

    for chunk in read_chunks(path):
        limit, total = max_cells // max(chunk.shape[1], 10), total + len(chunk)
        tickets = rng.random(len(chunk))
        kept.append((chunk[tickets < cut], tickets[tickets < cut]))
        if sum(len(tickets) for _, tickets in kept) > 1.25 * limit:
            cut = trim()
    trim()
    return pd.concat([frame for frame, _ in kept]), total
