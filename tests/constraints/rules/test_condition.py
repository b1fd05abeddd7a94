"""A condition means what it means in a database."""

import os

import adbc_driver_postgresql.dbapi
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ddde.constraints.rules import audit_of, parsed
from ddde.schema.inference import Hints
from tests.samples import seeded, table_of

RNG = np.random.default_rng(0)
ROWS = pd.DataFrame(RNG.integers(-12, 13, (60, 3)) / 20, columns=["a", "b", "c"])
for name in ("kind", "shade"):
    ROWS[name] = RNG.choice(["red", "green", "blue"], 60)
for name in ("opened", "closed"):
    ROWS[name] = pd.Timestamp("2025-01-28") + pd.to_timedelta(12 * RNG.integers(0, 9, 60), "h")
ROWS["sent"] = ROWS["opened"].dt.tz_localize("Asia/Tokyo")
ROWS["seen"] = ROWS["closed"].dt.tz_localize("America/Lima")
ROWS["took"] = pd.to_timedelta(30 * RNG.integers(0, 99, 60), "min")
ROWS["paid"] = pd.array(RNG.random(60) < 0.5, "boolean")
ROWS = ROWS.mask(RNG.random(ROWS.shape) < 0.15)


def one_of(*words):
    return st.sampled_from(words)


def written(form, *parts):
    return st.builds(form.format, *parts)


SIGNS = one_of("=", "<>", "<", ">=")
NOT = one_of("", "not ")
COLUMNS = one_of("a", "b", "c")
NUMBERS = st.recursive(
    COLUMNS | one_of("0", "0.05", "0.3", "2", "length(kind)"),
    lambda inner: (
        written("({} {} {})", inner, one_of(*"+-*"), inner)
        | written("({} {} {})", inner, one_of("/", "%"), one_of("0.05", "0.25", "2.0"))
        | written("{}({})", one_of("abs", "-"), inner)
        | written("coalesce({}, {})", inner, inner)
    ),
    max_leaves=3,
)
TEXTS = one_of("kind", "shade", "coalesce(kind, shade)", "coalesce(shade, 'red')")
INTERVALS = one_of("interval '36 hours'", "interval '1 day 30 minutes'", "interval '2' day")
TIMES = one_of("opened", "closed", "coalesce(closed, opened)")
MOMENTS = one_of("'2025-01-30'", "'9999-12-31'", "timestamp '2025-01-29 12:00'", "current_date")
TESTS = st.one_of(
    written("{} {} {}", COLUMNS, SIGNS, NUMBERS),
    written("{} {}between {} and {}", COLUMNS, NOT, NUMBERS, NUMBERS),
    written("{} {}in (0.1, {})", COLUMNS, NOT, NUMBERS),
    written("{} is {}null", COLUMNS | TEXTS | TIMES, NOT),
    written("{} {} {}", TEXTS, one_of("=", "<>"), TEXTS | one_of("'red'")),
    written("{} {}in ('red', 'blue')", TEXTS, NOT),
    written("kind {}", one_of("like '%e_n'", "not like 'b%'", "~ '^[rg]'", "!~ 'ee'")),
    written("{} {} {}", TIMES, SIGNS, TIMES | MOMENTS),
    written("{} {} {} + {}", TIMES, SIGNS, TIMES, INTERVALS | one_of("took")),
    written("{} + interval '1 month' {} '2025-02-28'", TIMES, SIGNS),
    written("{} {} {}", one_of("took", "closed - opened", "seen - sent"), SIGNS, INTERVALS),
    written("took {} closed - opened", SIGNS),
    written("sent {} {}", SIGNS, one_of("seen", "'2025-01-29 17:00+02'", "current_timestamp")),
    one_of("paid", "paid is not true", "paid = (a > 0)", "coalesce(paid, false)"),
)
CONDITIONS = st.recursive(
    TESTS,
    lambda inner: (
        written("({} {} {})", inner, one_of("and", "or"), inner) | written("not ({})", inner)
    ),
    max_leaves=4,
)


def breaking(rows, rules):
    """Return the positions of the rows that break any of the rules."""
    chunk = next(table_of(pd.DataFrame(rows)).chunks())
    return sorted(
        {int(row) for _, own in audit_of(rules, chunk, Hints()).of([chunk]) for row in own}
    )


@pytest.fixture(scope="module")
def postgresql():
    """A cursor of the server that .ci/run starts, with the rows in a temporary table of exact numbers."""
    if not (server := os.environ.get("DDDE_TEST_POSTGRESQL")):
        pytest.skip("needs a server's URL in $DDDE_TEST_POSTGRESQL")
    with (
        adbc_driver_postgresql.dbapi.connect(server, autocommit=True) as database,
        database.cursor() as cursor,
    ):
        cursor.adbc_ingest("rows", pa.table(ROWS.reset_index()), temporary=True)
        for name in "abc":
            cursor.execute(f"alter table rows alter {name} type numeric")
        yield cursor


@settings(seeded, max_examples=300)
@given(CONDITIONS)
def test_a_condition_rejects_the_rows_that_postgresql_does(postgresql, sql):
    postgresql.execute(f"select index from rows where not ({sql}) order by 1")
    assert breaking(ROWS, {"rules": [sql]}) == [row for (row,) in postgresql.fetchall()]


FLIGHTS = {
    "left_at": ["2025-01-01T10:00:00+02:00", "2025-01-01T12:00:00+02:00"],
    "landed_at": ["2025-01-01T09:00:00Z", "2025-01-01T09:30:00Z"],
}
DAYS = {
    "start": ["2025-01-31", "2025-03-01", ""],
    "end": ["2025-03-03", "2025-03-02", "2025-01-01"],
}


@pytest.mark.parametrize(
    ("rows", "sql", "expected"),
    [
        ({"a": [0.1, 0.1], "b": [0.2, 0.2], "c": [0.3, 0.31]}, "c = a + b", [1]),
        ({"a": [0.25, 0.25, 0.25], "b": [0.12, 0.13, 0.14]}, "b = round(a / 2, 2)", [2]),
        ({"price": ["1.204,50 €", "80,25 €"]}, "price < 1000", [0]),
        ({"price": ["12", "twelve", "14", "n/a"]}, "price < 1000", [1]),
        ({"Unit Price": [3, 9]}, '"Unit Price" < 5 and unit_price > 0', [1]),
        ({"state": ["Open ", "OPEN", "shut"]}, "state = 'open'", [2]),
        ({"paid": ["yes", "no", "no"], "sum": [5, 0, 3]}, "paid = true or sum = 0", [2]),
        ({"paid": [True, False]}, "paid = 'yes'", [1]),
        ({"x": [1, 0, 1], "y": [0, 0, 1]}, "x + y = 1", [1, 2]),
        ({"x": ["a", "", ""], "y": [1, 2, None]}, "(x is null) = (y is null)", [1]),
        (DAYS, "end >= start", []),
        (DAYS, "end - start <= 30", [0]),
        (DAYS, "end <= start + interval '36 hours'", [0]),
        (DAYS, "start >= '2025-02-01'", [0]),
        (FLIGHTS, "left_at <= landed_at", [1]),
        (FLIGHTS, "left_at >= '2025-01-01 10:00'", []),
        (FLIGHTS, "left_at >= '2025-01-01T08:30Z'", [0]),
        ({"a": [1_700_000_000_001, 5], "b": [1_700_000_000_000, 5]}, "a <= b", [0]),
        ({"a": np.float32([0.3, 0.31])}, "a <= 0.3", [1]),
        ({"rate": ["5%", "150%", "20%"]}, "rate <= '100%'", [1]),
        ({"opens": ["07:30", "08:00", "12:15"]}, "opens >= '8:00'", [0]),
        ({"status": ["Kept", "KEPT", "lost"]}, "status like 'kep%'", [2]),
        ({"price": [0.55, 1234567.15, 0.56]}, "price % 0.05 = 0", [2]),
        ({"id": [f"123456789012345678{i}" for i in (8, 9)]}, "id = 1234567890123456789", [0]),
        ({"took": ["25:00:00", "30:00:00", "26:10:00"]}, "took <= interval '26 hours'", [1, 2]),
        (FLIGHTS, "left_at <= landed_at and left_at >= '2025-01-01'", [1]),
        ({"gone": ["", ""], "n": [1, -1]}, "gone <= '2024-01-01' and n > 0", [1]),
        ({"gone": ["", ""], "day": ["2024-01-01"] * 2}, "day - gone < 3", []),
        ({"born": ["1990-05-01", "2190-05-01"]}, "born <= current_date", [1]),
    ],
)
def test_cells_are_read_as_people_write_them(rows, sql, expected):
    assert breaking(rows, {"rules": [sql]}) == expected


@pytest.mark.parametrize(
    ("cells", "constraints", "expected"),
    [
        (["A1", "a1", "A1", "", ""], {"unique": True}, [2]),
        ([1234567890123456000 + i for i in (1, 2, 3, 2)], {"unique": True}, [3]),
        ([1_700_000_000_000_000_000 + i for i in range(300)], {"unique": True}, []),
        (["A1", "", "n/a"], {"required": True}, [1, 2]),
        (["EU", "NA", "XX", ""], {"enum": ["EU", "NA"], "required": True}, [2, 3]),
        (["02134", "2134", "94110-1"], {"pattern": "[0-9]{5}"}, [1, 2]),
        ([0, 26, 26.01, -1], {"minimum": 0, "maximum": 26}, [2, 3]),
        ([1, 2, 4], {"enum": [np.int64(1), 2, 3, None]}, [2]),
        (["2024-12-31", "2025-01-01"], {"minimum": "2025-01-01"}, [0]),
        (["ab", "abcd"], {"maxLength": 3}, [1]),
        ([99], {"maximum": 26}, [0]),
    ],
)
def test_a_columns_constraints_hold_for_a_file_of_any_size(cells, constraints, expected):
    assert breaking({"it's": cells}, {"columns": {"it's": constraints}}) == expected


RATES = {"rate": ["5%", "60%", "20%"]}


@pytest.mark.parametrize(
    "rules",
    [
        {"columns": {"rate": {"maximum": 50}}},
        {"rules": ["50 >= rate"]},
        {"rules": ["rate between -50 and 0.5"]},
    ],
)
def test_a_bare_limit_on_percentages_is_refused(rules):
    with pytest.raises(ValueError, match=r"line \d: rate is written as percentages.* '-?50%'"):
        breaking(RATES, rules)


@pytest.mark.parametrize("limit", ["50%", 0.5])
def test_percentages_are_limited_by_a_percentage_or_a_share(limit):
    assert breaking(RATES, {"columns": {"rate": {"maximum": limit}}}) == [1]


def test_a_models_own_rules_go_on_being_read_as_they_were():
    assert breaking(RATES, parsed("columns:\n  rate: {maximum: 2}\n")) == []


def test_a_dependency_blames_the_rows_that_are_outvoted_or_tied():
    rows = {"zip": [1, 1, 1, 2, 2, 3, 3], "town": ["Ely", "ely", "Rye", "Hay", "Ayr", "Par", ""]}
    assert breaking(rows, {"determines": {"zip": "town"}}) == [2, 3, 4]
