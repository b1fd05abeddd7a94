import os
import sqlite3
import sys
from contextlib import closing
from datetime import date, timedelta
from pathlib import Path
from urllib.parse import urlsplit
from uuid import uuid4

import adbc_driver_postgresql.dbapi
import duckdb
import pandas as pd
import pyarrow as pa
import pytest

from ddde.errors import InputError
from ddde.io import locations
from ddde.io.tables import open_table
from ddde.training import TableDataModule
from tests.samples import BRIEF, loans, quick_detector

NAME = 'odd"; drop table other; --'
ROWS = loans(200, seed=1).assign(amount=lambda rows: rows["amount"].mask(rows.index == 5, 9000.5))


@pytest.fixture(autouse=True)
def _own_password(monkeypatch):
    monkeypatch.setenv("PGPASSWORD", "")


@pytest.fixture
def postgresql():
    """The URL of a new database on the server that .ci/run starts."""
    if not (server := os.environ.get("DDDE_TEST_POSTGRESQL")):
        pytest.skip("needs a server's URL in $DDDE_TEST_POSTGRESQL")
    name = f"test_{uuid4().hex}"
    run(server, f"create database {name}")
    url = urlsplit(server)._replace(path=name).geturl()
    with (
        adbc_driver_postgresql.dbapi.connect(url, autocommit=True) as database,
        database.cursor() as cursor,
    ):
        cursor.adbc_ingest(NAME, pa.table(ROWS))
        cursor.execute("create table other as select 1 as n")
    yield url
    run(server, f"drop database {name} with (force)")


def run(url, statement):
    with (
        adbc_driver_postgresql.dbapi.connect(url, autocommit=True) as database,
        database.cursor() as cursor,
    ):
        cursor.execute(statement)


@pytest.fixture(params=["shop #1.db", "shop.sqlite", "shop.duckdb", "duck.db", "postgresql"])
def source(request):
    name = request.param
    if name == "postgresql":
        return request.getfixturevalue("postgresql")
    if "duck" in name:
        with duckdb.connect(name) as database:
            database.from_arrow(pa.table(ROWS)).create("rows")
            database.execute(f'alter table rows rename to "{NAME.replace(chr(34), 2 * chr(34))}"')
            database.execute("create table other as select 1 as n")
    else:
        with closing(sqlite3.connect(name)) as database:
            ROWS.to_sql(NAME, database, index=False)
            pd.DataFrame({"n": [1]}).to_sql("other", database, index=False)
    return name


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    quick_detector(loans()).save(folder := tmp_path_factory.mktemp("loans"))
    return folder


def test_a_table_gives_what_its_file_gives(cli, source, model):
    ROWS.to_parquet("rows.parquet")
    cli("score", model, "rows.parquet", "-o", "file.parquet")
    cli("score", model, source, "--table", NAME, "-o", "table.parquet")
    file, table = (pd.read_parquet(f"{name}.parquet").iloc[:, -6:] for name in ("file", "table"))
    pd.testing.assert_frame_equal(file, table)
    cli(
        "check", source, "--table", NAME, "--model", model, "-o", "cells.csv", "--repaired", "r.csv"
    )
    assert pd.read_csv("cells.csv").loc[0, ["row", "column"]].tolist() == [6, "amount"]


def test_a_query_can_read_and_do_nothing_else(cli, source):
    assert "1 cell" in cli("check", source, "--query", "select n from other;", "-o", "cells.csv")
    before = sorted(Path().iterdir())
    for query in (
        "delete from other",
        "delete from other returning n",
        "select 1 as n; drop table other",
        "with gone as (delete from other returning n) select * from gone",
        "attach 'made.db' as made",
        "copy other to 'made.csv'",
        "select n from other where n = 2",
    ):
        cli("check", source, "--query", query, fails=True)
    assert sorted(Path().iterdir()) == before
    assert "1 cell" in cli("check", source, "--table", "OTHER", "-o", "cells.csv")
    assert "Choose a table with --table" in cli("check", source, fails=True)
    assert "no table 'others'; the database has: " in cli(
        "check", source, "--table", "others", fails=True
    )


def test_a_word_among_sqlites_numbers_is_found_like_one_in_a_file(cli, model):
    with closing(sqlite3.connect("shop.db")) as database, database:
        loans(200, seed=1).to_sql("loans", database, index=False)
        database.execute("update loans set fee = 'four' where rowid = 150")
    cli("check", "shop.db", "--model", model, "-o", "cells.csv")
    assert pd.read_csv("cells.csv").loc[0, ["row", "value"]].tolist() == [150, "four"]


def test_postgresqls_own_types_are_read(cli, postgresql):
    run(postgresql, "create type mood as enum ('calm')")
    query = "select 12.50::numeric as n, md5('a')::uuid as u, 'calm'::mood as m, '{\"a\": 1}'::jsonb as j, true as t"
    cli(
        "fill",
        postgresql,
        "--query",
        f"{query}, i % 7 as i from generate_series(1, 60) i",
        "-o",
        "out.csv",
    )
    row = pd.read_csv("out.csv").iloc[0]
    assert [row["n"], row["u"][:9], row["m"], row["j"]] == [12.5, "0cc175b9-", "calm", '{"a": 1}']


def test_a_password_reaches_no_file_and_no_message(cli, postgresql, monkeypatch):
    password = urlsplit(postgresql).password
    arguments = ["fit", postgresql, "--table", NAME, "-o", "run", "--wandb.share_data=true", *BRIEF]
    monkeypatch.setattr(sys, "argv", ["ddde", *arguments])
    said = cli(*arguments, wandb=True)
    said += cli("test", "run")
    said += cli("score", "run", postgresql, "--table", NAME, "-o", "o.csv", "--report", "r.html")
    said += cli("check", postgresql.replace(password, f"{password}@x"), fails=True)
    assert "authentication failed" in said and password not in said + "".join(sys.argv)
    files = [path for path in Path().rglob("*") if path.is_file()]
    assert any(path.suffix == ".wandb" for path in files)
    assert not [path for path in files if password.encode() in path.read_bytes()]


@pytest.mark.parametrize(
    ("url", "rest", "password"),
    [
        ("postgresql://jo:p%40ss@db:5432/shop", "postgresql://jo@db:5432/shop", "p@ss"),
        ("postgres://jo:a@b:c#d@db/shop", "postgres://jo@db/shop", "a@b:c#d"),
        ("postgresql://db/shop?password=x+y&user=jo", "postgresql://db/shop?user=jo", "x+y"),
        ("--data.path=postgresql://jo:x@db", "--data.path=postgresql://jo@db", "x"),
        ("postgresql://db:5432?user=jo@other", "postgresql://db:5432?user=jo%40other", ""),
        ("jdbc:postgresql://db/shop?password=x", "jdbc:postgresql://db/shop", "x"),
    ],
)
def test_a_password_is_taken_out_however_it_is_written(url, rest, password):
    assert (locations.without_secrets(url), os.environ["PGPASSWORD"]) == (rest, password)


@pytest.mark.parametrize("password", ["Key/Phrase", "Key?Phrase", "a@b/c:Key?Phrase", "Key[Phrase"])
def test_a_url_that_cannot_be_split_is_refused_unquoted(cli, password):
    message = cli("check", f"postgresql://jo:{password}@127.0.0.1:1/shop", fails=True)
    assert "%2F" in message and "Phrase" not in message


def test_a_keys_passphrase_reaches_the_driver_alone(monkeypatch):
    monkeypatch.setenv("PGSSLPASSWORD", "")
    url = locations.without_secrets("postgresql://db/shop?sslpassword=a%20b&sslmode=require")
    assert url == "postgresql://db/shop?sslmode=require"
    assert locations.with_secrets(url) == f"{url}&sslpassword=a%20b"


def read(source, **options):
    table = open_table(locations.location(locations.without_secrets(source)), **options)
    return pa.concat_tables(table.batches()).to_pydict()


def test_a_name_means_the_table_that_the_search_path_gives(postgresql):
    for schema, n in (("archive", 2), ("sales", 3)):
        run(postgresql, f"create schema {schema}")
        run(postgresql, f"create materialized view {schema}.orders as select {n} as n")
    with pytest.raises(InputError, match=r"no table 'orders'.*archive\.orders"):
        read(postgresql, table="orders")
    searching = f"{postgresql}?options=-csearch_path%3Dpublic,sales"
    assert read(searching, table="orders") == {"n": [3]}
    assert read(searching, table="archive.orders") == {"n": [2]}


def test_money_is_not_read_as_cents(postgresql):
    assert read(postgresql, query="select 12.5::money as price") == {"price": ["12.50"]}


@pytest.mark.parametrize("source", ["shop.duckdb", "postgresql"], indirect=True)
def test_intervals_and_infinite_dates_keep_their_meaning(source):
    query = """
        select * from (values
            (interval '1 day 90 minutes', date '2025-03-01', date '2025-03-01'),
            (null, 'infinity'::date, date '2025-03-02')
        ) as rows(took, until, since)
    """
    assert read(source, query=query) == {
        "took": [timedelta(days=1, minutes=90), None],
        "until": ["2025-03-01", "infinity"],
        "since": [date(2025, 3, 1), date(2025, 3, 2)],
    }


def test_a_config_cannot_hold_a_password():
    with pytest.raises(InputError, match="PGPASSWORD"):
        TableDataModule("postgresql://jo:secret@127.0.0.1/shop", table="loans")
