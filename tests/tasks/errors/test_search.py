from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import ddde
from ddde import examples
from ddde.api import checking
from ddde.benchmarks import corruption
from ddde.schema.inference import Hints
from tests.samples import claims, expenses, table_of


def test_a_950_dollar_meal_is_the_first_finding():
    table = claims().drop(columns="tax")
    row = table.index[table["kind"] == "meal"][7]
    table.loc[row, "amount"] = 950
    found = ddde.check(table, random_state=0)
    assert list(found) == [
        "row",
        "column",
        "value",
        "suggestion",
        "probability",
        "reason",
        "suggestion_probability",
        "cause",
        "verdict",
        "fingerprint",
    ]
    assert found.iloc[0, :3].tolist() == [row, "amount", 950]
    assert isinstance(found["suggestion"][0], float)
    assert "'meal'" in found["reason"][0]
    assert (found["probability"][found["row"] != row] < 0.5).all()


def test_each_kind_of_slip_is_found_and_only_the_sure_ones_are_repaired(cli):
    clean = claims().astype({"amount": object, "tax": object}).reset_index(drop=True)
    dirty, amount = clean.copy(), clean["amount"]
    slips = {
        (3, "amount"): round(100 * amount[3]),
        (4, "amount"): -amount[4],
        (5, "amount"): f"{amount[5]} kg",
        (6, "amount"): f"{amount[6]}%",
        (7, "town"): clean["town"][7][:2] + clean["town"][7][3:],
        (8, "country"): "",
        (9, "town"): f"{clean['town'][9]} {clean['country'][9]}",
        (9, "country"): "",
        (10, "amount"): clean["tax"][10],
        (10, "tax"): amount[10],
        (11, "tax"): 3 * clean["tax"][11],
    }
    unsure = {(12, "claim"): "EX-0O012"}
    for place, cell in (slips | unsure).items():
        dirty.loc[place] = cell
    dirty.loc[13, "country"] = "Italy" if clean["country"][13] != "Italy" else "France"
    dirty.to_csv("claims.csv", index=False)
    before = Path("claims.csv").read_bytes()
    cli("check", "claims.csv", "-o", "cells.csv", "--repaired", "repaired.csv")
    assert Path("claims.csv").read_bytes() == before
    found = (
        pd.read_csv("cells.csv")
        .assign(row=lambda cells: cells["row"] - 1)
        .set_index(["row", "column"])
    )
    assert set(found.index[found["probability"] > 0.5]) - {(13, "town"), (13, "country")} == {
        *slips,
        *unsure,
    }
    assert found.loc[13, "reason"].str.contains("nothing settles").tolist() == [True, True]
    expected = dirty.copy()
    for place in slips:
        expected.loc[place] = clean.loc[place]
    expected.to_csv("expected.csv", index=False)
    pd.testing.assert_frame_equal(pd.read_csv("repaired.csv"), pd.read_csv("expected.csv"))
    assert "also an input" in cli("check", "claims.csv", "--repaired", "claims.csv", fails=True)


def test_a_saved_model_judges_new_rows(detector):
    rows = expenses(200, seed=3)
    rows.loc[0, ["booked", "paid"]] = rows["paid"][0], rows["booked"][0]
    rows.loc[1, "items"], rows.loc[2, "currency"] = 60, "USD"
    found = ddde.check(rows, detector).query("probability > 0.6").set_index(["row", "column"])
    assert set(found.index) == {(0, "booked"), (0, "paid"), (1, "items"), (2, "currency")}
    assert found.loc[(0, "paid"), "suggestion"] == rows.loc[0, "booked"]
    assert found.loc[(2, "currency"), "suggestion"] == "EUR"


@pytest.mark.parametrize(
    "table",
    [
        {"a": [1.5, 2.5, 2.0]},
        {"note": [f"free text number {i} here" for i in range(40)]},
        {"a": [None] * 40, "b": 1},
    ],
)
def test_a_table_with_nothing_to_find(cli, table):
    assert ddde.check(pd.DataFrame(table)).empty
    pd.DataFrame(table).to_csv("rows.csv", index=False)
    assert "0 suspect" in cli(
        "check", "rows.csv", "-o", "cells.csv", "--repaired", "copy.csv", "--report", "page.html"
    )


def test_too_many_cells_are_refused(monkeypatch):
    monkeypatch.setattr(checking, "MAX_CELLS", 100)
    with pytest.raises(ddde.InputError, match="more than 100 cells"):
        ddde.check(claims(30))


def repaired(table):
    checked = checking.check_table(table_of(table), None, Hints(), 0)
    return checked, {
        (f.row, checked.cells.names[f.column]): f.proposal.value for f in checked.repairs
    }


def test_values_that_only_look_wrong_are_not_repaired():
    rng = np.random.default_rng(0)
    town = pd.Series(rng.choice(["Portland", "Austin", "Denver"], 400))
    table = pd.DataFrame(
        {
            "country": ["Iceland", "Irelnad", *rng.choice(["Ireland", "Spain"], 398)],
            "product": ["iPhone 12", *rng.choice(["iPhone 12", *"abcdefghijklmnopqrst"], 399)],
            "stock": [None, *rng.integers(8, 15, 399).astype(str)],
            "weight_kg": [
                "98 lbs",
                "<70",
                "71.5 kg",
                *rng.normal(80, 12, 397).round(1).astype(str),
            ],
            "town": ["Portland", *town[1:]],
            "state": ["ME", *town[1:].map({"Portland": "OR", "Austin": "TX", "Denver": "CO"})],
            "limit": np.where(np.arange(400) % 33 == 9, 5000, rng.integers(0, 300, 400)),
        }
    )
    checked, repairs = repaired(table)
    assert repairs == {(1, "country"): "Ireland", (2, "weight_kg"): 71.5}
    assert checked.frame().query("value == 'Iceland'")["probability"].lt(0.5).all()


def test_a_product_accuses_a_small_slip_and_vouches_for_a_rare_row():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {"items": rng.integers(1, 9, 400), "price": rng.uniform(2, 60, 400).round(2)}
    )
    table.loc[0, "items"] = 30
    table["total"] = (table["items"] * table["price"]).round(2)
    right = table["total"].copy()
    table.loc[1:2, "total"] = right[1] + 0.53, np.nan
    checked, repairs = repaired(table)
    assert {f.row for f in checked.findings} == {1, 2}
    assert (checked.frame().query("row == 1")["suggestion"] == right[1]).any()
    assert repairs[2, "total"] == right[2]


def test_a_breach_of_one_groups_custom_is_listed_though_it_recurs():
    rng = np.random.default_rng(0)
    payment = np.where(np.arange(1500) % 3, "card", "cash")
    tip = np.where(payment == "card", rng.gamma(3, 1, 1500).round(2), 0)
    tip[:12:3] = 3.0
    found = ddde.check(pd.DataFrame({"payment": payment, "tip": tip}), random_state=0)
    breaches = found[found["reason"].str.startswith("496 rows with payment 'cash' have tip 0")]
    assert set(breaches["row"]) == {0, 3, 6, 9}


@pytest.mark.parametrize("unit", ["s", "D"])
def test_a_typed_date_past_the_year_9999_is_listed_and_kept(cli, unit):
    days = np.datetime64("2020-01-01") + np.arange(100)
    days[7] = np.datetime64("12020-01-08")
    pq.write_table(
        pa.table({"day": days.astype(f"datetime64[{unit}]"), "n": [1, 2] * 50}), "in.parquet"
    )
    cli("check", "in.parquet", "-o", "cells.csv", "--repaired", "out.xlsx")
    listed = pd.read_csv("cells.csv").iloc[0]
    assert (listed["row"], listed["value"][:11]) == (8, "12020-01-08")
    assert pd.read_excel("out.xlsx", engine="calamine")["day"][7].startswith("12020-01-08")


def test_score_and_check_name_the_same_cell_and_value(cli, detector):
    rng = np.random.default_rng(0)
    rows = expenses(60, seed=4)
    changes = [("amount", 4000), ("items", 40), ("kind", "rnet"), ("age", 400), ("currency", "USD")]
    for row in range(len(rows)):
        column, value = changes[rng.integers(len(changes))]
        rows.loc[row, column] = value
    scored = detector.detect(rows)
    first = ddde.check(rows, detector).drop_duplicates("row").set_index("row").sort_index()
    assert scored["column"].tolist() == first["column"].tolist()
    for expected, value in zip(scored["expected"], first["suggestion"], strict=True):
        stated = expected.removeprefix("about ").split(" (")[0]
        assert (stated if isinstance(value, str) else float(stated)) == value


def test_a_few_negative_ages_are_all_listed_and_none_is_repaired():
    table = claims().assign(age=np.random.default_rng(1).integers(20, 65, 900))
    wrong = table.index[::150]
    table.loc[wrong, "age"] *= -1
    checked, repairs = repaired(table)
    found = checked.frame()[:6]
    assert sorted(found["row"]) == [*range(0, 900, 150)]
    assert (found["suggestion"] == -found["value"]).all() and not repairs


def test_a_duplicate_and_a_shifted_row_are_one_finding_each():
    table = claims().reset_index(drop=True).astype("str")
    table.loc[40] = table.loc[31]
    table.loc[70, "kind":] = [*table.loc[70, "amount":], ""]
    found = ddde.check(table, random_state=0).set_index("row")
    assert found.loc[[40], "reason"].str.startswith(
        "the whole row repeats the one 9 above"
    ).tolist() == [True]
    assert len(found.loc[[70]]) == 1 and found.loc[70, "probability"] > 0.5


def test_dates_a_century_late_are_listed_with_their_own_century():
    days = pd.Series(pd.date_range("1950", "2010", periods=600).normalize()).sample(
        frac=1, random_state=0
    )
    table = pd.DataFrame({"released": days.to_numpy(), "kind": ["a", "b"] * 300})
    early = table["released"].nsmallest(5).index
    table.loc[early, "released"] += pd.DateOffset(years=100)
    found = ddde.check(table, random_state=0).query("probability > 0.3").set_index("row")
    assert set(found.index) == set(early)
    assert (found["suggestion"] == days.iloc[found.index].to_numpy()).all()


def test_a_repaired_copy_differs_from_its_file_in_the_repaired_cell_alone(cli):
    table = claims().assign(note=["=1+1", "café", *["ok"] * 898])
    options = {"sep": ";", "decimal": ",", "quoting": 2, "lineterminator": "\r\n", "index": False}
    clean = table.to_csv(**options).encode("cp1252")
    table.iloc[5, 4] = table.iloc[5, 4][:2] + table.iloc[5, 4][3:]
    Path("in.csv").write_bytes(table.to_csv(**options).encode("cp1252"))
    cli("check", "in.csv", "-o", "cells.csv", "--repaired", "out.csv")
    assert Path("out.csv").read_bytes() == clean


@pytest.mark.parametrize("seed", range(2))
def test_no_cell_is_listed_twice(seed):
    dirty = corruption.plant(claims().astype("str"), np.random.default_rng(seed))[0]
    dirty["country"] = dirty["country"].mask(dirty.index % 40 == 0, "Italy")
    assert not ddde.check(dirty, random_state=0).duplicated(["row", "column"]).any()


def test_a_garbled_number_gets_a_suggestion_that_fits_its_cell():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"score": [f"{n}%" for n in rng.choice([100, 100, 97, 89, 45], 300)]})
    rows.loc[:2, "score"] = "9x%", "89x", "x00%"
    found = ddde.check(rows.assign(size=rng.normal(size=300)), random_state=0).set_index("row")
    assert found.loc[[0, 1, 2], "suggestion"].tolist() == pytest.approx([0.97, 0.89, 1.0])


def test_every_error_of_the_example_is_found_even_a_key_that_repeats_the_one_before():
    rows = examples.spoiled(examples.orders(600, "2025-03-03", 91, 10_000, seed=0))
    found = ddde.check(rows, random_state=0).query("probability > 0.5")
    wrong = {(10, "weight"), (20, "total"), (30, "country"), (40, "delivered"), (50, "order_id")}
    assert {
        cell for cell in zip(found["row"], found["column"], strict=True) if cell[0] > 2
    } == wrong
