import json
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from python_calamine import CalamineWorkbook

import ddde
from tests.samples import expenses, shop

ADDED = ["log_density", "score", "p_value", "is_anomaly", "column", "expected"]


def test_the_schema(detector):
    assert detector.schema_["kind"].tolist() == [
        "id", "timestamp", "timestamp", "category", "continuous",
        "count", "continuous", "continuous", "boolean", "constant",
    ]  # fmt: skip
    assert detector.schema_["modelled as"][6].endswith("often 0, often 6")


def test_later_dates_and_higher_ids_are_not_anomalies(detector):
    result = detector.detect(expenses(3000, seed=5, start="2031-06-02"), 0.05)
    assert 0.02 < result["is_anomaly"].mean() < 0.08
    assert result.attrs["notes"] == []


@pytest.mark.parametrize(
    ("change", "column", "expected"),
    [
        ({"amount": 2000}, "amount", r"about [45]\d\b"),
        ({"amount": np.nan}, "amount", r"about [45]\d.*never blank"),
        ({"kind": "casino"}, "kind", r"groceries \(unseen category"),
        ({"currency": "USD"}, "currency", "EUR.*constant has changed"),
        ({"items": 40}, "items", "about [12]$"),
        ({"items": 1.5}, "items", "whole number"),
        ({"tip": -0.5}, "tip", r"0\.5 \(never negative"),
        ({"tip": -37}, "tip", r"^0 \(never negative"),
        ({"amount": -5}, "amount", r"about [45]\d.*never negative"),
        ({"booked": pd.NaT}, "booked", "never blank"),
        ({"paid": lambda rows: rows["booked"] - pd.Timedelta("1h")}, "paid", "after booked"),
    ],
)
def test_errors_are_flagged_and_named(detector, change, column, expected):
    rows = expenses(40, seed=1).query("kind == 'groceries'").assign(**change)
    result = detector.detect(rows)
    assert result.index.equals(rows.index)
    assert np.isfinite(result[["log_density", "score"]]).all(axis=None)
    assert result["is_anomaly"].all()
    assert (result["column"] == column).all()
    assert result["expected"].str.contains(expected).mean() > 0.8


def test_600_is_ordinary_for_rent_and_odd_for_groceries(detector):
    rows = expenses(30, seed=2).assign(amount=600)
    assert np.mean(detector.predict(rows.assign(kind="rent")) == 1) > 0.9
    odd = detector.detect(rows.assign(kind="groceries"))
    assert odd["is_anomaly"].mean() > 0.9
    assert set(odd["column"].dropna()) <= {"amount", "kind"}


def test_samples_are_valid_rows(detector):
    drawn = detector.sample(2000)
    assert list(drawn) == list(expenses(5, 0))
    assert drawn["tip"].between(0, 6).all()
    assert (drawn["tip"] == 0).mean() == pytest.approx(0.6, abs=0.05)
    assert drawn["age"].isna().mean() == pytest.approx(0.1, abs=0.03)
    assert drawn["booked"].dt.hour.between(8, 19).mean() > 0.97
    assert drawn["member"].dtype == bool
    assert detector.detect(drawn)["is_anomaly"].mean() < 0.03


def test_the_saved_model_scores_identically_and_holds_no_rows(detector):
    detector.save("model")
    rows = expenses(200, seed=6)
    pd.testing.assert_frame_equal(
        ddde.load("model").detect(rows), detector.detect(rows), check_exact=True
    )
    manifest = Path("model/model.json").read_text()
    assert "0000017" not in manifest
    assert len(json.dumps(json.loads(manifest)["schema"])) < 10_000


def test_the_scored_file_and_its_report_keep_text_as_text(cli, detector):
    detector.save("model")
    hostile = ["=1+1", "<script>alert(1)</script>", "{=SUM(A1)}", "-2+3"]
    rows = expenses(300, seed=0).iloc[:, ::-1].assign(score=-1.5, note="")
    rows.loc[:3, "kind"] = hostile
    rows.to_csv("today.csv", index=False)
    printed = cli("score", "model", "today.csv", "-o", "out.csv", "--report", "report.html")
    assert "about 3 expected by chance" in printed
    scored = pd.read_csv("out.csv", dtype=str)
    assert list(scored) == [*rows.rename(columns={"score": "input_score"}), *ADDED]
    assert scored["order id"].tolist() == rows["order id"].tolist()
    assert scored["kind"][[0, 3]].tolist() == ["'=1+1", "'-2+3"]
    assert scored["input_score"][0] == "-1.5"
    np.testing.assert_allclose(scored["score"].astype(float), detector.anomaly_score(rows))
    page = Path("report.html").read_text()
    assert "alert(1)" in page
    assert "<script>alert" not in page

    cli("score", "model", "today.csv", "-o", "out.xlsx")
    header, *body = (
        CalamineWorkbook.from_path("out.xlsx")
        .get_sheet_by_index(0, load_merged_cells=False)
        .to_python()
    )
    assert [row[header.index("kind")] for row in body[:4]] == hostile
    assert body[7][header.index("order id")] == "0000007"
    assert "also an input" in cli("score", "model", "today.csv", "-o", "./today.csv", fails=True)


def test_a_table_of_categories_alone():
    size = np.random.default_rng(0).choice(["s", "m", "l"], 400)
    rows = pd.DataFrame({"size": size, "box": pd.Series(size) + " box"})
    detector = ddde.AnomalyDetector(random_state=0).fit(rows)
    usual, odd = detector.anomaly_score(pd.DataFrame({"size": "s", "box": ["s box", "l box"]}))
    assert odd > usual + 3


@pytest.mark.parametrize(
    ("column", "cell"),
    [("amount", "5O.1"), ("amount", "-inf"), ("age", "4\0"), ("kind", "rent\0"), ("member", "yse"),
     ("items", "1e999"), ("booked", "2024-13-45"), ("paid", "now")],
)  # fmt: skip
def test_a_bad_cell_is_flagged_and_named_and_changes_no_other_row(detector, column, cell):
    rows = expenses(30, seed=1).astype(str)
    clean = detector.detect(rows)
    rows.loc[4, column] = cell
    result = detector.detect(rows)
    assert result.loc[4, ["is_anomaly", "column"]].tolist() == [True, column]
    assert result.loc[4, "expected"].endswith("(this cell cannot be read)")
    assert result.attrs["notes"] == [f"Could not read 1 cell of {column!r} (row 5)."]
    assert detector.predict(rows)[4] == -1
    pd.testing.assert_frame_equal(result.drop(4), clean.drop(4), check_exact=True)


def test_a_bad_cell_is_flagged_even_where_no_rate_is_supported():
    detector = ddde.AnomalyDetector(0, method="mixture", critic=False).fit(
        np.random.default_rng(0).normal(size=(30, 2))
    )
    assert detector.detect([[0, np.inf], [0, 0]])["is_anomaly"].tolist() == [True, pd.NA]


@pytest.mark.parametrize(
    "convert",
    [pl.from_pandas, lambda f: pl.from_pandas(f).lazy(), pa.table, lambda f: f.to_dict("records")],
)
def test_any_frame_is_matched_by_column_name(detector, convert):
    rows = expenses(20, seed=1)
    np.testing.assert_array_equal(
        detector.anomaly_score(convert(rows.iloc[:, ::-1])), detector.anomaly_score(rows)
    )


@pytest.mark.parametrize("name", ["rows.csv", "rows.parquet"])
def test_the_command_and_python_give_the_same_model(cli, name):
    rows = expenses(320, seed=0).drop(columns="member")
    rows.to_csv("rows.csv", index=False)
    rows.to_parquet("rows.parquet")
    cli("fit", name, "-o", "command", "--seed_everything", 7)
    ddde.AnomalyDetector(random_state=7).fit(rows).save("python")
    command, python = (
        json.loads(Path(folder, "model.json").read_text()) | {"parameters": None}
        for folder in ("command", "python")
    )
    for each in (command, python):
        del each["schema"]["source_formats"]
        for column in each["schema"]["columns"]:
            column.pop("notation", None)
    assert command == python


def test_a_time_split_takes_the_date_order_from_the_table():
    days = pd.date_range("2021-01-01", periods=300)
    rows = shop(300).assign(day=days.strftime("%d/%m/%Y"), month=days.strftime("01/%m/%Y"))
    for ignore in (None, "month"):
        detector = ddde.AnomalyDetector(
            0, method="mixture", critic=False, time_split="month", ignore=ignore
        )
        assert detector.fit(rows).model_.schema.last_time < pd.Timestamp("2021-08-01").timestamp()
