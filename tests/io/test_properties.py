"""What holds for any table, shown on generated ones through the command line."""

import csv
import re
from datetime import datetime
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ddde import AnomalyDetector
from ddde.io import formats, tables
from ddde.schema import reader
from tests.samples import seeded, shop

pytestmark = pytest.mark.conditionals_steps(10)

ADDED = ["log_density", "score", "p_value", "is_anomaly", "column", "expected"]
MODELLED = ["shop", "weight", "price", "day"]
AWKWARD = [
    "", " ", "NA", "-", "---", "# x", "Total", "007", "1.10", '"', "a,b;c",
    "a\nb", "\r", "\0", "=1", "shop",
]  # fmt: skip
TEXT = st.sampled_from(AWKWARD) | st.text(st.characters(codec="utf-8"), max_size=12)
NUMBER = st.floats(1, 3000).flatmap(
    lambda x: st.sampled_from([f"{x:.2f}", f"{x:,.0f}", f"${x:,.2f}"])
)
DAY = st.dates(datetime(2024, 1, 1).date(), datetime(2025, 1, 1).date()).map("{:%d/%m/%Y}".format)
# A last row called "Total" can rightly be read as one, which a test of its own allows for.
ANY_ROWS = st.lists(
    st.tuples(st.sampled_from(["north", "far south", "Total"]), NUMBER, NUMBER, DAY),
    min_size=1,
    max_size=25,
)
ROWS = ANY_ROWS.filter(lambda rows: rows[-1][0] != "Total")
BAD = (
    st.sampled_from(["12,5", "1.234,5", "04/13/2024", "1O.5", "inf", "\0", '"', "2024-02-30"])
    | TEXT
)
TYPED = {
    pa.int64(): st.integers(-(2**63), 2**63 - 1),
    pa.float64(): st.floats(allow_nan=False),
    pa.bool_(): st.booleans(),
    pa.binary(): st.binary(max_size=4),
    pa.timestamp("us"): st.datetimes(),
    pa.decimal128(12, 3): st.decimals(-(10**8), 10**8, places=3),
    pa.list_(pa.string()): st.lists(st.none() | TEXT, max_size=2),
}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    days = pd.date_range("2024-01-01", periods=400).strftime("%d/%m/%Y")
    history = shop().assign(day=days, price=lambda rows: (50 * rows["price"]).map("{:,.2f}".format))
    folder = tmp_path_factory.mktemp("model")
    AnomalyDetector(0, method="mixture", critic=False).fit(history).save(folder)
    return folder


def scored(cli, model, rows, names=MODELLED, separator=",", out="out.parquet"):
    with Path("in.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, delimiter=separator).writerows([names, *rows])
    cli("score", model, "in.csv", "-o", out)
    return pq.read_table(out) if out.endswith("parquet") else None


@seeded
@given(ROWS, st.sampled_from(",;\t|"), st.permutations(range(6)), st.data())
def test_every_row_of_a_text_file_comes_out_in_order_and_unchanged(
    cli, model, rows, separator, order, data
):
    names = [[*MODELLED, "note", "code"][i] for i in order]
    texts = [(data.draw(TEXT), data.draw(TEXT)) for _ in rows]
    rows = [[(*row, *more)[i] for i in order] for row, more in zip(rows, texts, strict=True)]
    result = scored(cli, model, rows, names, separator)
    assert [list(row.values()) for row in result.select(names).to_pylist()] == rows
    scored(cli, model, rows, names, separator, "out.csv")
    with Path("out.csv").open(encoding="utf-8", newline="") as file:
        header, *written = csv.reader(file)
    assert header == names + ADDED
    for row, out in zip(rows, written, strict=True):
        for cell, text in zip(row, out, strict=False):
            assert text == cell or (text == f"'{cell}" and re.match(r"\s|[-+=@]", cell))


@seeded
@given(ROWS, st.lists(st.sampled_from(list(TYPED)), max_size=3), st.integers(1, 9), st.data())
def test_typed_cells_come_out_in_order_and_unchanged(
    cli, model, monkeypatch, rows, kinds, size, data
):
    monkeypatch.setattr(tables, "CHUNK_CELLS", 10 * size)
    columns = dict(zip(MODELLED, zip(*rows, strict=True), strict=True))
    for number, kind in enumerate(kinds):
        columns[f"x{number}"] = pa.array([data.draw(st.none() | TYPED[kind]) for _ in rows], kind)
    pq.write_table(pa.table(columns), "in.parquet", row_group_size=4)
    cli("score", model, "in.parquet", "-o", "out.parquet")
    assert pq.read_table("out.parquet", columns=list(columns)).equals(pq.read_table("in.parquet"))


@seeded
@given(ROWS, st.integers(1, 7), BAD, st.data())
def test_results_depend_neither_on_chunks_nor_on_a_bad_cell_in_another_row(
    cli, model, monkeypatch, rows, size, bad, data
):
    clean = scored(cli, model, rows).select(ADDED).to_pylist()
    row, column = data.draw(st.integers(0, len(rows) - 1)), data.draw(st.integers(0, 3))
    rows[row] = (*rows[row][:column], bad, *rows[row][column + 1 :])
    whole = scored(cli, model, rows).select(ADDED).to_pylist()
    assert whole[:row] + whole[row + 1 :] == clean[:row] + clean[row + 1 :]
    with monkeypatch.context() as patch:
        patch.setattr(formats, "BATCH_ROWS", 3)
        patch.setattr(tables, "CHUNK_CELLS", 10 * size)
        # All rows but one, so that chunks are read one by one as a large file's are.
        patch.setattr(reader, "SURVEYED_CELLS", 10 * max(len(rows) - 1, 1))
        # A chunk of one row is not padded, so it rounds differently.
        chunked = scored(cli, model, rows).select(ADDED).to_pylist()
        pd.testing.assert_frame_equal(pd.DataFrame(chunked), pd.DataFrame(whole), rtol=1e-5)


@seeded
@given(ANY_ROWS)
def test_a_last_row_is_scored_or_is_said_to_be_a_total(cli, model, rows):
    rows = [("north", "20.50", "2,050.00", "13/06/2024"), *rows]
    pd.DataFrame(rows, columns=MODELLED).to_csv("in.csv", index=False)
    said = cli("score", model, "in.csv", "-o", "out.parquet")
    kept = [
        tuple(row.values()) for row in pq.read_table("out.parquet").select(MODELLED).to_pylist()
    ]
    assert kept == rows[: len(kept)]
    assert {row[0] for row in rows[len(kept) :]} == ({"Total"} if "a total" in said else set())
