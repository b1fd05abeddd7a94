"""A new cell is written in its column's notation, and reads back as the number that it was."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ddde.schema import formatting
from ddde.schema.columns import DatetimeColumn, NumericColumn
from ddde.schema.notation import date_format
from ddde.tasks.errors.cell_table import plain_values
from tests.samples import seeded

# A column's cells, its options, and how it writes 15204.5 and -20.
NOTATIONS = [
    (["1204.5", "-3.25"], {}, ["15204.5", "-20.0"]),
    (["1.204,50", "7,00"], {"decimal": ","}, ["15.204,50", "-20,00"]),
    (["1204,50", "7,00"], {"decimal": ","}, ["15204,50", "-20,00"]),
    (["1 204,50 €", "-7,00 €"], {"decimal": ","}, ["15 204,50 €", "-20,00 €"]),
    (["CHF 1'204.50", "CHF 7.00"], {}, ["CHF 15'204.50", "-CHF 20.00"]),
    (["$1,204.50", "($300.00)"], {"decimal": "."}, ["$15,204.50", "($20.00)"]),
    (["($1,204.50)", "($300.00)"], {"decimal": "."}, ["$15,204.50", "($20.00)"]),
    (["12.50", "300.00-"], {}, ["15204.50", "20.00-"]),
    (["12.50 DR", "300.00 CR"], {"negative": "cr"}, ["15204.50 DR", "20.00 CR"]),
    (["12.50 DR", "7.00 DR"], {"negative": "cr"}, ["15204.50 DR", "-20.00"]),
    (["+1.5", "+2.5"], {}, ["+15204.5", "-20.0"]),
    ([".5", ".25"], {}, ["15204.5", "-20.0"]),
    (["12%", "7.5%"], {}, ["1520450%", "-2000%"]),
    (["70.5 kg", "81 kg"], {"unit": "kg"}, ["15204.5 kg", "-20 kg"]),
    (["1e-3", "2e-4"], {}, ["15204.5", "-20"]),
]


def written(cells, options, values):
    column = NumericColumn("x", "continuous", **options)
    return column, formatting.like_column(column, pd.Series(values), pa.chunked_array([cells]))


@pytest.mark.parametrize(("cells", "options", "expected"), NOTATIONS, ids=str)
def test_new_cells_look_like_the_others(cells, options, expected):
    assert written(cells, options, [15204.5, -20.0])[1].to_pylist() == expected


@pytest.mark.parametrize(("cells", "options", "_"), NOTATIONS, ids=str)
@seeded
@given(st.lists(st.integers(-(10**12), 10**12), min_size=1, max_size=5), st.integers(0, 4))
def test_a_written_number_reads_back_unchanged(cells, options, _, digits, places):
    values = np.array(digits) / 10**places
    column, texts = written(cells, options, values)
    read = column.parse(pd.Series(texts.to_pylist(), dtype="str")).values
    np.testing.assert_allclose(read, values, rtol=1e-12)


DATE_NOTATIONS = [
    "%Y-%m-%d",
    "%d.%m.%Y",
    "%m/%d/%Y",
    "%d/%m/%y",
    "%d-%b-%y",
    "%b %d, %Y",
    "%Y%m%d",
    "%Y-%m-%d %H:%M:%S",
    "%m/%d/%Y %I:%M %p",
    "%Y-%m-%dT%H:%M:%SZ",
    "%Y-%m-%d %H:%M+02:00",
]


@pytest.mark.parametrize("notation", DATE_NOTATIONS)
@seeded
@given(st.lists(st.integers(0, 20 * 365 * 1440), min_size=1, max_size=5))
def test_a_written_time_looks_like_the_others_and_reads_back_unchanged(notation, minutes):
    examples = pd.Series(
        pd.date_range("2024-03-13 15:20", periods=9, freq="25h").strftime(notation)
    )
    order = "dmy" if notation.startswith("%d") else "mdy"
    column = DatetimeColumn("t", "timestamp", date_order=order).with_format(examples)
    cells = (pd.Timestamp("2001") + pd.to_timedelta(pd.Series(minutes), "min")).dt.strftime(
        notation
    )
    times = pd.Series(plain_values(column, column.parse(cells)))
    assert column.format(times).tolist() == cells.tolist()


@pytest.mark.parametrize(
    "cells",
    [
        ["1/5/24", "10/20/24", "3/30/24"],
        ["01/05/24", "10/20/24", "03/30/24"],
        ["1/5/2024 9:05", "10/20/2024 10:00", "3/30/2024 0:30"],
        ["2024-01-05 9:05", "2024-10-20 10:00", "2024-03-30 7:30"],
    ],
)
def test_times_have_leading_zeros_only_where_their_column_does(cells):
    texts = pd.Series(cells, dtype="str")
    times = pd.to_datetime(texts, format="mixed")
    assert date_format.as_text(times, date_format.infer(texts, "mdy")).tolist() == cells


@pytest.mark.parametrize("notation", ["%m/%d/%y", "%d-%b-%y", "%b-%y", "%m/%d/%y %H:%M:%S.%f"])
def test_two_digit_years_run_from_1950_to_2049(notation):
    times = pd.to_datetime(pd.Series(["1950", "1962", "1970", "1995", "2000", "2005", "2049"]))
    column = DatetimeColumn("t", "timestamp", date_order="mdy")
    read = column.parse(times.dt.strftime(notation)).values
    np.testing.assert_array_equal(read, column.parse(times).values)


def test_a_four_digit_year_keeps_its_century():
    cells = pd.Series(["03/25/2062", "03/25/62"], dtype="str")
    read = DatetimeColumn("t", "timestamp").parse(cells).values
    assert read.astype("datetime64[s]").astype("datetime64[Y]").astype(str).tolist() == [
        "2062",
        "1962",
    ]


@pytest.mark.parametrize(
    ("cells", "written"),
    [
        (["03/25/62", "04/26/55"], "01/20/64"),
        (["infinity", "infinity", "03/25/2024"], "01/20/1964"),
    ],
)
def test_old_and_endless_dates_leave_the_notation_plain(cells, written):
    column = DatetimeColumn("t", "timestamp").with_format(pd.Series(cells, dtype="str"))
    assert column.format(pd.to_datetime(pd.Series(["1964-01-20"]))).tolist() == [written]
