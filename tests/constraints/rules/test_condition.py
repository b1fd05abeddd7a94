"""A condition means what it means in a database."""

import sqlite3
from contextlib import closing

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ddde.constraints.rules import audit_of
from ddde.schema.inference import Hints
from tests.samples import seeded, table_of

RNG = np.random.default_rng(0)
ROWS = pd.DataFrame(RNG.integers(-6, 7, (60, 3)) / 2, columns=["a", "b", "c"])
ROWS = ROWS.assign(kind=RNG.choice(["red", "green", "blue"], 60)).mask(RNG.random((60, 4)) < 0.15)

COLUMNS = st.sampled_from(["a", "b", "c"])
NUMBERS = st.recursive(
    COLUMNS | st.sampled_from(["0", "1.5", "2.0"]),
    lambda inner: (
        st.builds("({} {} {})".format, inner, st.sampled_from("+-*/"), inner)
        | st.builds("abs({})".format, inner)
        | st.builds("coalesce({}, {})".format, inner, inner)
    ),
    max_leaves=3,
)
TESTS = st.one_of(
    st.builds("{} {} {}".format, COLUMNS, st.sampled_from(["=", "<>", "<", ">="]), NUMBERS),
    st.builds(
        "{} {}between {} and {}".format, COLUMNS, st.sampled_from(["", "not "]), NUMBERS, NUMBERS
    ),
    st.builds("{} is {}null".format, COLUMNS, st.sampled_from(["", "not "])),
    st.sampled_from(
        ["kind = 'red'", "kind not in ('red', 'blue')", "kind like '%e_n'", "length(kind) > 3"]
    ),
)
CONDITIONS = st.recursive(
    TESTS,
    lambda inner: (
        st.builds("({} {} {})".format, inner, st.sampled_from(["and", "or"]), inner)
        | st.builds("not ({})".format, inner)
    ),
    max_leaves=4,
)


def breaking(rows, rules):
    """Return the positions of the rows that break any of the rules."""
    chunk = next(table_of(pd.DataFrame(rows)).chunks())
    return sorted(
        {int(row) for _, own in audit_of(rules, chunk, Hints()).of([chunk]) for row in own}
    )


@settings(seeded, max_examples=100)
@given(CONDITIONS)
def test_a_condition_rejects_the_rows_that_sqlite_does(sql):
    with closing(sqlite3.connect(":memory:")) as database:
        ROWS.to_sql("rows", database)
        expected = [
            row for (row,) in database.execute(f'select "index" from rows where not ({sql})')
        ]
    assert breaking(ROWS, {"rules": [sql]}) == sorted(expected)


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
        ({"born": ["1990-05-01", "2190-05-01"]}, "born <= current_date", [1]),
    ],
)
def test_cells_are_read_as_people_write_them(rows, sql, expected):
    assert breaking(rows, {"rules": [sql]}) == expected


@pytest.mark.parametrize(
    ("cells", "constraints", "expected"),
    [
        (["A1", "a1", "A1", "", ""], {"unique": True}, [2]),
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


def test_a_dependency_blames_the_rows_that_are_outvoted_or_tied():
    rows = {"zip": [1, 1, 1, 2, 2, 3, 3], "town": ["Ely", "ely", "Rye", "Hay", "Ayr", "Par", ""]}
    assert breaking(rows, {"determines": {"zip": "town"}}) == [2, 3, 4]
