"""Each format's reader, which yields Arrow tables of one schema and adds to the file's notes."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from ddde.errors import InputError
from ddde.io import databases, locations, parquet, workbooks
from ddde.io.arrow import BATCH_CELLS, UNTYPED, check_width
from ddde.io.raw_file import File
from ddde.io.text import bulk, delimited
from ddde.io.text.dialect import Dialect
from ddde.io.typed_cells import field_for, python_type, table_of

BATCH_ROWS = 4096
Item = TypeVar("Item")


def _batches(rows: Iterable[Item], width: int) -> Iterator[list[Item]]:
    check_width(width)
    source = iter(rows)
    while batch := list(islice(source, min(BATCH_ROWS, BATCH_CELLS // max(width, 1)))):
        yield batch


def text(file: File) -> Iterator[pa.Table]:
    grid = delimited.grid_of(file.lines)
    schema = pa.schema(pa.field(name, pa.string(), metadata=UNTYPED) for name in grid.names)
    check_width(grid.width)
    file.dialect = Dialect.of(file, grid)
    rest = yield from bulk.leading(grid, file.lines(), schema)
    for batch in _batches((cells for _, cells in rest), grid.width):
        yield pa.table([pa.array(c, pa.string()) for c in zip(*batch, strict=True)], schema=schema)
    file.notes += grid.notes


def _records(file: File) -> Iterator[dict[str, Any]]:
    first = next((line.strip() for line in file.lines() if line.strip()), "")
    listed = json.loads("".join(file.lines())) if first.startswith("[") else None
    for number, line in enumerate(file.lines() if listed is None else listed, 1):
        try:
            record = json.loads(line.strip() or "null") if listed is None else line
        except ValueError:
            record = False
        if isinstance(record, dict):
            yield record
        elif record is not None:
            place = "Line" if listed is None else "Item"
            raise InputError(f"{place} {number} is not one JSON object, as each row must be.")


def json_records(file: File) -> Iterator[pa.Table]:
    """JSON Lines, or one list of objects. A first pass finds each key's type."""
    types: dict[str, set[type]] = defaultdict(set)
    for record in _records(file):
        for key, cell in record.items():
            types[key].add(python_type(cell))
        check_width(len(types))
    schema = pa.schema(map(field_for, types, types.values()))
    for batch in _batches(_records(file), len(types)):
        yield table_of(([record.get(key) for record in batch] for key in types), schema)


def numpy(file: File) -> Iterator[pa.Table]:
    array = np.load(file.path, mmap_mode="r")
    if array.ndim not in (1, 2):
        raise InputError(f"The array has shape {array.shape}; a table has rows and columns.")
    rows = max(1, BATCH_CELLS * len(array) // max(array.size, 1))
    for start in range(0, len(array), rows):
        block = np.array(array[start : start + rows], array.dtype.newbyteorder("="))
        columns = [block[name] for name in array.dtype.names or ()] or np.atleast_2d(block.T)
        yield pa.table(list(columns), list(array.dtype.names or map(str, range(len(columns)))))


Reader = Callable[[File], Iterator[pa.Table]]
# Each reader's suffixes, and how its files begin.
READERS: dict[Reader, tuple[str, tuple[bytes, ...]]] = {
    text: (".csv .tsv", ()),
    parquet.read: (".parquet .pq", (b"PAR1\x15",)),
    numpy: (".npy", (b"\x93NUMPY",)),
    json_records: (".jsonl .ndjson .json", (b'{"', b'[{"')),
    # A .db file may be either, and its first bytes tell.
    databases.sqlite: (".sqlite .sqlite3", (b"SQLite format 3",)),
    databases.duckdb: (".duckdb", ()),
    # An .xls file is as often text under that name.
    workbooks.read: (".xlsx .xlsm .xlsb .ods", (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")),
}


DATABASES = (databases.sqlite, databases.duckdb, databases.postgresql)


def reader_for(file: File) -> Reader:
    """Choose a file's reader by its suffix or, failing that, by its first bytes."""
    if locations.is_url(file.path):
        return databases.postgresql
    if file.path.is_dir():
        return parquet.read
    suffix = Path(file.path.name.lower().removesuffix(".gz")).suffix
    with file.open() as stream:
        start = stream.read(16)
    # DuckDB's mark follows a checksum.
    if start[8:12] == b"DUCK":
        return databases.duckdb
    named = [reader for reader, (suffixes, _) in READERS.items() if suffix in suffixes.split()]
    begun = [reader for reader, (_, starts) in READERS.items() if start.startswith(starts)]
    return [*named, *begun, text][0]
