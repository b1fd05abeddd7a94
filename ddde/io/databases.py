"""Reading a table or a query from SQLite, DuckDB or PostgreSQL. Nothing here can write to a database."""

import sqlite3
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from typing import Any

import pyarrow as pa

from ddde.errors import InputError
from ddde.extras import with_extra
from ddde.io.arrow import BATCH_CELLS, check_width
from ddde.io.raw_file import File
from ddde.io.typed_cells import field_for, python_type, table_of

EXTRA = "databases"
LISTED = 20
SQLITE_TABLES = """
    select 'main', name from sqlite_master
    where type in ('table', 'view') and name not like 'sqlite^_%' escape '^' order by name
"""
STANDARD_TABLES = """
    select table_schema::text, table_name::text from information_schema.tables
    where table_schema not in ('pg_catalog', 'information_schema')
    order by table_schema <> current_schema(), 1, 2
"""


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def _statement(file: File, tables: Sequence[tuple[str, str]]) -> str:
    """Return the user's query, or one for a table. Its name is looked up among the ``tables``, and then quoted."""
    if file.query is not None:
        if file.table is not None:
            raise InputError("Give --table or --query, not both.")
        return file.query.strip().rstrip(";")
    wanted = file.table
    named = [(name, each) for each in tables for name in (each[1], ".".join(each))]
    exact = [each for name, each in named if name == wanted]
    alike = [each for name, each in named if name.casefold() == str(wanted).casefold()]
    if found := (tables if wanted is None and len(tables) == 1 else exact or alike):
        return f"select * from {'.'.join(map(_quoted, found[0]))}"
    problem = "Choose a table with --table" if wanted is None else f"There is no table {wanted!r}"
    names = ", ".join(name for _, name in tables[:LISTED]) or "none"
    raise InputError(f"{problem}; the database has: {names}.")


@contextmanager
def _reporting(errors: type[Exception]) -> Iterator[None]:
    try:
        yield
    except errors as error:
        raise InputError(str(error)) from error


def _check_gives_rows(description: Any) -> None:
    if not description:
        raise InputError("The query gives no rows; it must be a SELECT.")
    check_width(len(description))


def sqlite(file: File) -> Iterator[pa.Table]:
    """Any cell of SQLite may have any type, so a first pass finds the types that each column holds."""
    address = f"{file.path.absolute().as_uri()}?mode=ro"
    with _reporting(sqlite3.Error), closing(sqlite3.connect(address, uri=True)) as database:
        # Both passes must see the same rows.
        database.execute("begin")
        reading = (
            sqlite3.SQLITE_SELECT,
            sqlite3.SQLITE_READ,
            sqlite3.SQLITE_FUNCTION,
            sqlite3.SQLITE_RECURSIVE,
        )
        database.set_authorizer(
            lambda action, *_: sqlite3.SQLITE_OK if action in reading else sqlite3.SQLITE_DENY
        )
        statement = _statement(file, database.execute(SQLITE_TABLES).fetchall())
        cursor = database.execute(statement)
        _check_gives_rows(cursor.description)
        names = [column[0] for column in cursor.description]

        def batches(cursor: sqlite3.Cursor) -> Iterator[Iterable[Sequence[Any]]]:
            while rows := cursor.fetchmany(BATCH_CELLS // max(len(names), 20)):
                yield zip(*rows, strict=True)

        types: dict[int, set[type]] = defaultdict(set)
        for columns in batches(cursor):
            for place, cells in enumerate(columns):
                types[place].update(map(python_type, cells))
        schema = pa.schema(map(field_for, names, types.values()))
        for columns in batches(database.execute(statement)):
            yield table_of(columns, schema)


def duckdb(file: File) -> Iterator[pa.Table]:
    engine = with_extra(EXTRA, "duckdb")
    # Otherwise a query could write files, or download an extension.
    config = {"enable_external_access": False, "autoinstall_known_extensions": False}
    with (
        _reporting(engine.Error),
        engine.connect(str(file.path), read_only=True, config=config) as database,
    ):
        statement = _statement(file, database.execute(STANDARD_TABLES).fetchall())
        _check_gives_rows((result := database.sql(statement)) is not None and result.description)
        yield from map(pa.table, pa.RecordBatchReader.from_stream(result))


def _as_postgresql_text(name: str, kind: pa.DataType) -> str:
    """Return a column's SQL, cast to text if Arrow has no type for it, as for a UUID or an enum."""
    is_opaque = isinstance(kind, pa.BaseExtensionType) or pa.types.is_binary(kind)
    return _quoted(name) + "::text" * is_opaque


def postgresql(file: File) -> Iterator[pa.Table]:
    driver = with_extra(EXTRA, "adbc_driver_postgresql.dbapi")
    with (
        _reporting(driver.Error),
        driver.connect(str(file.path)) as database,
        database.cursor() as cursor,
    ):
        cursor.execute("set transaction read only")
        cursor.execute(STANDARD_TABLES)
        # As a subquery, it can only be one SELECT.
        source = f"(\n{_statement(file, cursor.fetchall())}\n) as source"
        schema = cursor.adbc_execute_schema(f"select * from {source}")
        _check_gives_rows(schema)
        columns = ", ".join(map(_as_postgresql_text, schema.names, schema.types))
        cursor.execute(f"select {columns} from {source}")
        yield from map(pa.table, cursor.fetch_record_batch())
