"""Reading a table or a query from SQLite, DuckDB or PostgreSQL. Nothing here can write to a database."""

import sqlite3
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from typing import Any

import pyarrow as pa

from ddde.errors import InputError, as_input_error
from ddde.extras import with_extra
from ddde.io.arrow import BATCH_CELLS, check_width
from ddde.io.locations import with_secrets
from ddde.io.raw_file import File
from ddde.io.typed_cells import field_for, python_type, table_of

LISTED = 20
# Otherwise a user's SQL could read or write files, or download an extension.
DUCKDB_SEALED: dict[str, Any] = {
    "enable_external_access": False,
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
}
# Each of these gives a table's schema, its name, and whether that name alone means it.
SQLITE_TABLES = """
    select 'main', name, 1 from sqlite_master
    where type in ('table', 'view') and name not like 'sqlite^_%' escape '^' order by name
"""
DUCKDB_TABLES = """
    select table_schema, table_name, table_schema = current_schema()
    from information_schema.tables order by 1, 2
"""
POSTGRESQL_TABLES = """
    select nspname::text, relname::text, pg_table_is_visible(class.oid)
    from pg_class as class join pg_namespace as space on space.oid = relnamespace
    where relkind in ('r', 'p', 'v', 'm', 'f') and has_any_column_privilege(class.oid, 'select')
        and nspname <> 'information_schema' and nspname !~ '^pg_'
    order by 1, 2
"""


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def _statement(file: File, tables: Sequence[tuple[str, str, bool]]) -> str:
    """Return the user's query, or one for a table. Its name is looked up among the ``tables``, and then quoted."""
    if file.query is not None:
        if file.table is not None:
            raise InputError("Give --table or --query, not both.")
        return file.query.strip().rstrip(";")
    short = {
        name if is_visible else f"{schema}.{name}": (schema, name)
        for schema, name, is_visible in tables
    }
    named = {f"{schema}.{name}": (schema, name) for schema, name, _ in tables} | short
    wanted = next(iter(short)) if file.table is None and len(short) == 1 else file.table
    exact = [each for name, each in named.items() if name == wanted]
    alike = [
        each for name, each in named.items() if wanted and name.casefold() == wanted.casefold()
    ]
    if found := exact or alike:
        return f"select * from {'.'.join(map(_quoted, found[0]))}"
    problem = "Choose a table with --table" if wanted is None else f"There is no table {wanted!r}"
    names = ", ".join([*short][:LISTED]) or "none"
    raise InputError(f"{problem}; the database has: {names}.")


def _endless(
    source: str, types: dict[str, str], rows_of: Callable[[str], Sequence[Any]]
) -> set[str]:
    """Return the columns of dates that hold infinity, which only text can carry."""
    dated = [name for name, kind in types.items() if kind.lower().startswith(("date", "timestamp"))]
    dated = [name for name in dated if not types[name].endswith(("range", "]"))]
    if not dated:
        return set()
    tests = ", ".join(f"bool_or(not isfinite({_quoted(name)}))" for name in dated)
    [found] = rows_of(f"select {tests} from {source}")
    return {name for name, is_endless in zip(dated, found, strict=True) if is_endless}


def _check_gives_rows(description: Any) -> None:
    if not description:
        raise InputError("The query gives no rows; it must be a SELECT.")
    check_width(len(description))


def sqlite(file: File) -> Iterator[pa.Table]:
    """Any cell of SQLite may have any type, so a first pass finds the types that each column holds."""
    address = f"{file.path.absolute().as_uri()}?mode=ro"
    with as_input_error(sqlite3.Error), closing(sqlite3.connect(address, uri=True)) as database:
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
    import duckdb as engine

    with (
        as_input_error(engine.Error),
        engine.connect(str(file.path), read_only=True, config=DUCKDB_SEALED) as database,
    ):
        statement = _statement(file, database.execute(DUCKDB_TABLES).fetchall())
        _check_gives_rows((result := database.sql(statement)) is not None and result.description)
        types = dict(zip(result.columns, map(str, result.types), strict=True))
        source = f"({result.sql_query()})"
        endless = _endless(source, types, lambda sql: database.execute(sql).fetchall())
        if endless:
            texts = ", ".join(f"{_quoted(name)}::text as {_quoted(name)}" for name in endless)
            result = result.select(f"* replace ({texts})")
        yield from map(pa.table, pa.RecordBatchReader.from_stream(result))


def _readable(column: pa.Field, kind: str, is_endless: bool) -> str:
    """Return a PostgreSQL column's SQL, cast to text if Arrow has no type for it, as for a UUID."""
    name = _quoted(column.name)
    if kind == "money":
        # The driver would give its cents.
        return f"{name}::numeric::text"
    is_opaque = isinstance(column.type, pa.BaseExtensionType) or pa.types.is_binary(column.type)
    return f"{name}::text" if is_opaque or is_endless else name


def postgresql(file: File) -> Iterator[pa.Table]:
    driver = with_extra("databases", "adbc_driver_postgresql.dbapi")
    with (
        as_input_error(driver.Error),
        driver.connect(with_secrets(str(file.path))) as database,
        database.cursor() as cursor,
    ):

        def rows_of(sql: str) -> Sequence[Any]:
            cursor.execute(sql)
            return list(cursor.fetchall())

        cursor.execute("set transaction isolation level repeatable read, read only")
        cursor.execute("set local datestyle to iso")
        # As a subquery, it can only be one SELECT.
        source = f"(\n{_statement(file, rows_of(POSTGRESQL_TABLES))}\n) as source"
        schema = cursor.adbc_execute_schema(f"select * from {source}")
        _check_gives_rows(schema)
        # A row of nulls has the columns' types, and coalesce gives a domain's base type.
        kinds = ", ".join(
            f"pg_typeof(coalesce(blank.{_quoted(name)}, null))::text" for name in schema.names
        )
        blank = f"(select) as one left join (select * from {source} limit 0) as blank on true"
        [found] = rows_of(f"select {kinds} from {blank}")
        types = dict(zip(schema.names, found, strict=True))
        endless = _endless(source, types, rows_of)
        columns = (_readable(each, types[each.name], each.name in endless) for each in schema)
        cursor.execute(f"select {', '.join(columns)} from {source}")
        yield from map(pa.table, cursor.fetch_record_batch())
