"""Reading a Parquet file, or a folder of them."""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ddde.errors import InputError
from ddde.io.arrow import BATCH_CELLS, as_text, check_width, decoded
from ddde.io.files import visible_files
from ddde.io.raw_file import File
from ddde.io.typed_cells import field_for, python_type, table_of

MAGIC = b"PAR1"


def _is_part(path: Path, folder: Path) -> bool:
    if path.relative_to(folder).parts[0].startswith("_") or path.name.startswith("_"):
        return False
    if path.suffix:
        return path.suffix.lower() in (".parquet", ".pq", ".parq")
    with path.open("rb") as file:
        return file.read(len(MAGIC)) == MAGIC


def parts_of(folder: Path) -> list[Path]:
    """A folder's Parquet files, with part 2 before part 10."""
    return sorted(
        (path for path in visible_files(folder) if _is_part(path, folder)),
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


def _common(schemas: list[pa.Schema]) -> pa.Schema:
    """Every file's columns, each in a type that holds all its cells: at worst, text."""
    if all(schema.equals(schemas[0]) for schema in schemas):
        return schemas[0]
    versions = defaultdict(list)
    fields = []
    for schema in schemas:
        for name, column in zip(schema.names, schema.empty_table().columns, strict=True):
            versions[name].append(pa.schema([(name, decoded(column).type)]))
    for name, each in versions.items():
        try:
            fields += pa.unify_schemas(each, promote_options="permissive")
        except pa.ArrowException:
            fields.append(pa.field(name, pa.large_string()))
    return pa.schema(fields)


def _conformed(table: pa.Table, schema: pa.Schema) -> pa.Table:
    """A column that a file lacks is blank in its rows."""
    if table.schema.equals(schema):
        return table
    found = dict(zip(table.column_names, table.columns, strict=True))
    columns = [found.get(name, pa.chunked_array([pa.nulls(len(table))])) for name in schema.names]
    pairs = zip(columns, schema.types, strict=True)
    return pa.table(
        [(as_text(c) if t == pa.large_string() else c).cast(t) for c, t in pairs], schema=schema
    )


class Piece(NamedTuple):
    """Some row groups of one file; its first row's position in the table; and its length."""

    file: int
    groups: list[int] | None = None
    start: int = 0
    rows: int = 0


class Dataset:
    """A file, or a folder of them."""

    def __init__(self, root: Path) -> None:
        self.paths = parts_of(root) if root.is_dir() else [root]
        if not self.paths:
            raise InputError("This folder holds no Parquet files, so it is not a table.")
        if (root / "_delta_log").exists():
            raise InputError(
                "A Delta table's files include rows that were deleted; export it to Parquet."
            )
        stored = _common([*map(pq.read_schema, self.paths)])
        self.folders = folders = [_partition(path, root) for path in self.paths]
        keys = dict.fromkeys(key for cells in folders for key in cells if key not in stored.names)
        self.added = pa.schema(
            field_for(k, {python_type(cells.get(k)) for cells in folders}) for k in keys
        )
        check_width(len(stored) + len(self.added))
        # pandas stores its index last or, if that is a range, only describes it.
        index = (
            (stored.pandas_metadata or {}).get("index_columns", []) if len(self.paths) == 1 else []
        )
        self.ranges = [
            i for i in index if isinstance(i, dict) and i["name"] not in (None, *stored.names)
        ]
        self.schema = pa.schema(sorted(stored, key=lambda column: column.name not in index))

    @cached_property
    def pieces(self) -> list[Piece]:
        """Each row group that has rows."""
        found = []
        start = 0
        for number, path in enumerate(self.paths):
            metadata = pq.read_metadata(path)
            for group in range(metadata.num_row_groups):
                if rows := metadata.row_group(group).num_rows:
                    found.append(Piece(number, [group], start, rows))
                    start += rows
        return found

    def batches(self, piece: Piece) -> Iterator[pa.Table]:
        start = piece.start
        cells = self.folders[piece.file]
        added = self.added
        with pq.ParquetFile(self.paths[piece.file], pre_buffer=False, buffer_size=2**20) as part:
            for batch in part.iter_batches(
                BATCH_CELLS // len(self.schema), piece.groups, use_threads=False
            ):
                table = _conformed(pa.table(batch), self.schema)
                count = len(batch)
                constants = table_of(([cells.get(key)] * count for key in added.names), added)
                for column, constant in zip(added, constants.columns, strict=True):
                    table = table.append_column(column, constant)
                for each in self.ranges:
                    numbers = each["start"] + each["step"] * np.arange(start, start + count)
                    table = table.add_column(0, str(each["name"]), pa.array(numbers))
                start += count
                yield table.replace_schema_metadata()


def read(file: File) -> Iterator[pa.Table]:
    dataset = Dataset(file.path)
    for number in range(len(dataset.paths)):
        yield from dataset.batches(Piece(number))
