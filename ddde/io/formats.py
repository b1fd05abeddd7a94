"""One reader for each file format. Each yields Arrow tables of one schema, and adds to ``notes``."""

import io
import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import date, datetime, time, timedelta
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from charset_normalizer import from_bytes
from python_calamine import CalamineWorkbook, SheetVisibleEnum

from ddde.errors import InputError, counted
from ddde.io import delimited
from ddde.io.arrow import UNTYPED, check_width, text_of
from ddde.io.files import visible_files
from ddde.io.grid import Grid

BATCH_CELLS, BATCH_ROWS, PROBED_BYTES = 500_000, 4096, 2**24
ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]
TYPES = (
    ({str}, pa.string()), ({bool}, pa.bool_()), ({int}, pa.int64()), ({int, float}, pa.float64()),
    ({date}, pa.date32()), ({date, datetime}, pa.timestamp("us")), ({time}, pa.time64("us")),
    ({timedelta}, pa.duration("us")),
)  # fmt: skip
Item = TypeVar("Item")


@dataclass
class File:
    """A table's path and the user's options for it, with what reading it has to say."""

    path: Path
    encoding: str | None = None
    sheet: str | None = None
    notes: list[str] = field(default_factory=list)

    def open(self) -> Any:
        with self.path.open("rb") as raw:
            return pa.input_stream(self.path, "gzip" if raw.read(2) == b"\x1f\x8b" else "detect")

    def lines(self) -> Iterator[str]:
        if self.encoding is None:
            with self.open() as stream:
                head = stream.read(PROBED_BYTES)
            whole = head if len(head) < PROBED_BYTES else head[: head.rfind(b"\n")]
            # Judging next to no text, it takes the first encoding in which the bytes are valid.
            guess = from_bytes(
                whole, steps=1, chunk_size=1, threshold=9, cp_isolation=ENCODINGS
            ).best()
            self.encoding = guess.encoding if guess else "utf_8"
            if self.encoding == "cp1252":
                self.notes.append("Read as Windows-1252; --encoding names another.")
        with io.TextIOWrapper(self.open(), self.encoding, newline="") as text:
            yield from (line.removeprefix("\ufeff") or "\n" for line in text)


def _batches(rows: Iterable[Item], width: int) -> Iterator[list[Item]]:
    check_width(width)
    source = iter(rows)
    while batch := list(islice(source, min(BATCH_ROWS, BATCH_CELLS // max(width, 1)))):
        yield batch


def _python_type(cell: Any) -> type:
    """Whole numbers that a float cannot hold stand apart, and are written as text."""
    return object if type(cell) is int and abs(cell) > 2**53 else type(cell)


def _field(name: str, types: set[type]) -> pa.Field:
    """The Arrow type that holds cells of these Python types, or else text."""
    found = next((arrow for python, arrow in TYPES if types - {type(None)} <= python), None)
    return pa.field(name, found or pa.string(), metadata=None if found else UNTYPED)


def _table(columns: Iterable[Sequence[Any]], schema: pa.Schema) -> pa.Table:
    def array(cells: Sequence[Any], kind: pa.DataType) -> pa.Array:
        if kind == pa.string():
            return pa.array(map(text_of, cells), kind)
        if kind == pa.timestamp("us"):
            cells = [datetime.combine(c, time()) if type(c) is date else c for c in cells]
        return pa.array(cells, kind)

    return pa.table(list(map(array, columns, schema.types)), schema=schema)


def text(file: File) -> Iterator[pa.Table]:
    grid = delimited.grid_of(file.lines)
    schema = pa.schema(pa.field(name, pa.string(), metadata=UNTYPED) for name in grid.names)
    for batch in _batches((cells for _, cells in grid), grid.width):
        yield pa.table([pa.array(c, pa.string()) for c in zip(*batch, strict=True)], schema=schema)
    file.notes += grid.notes


def _grid(rows: list[list[Any]]) -> Grid | None:
    if sum(any(cell is not None for cell in row) for row in rows[:1000]) < 2:
        return None
    return Grid(
        lambda: ((n, [text_of(cell) or "" for cell in row]) for n, row in enumerate(rows, 1)),
        noun="row",
    )


def _sheet(book: CalamineWorkbook, name: str) -> list[list[Any]]:
    """From row 1, so that rows keep their numbers, and from the first column in use."""
    sheet = book.get_sheet_by_name(name, load_merged_cells=False)

    def typed(cell: Any) -> Any:
        whole = isinstance(cell, float) and cell.is_integer() and abs(cell) < 2**53
        return int(cell) if whole else None if cell == "" else cell

    left = sheet.start[1] if sheet.start else 0
    return [list(map(typed, row[left:])) for row in sheet.to_python(skip_empty_area=False)]


def workbook(file: File) -> Iterator[pa.Table]:
    """The named sheet, or the largest together with every other of the same columns."""
    with file.open() as stream:
        book = CalamineWorkbook.from_filelike(io.BytesIO(stream.read()))
    if file.sheet is not None and file.sheet not in book.sheet_names:
        raise InputError(f"There is no sheet {file.sheet!r}; it has {', '.join(book.sheet_names)}.")
    shown = [each.name for each in book.sheets_metadata if each.visible == SheetVisibleEnum.Visible]
    sheets = {name: _sheet(book, name) for name in ([file.sheet] if file.sheet else shown)}
    grids = {name: grid for name, rows in sheets.items() if (grid := _grid(rows))}
    if not grids:
        return
    names = grids[max(grids, key=lambda name: len(sheets[name]) * grids[name].width)].names
    check_width(len(names))
    rows, used = list[list[Any]](), {}
    for name, grid in grids.items():
        if sorted(grid.names) == sorted(names):
            order = range(len(names)) if grid.names == names else [*map(grid.names.index, names)]
            found = [[sheets[name][number - 1][i] for i in order] for number, _ in grid]
            rows += found
            used[name] = f"{name!r} ({counted(len(found), 'row')})"
            file.notes += [f"Sheet {name!r}: {note}" for note in grid.notes]
    if file.sheet is None and len(book.sheet_names) > 1:
        left = ", ".join(repr(name) for name in book.sheet_names if name not in used)
        read = f"Read sheet{'s' * (len(used) > 1)} {', '.join(used.values())}"
        file.notes.append(f"{read}{f', but not {left}' if left else ''}; --sheet chooses one.")
    if columns := list(zip(*rows, strict=True)):
        types = ({*map(_python_type, cells)} for cells in columns)
        yield _table(columns, pa.schema(map(_field, names, types)))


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
            types[key].add(_python_type(cell))
        check_width(len(types))
    schema = pa.schema(map(_field, types, types.values()))
    for batch in _batches(_records(file), len(types)):
        yield _table(([record.get(key) for record in batch] for key in types), schema)


def parquet_parts(folder: Path) -> list[Path]:
    """A folder's Parquet files, with part 2 before part 10."""
    paths = [path for path in visible_files(folder) if path.suffix.lower() in (".parquet", ".pq")]
    return sorted(
        (path for path in paths if not path.relative_to(folder).parts[0].startswith("_")),
        key=lambda path: re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(path)),
    )


def _partition(path: Path, root: Path) -> dict[str, Any]:
    """The cells that folders such as month=2 stand for."""
    pairs = [
        unquote(part).split("=", 1) for part in path.relative_to(root).parts[:-1] if "=" in part
    ]
    cells = {key: None if cell == "__HIVE_DEFAULT_PARTITION__" else cell for key, cell in pairs}
    whole = re.compile(r"0|-?[1-9]\d*")
    return {k: int(cell) if cell and whole.fullmatch(cell) else cell for k, cell in cells.items()}


def parquet(file: File) -> Iterator[pa.Table]:
    """One file, or every file of a folder. A column that a file lacks is blank in its rows."""
    paths = parquet_parts(file.path) if file.path.is_dir() else [file.path]
    if not paths:
        raise InputError("This folder holds no Parquet files, so it is not a table.")
    stored = pa.unify_schemas(list(map(pq.read_schema, paths)), promote_options="permissive")
    folders = [_partition(path, file.path) for path in paths]
    keys = dict.fromkeys(key for cells in folders for key in cells if key not in stored.names)
    added = pa.schema(_field(k, {_python_type(cells.get(k)) for cells in folders}) for k in keys)
    check_width(len(stored) + len(added))
    # pandas stores its index last or, if that is a range, only describes it.
    index = (stored.pandas_metadata or {}).get("index_columns", []) if len(paths) == 1 else []
    ranges = [i for i in index if isinstance(i, dict) and i["name"] not in (None, *stored.names)]
    schema = pa.schema(sorted(stored, key=lambda column: column.name not in index))
    for path, cells in zip(paths, folders, strict=True):
        start = 0
        with pq.ParquetFile(path, pre_buffer=False, buffer_size=2**20) as part:
            for batch in part.iter_batches(BATCH_CELLS // len(stored), use_threads=False):
                table, count = pa.table(batch), len(batch)
                if not table.schema.equals(schema):
                    table = pa.concat_tables(
                        [schema.empty_table(), table], promote_options="permissive"
                    )
                constants = _table(([cells.get(key)] * count for key in keys), added)
                for column, constant in zip(added, constants.columns, strict=True):
                    table = table.append_column(column, constant)
                for each in ranges:
                    numbers = each["start"] + each["step"] * np.arange(start, start + count)
                    table = table.add_column(0, str(each["name"]), pa.array(numbers))
                start += count
                yield table.replace_schema_metadata()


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
    parquet: (".parquet .pq", (b"PAR1\x15",)),
    numpy: (".npy", (b"\x93NUMPY",)),
    json_records: (".jsonl .ndjson .json", (b'{"', b'[{"')),
    # An .xls file is as often text under that name.
    workbook: (".xlsx .xlsm .xlsb .ods", (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")),
}


def reader_for(file: File) -> Reader:
    """By the name's suffix or, failing that, by the first bytes."""
    if file.path.is_dir():
        return parquet
    suffix = Path(file.path.name.lower().removesuffix(".gz")).suffix
    with file.open() as stream:
        start = stream.read(8)
    named = [reader for reader, (suffixes, _) in READERS.items() if suffix in suffixes.split()]
    begun = [reader for reader, (_, starts) in READERS.items() if start.startswith(starts)]
    return [*named, *begun, text][0]
