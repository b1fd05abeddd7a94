import json
import os
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from playwright.sync_api import sync_playwright

import ddde
from ddde.api import checking
from ddde.schema.inference import Hints
from ddde.tasks.check import blame, patterns, typos
from tests.samples import expenses, table_of

TOWNS = {
    "Lyon": "France",
    "Paris": "France",
    "Porto": "Portugal",
    "Turin": "Italy",
    "Milan": "Italy",
}
HOSTILE = "</script><img src=x onerror=document.title='owned'>"


def claims(rows=900):
    """Meals cost about 25. One kind is rare, and right."""
    rng = np.random.default_rng(0)
    kind = np.where(
        np.arange(rows) % 150 == 149, "visa", rng.choice(["meal", "taxi", "hotel", "flight"], rows)
    )
    typical = pd.Series(kind).map({"meal": 25, "taxi": 40, "hotel": 220, "flight": 600, "visa": 80})
    amount = (typical * rng.lognormal(0, 0.3, rows)).round(2)
    town = pd.Series(rng.choice(list(TOWNS), rows))
    return pd.DataFrame(
        {
            "claim": [f"EX-{i:05d}" for i in range(rows)],
            "kind": kind,
            "amount": amount,
            "tax": (amount / 5).round(2),
            "town": town,
            "country": town.map(TOWNS),
        }
    ).set_axis(range(1000, 1000 + rows))


@pytest.mark.full_fit
def test_a_950_dollar_meal_is_the_first_finding():
    table = claims().drop(columns="tax")
    row = table.index[table["kind"] == "meal"][7]
    table.loc[row, "amount"] = 950
    found = ddde.check(table, random_state=0)
    assert list(found) == ["row", "column", "value", "suggestion", "probability", "reason"]
    assert found.iloc[0, :3].tolist() == [row, "amount", 950]
    assert isinstance(found["suggestion"][0], float)
    assert "'meal'" in found["reason"][0]
    assert (found["probability"][found["row"] != row] < 0.5).all()


@pytest.mark.full_fit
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
    }
    unsure = {(11, "tax"): 3 * clean["tax"][11], (12, "claim"): "EX-0O012"}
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
    ("rare", "is_typo"),
    [
        ("heigths south", True),
        ("heights north", False),
        ("route 13", False),
        ("heightsville", False),
    ],
)
def test_a_typo_is_told_from_another_value(rare, is_typo):
    texts = ["heights south", "village north", "route 12", "park slope", "old town", rare]
    found = typos.find(texts, np.array([200, 200, 200, 200, 1, 1]))
    assert (found.odds[-1] > 9, found.odds[-1] < 0.2) == (is_typo, not is_typo)


def test_a_pattern_is_broken_by_a_letter_and_not_by_counting_on():
    for last, broken in (("no-1000", False), ("no-1o1", True)):
        texts = [*(f"no-{i}" for i in range(1, 1000)), last]
        odds = patterns.find(texts, np.ones(1000, int)).odds
        assert (odds[-1] > 1, odds[:-1].any()) == (broken, False)


@pytest.mark.parametrize(
    ("alone", "chances"), [((9.0, 0.01), {0: 1.0}), ((0.02, 0.02), {0: 0.5, 1: 0.5})]
)
def test_blame_goes_by_what_each_cell_looks_like_without_the_other(alone, chances):
    def judge(rows, hidden):
        return np.where(hidden.any(1, keepdims=True), alone, (1e4, 1e6)) * ~hidden

    rows, hidden = np.arange(1), np.zeros((1, 2), bool)
    [(winner, rivals)] = blame.contests(judge, rows, hidden, judge(rows, hidden), 0.2)
    assert {f.column: f.probability for f in (winner, *rivals)} == pytest.approx(chances, abs=0.01)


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


@pytest.mark.full_fit
def test_errors_in_the_history_do_not_hide_their_like():
    history, new = claims(1500)[["kind", "amount", "tax"]], claims(400)[["kind", "amount", "tax"]]
    history.iloc[::33, 1] *= 100
    detector = ddde.AnomalyDetector(0).fit(history)
    wrong = new.assign(amount=100 * new["amount"])
    assert np.mean(detector.predict(wrong) == -1) > 0.97
    assert np.mean(detector.predict(new) == -1) < 0.03
    both = pd.concat([new, wrong])
    np.testing.assert_array_equal(
        detector.decision_function(both) < 0, detector.predict(both) == -1
    )


@pytest.fixture(scope="module")
def browser():
    if not (path := os.environ.get("CHROMIUM") or shutil.which("chromium")):
        pytest.skip("needs chromium on PATH, or in $CHROMIUM")
    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=quiet)


@pytest.mark.parametrize(
    "command", [("check", "rows.csv", "--model", "model"), ("score", "model", "rows.csv")]
)
def test_the_report_can_be_worked_in(cli, detector, browser, command):
    detector.save("model")
    rows = expenses(600, seed=3).assign(**{f"more {i}": "x" for i in range(30)}).iloc[:, ::-1]
    rows.loc[:119, "amount"] *= -1
    rows.loc[[200, 201], "currency"] = HOSTILE, "=1+1"
    rows.to_csv("rows.csv", index=False)
    cli(*command, "-o", "out.csv", "--report", "report.html")
    page, problems = browser.new_page(viewport={"width": 1100, "height": 900}), []
    page.on("console", lambda message: problems.append(message.text))
    page.on("pageerror", problems.append)
    page.on(
        "request", lambda request: request.url.startswith("http") and problems.append(request.url)
    )
    page.goto(Path("report.html").resolve().as_uri())
    assert page.locator("#groups button").nth(1).inner_text().split() == [
        "amount",
        "flipped",
        "sign",
        "120",
    ]
    assert len(set(page.locator("article strong").all_inner_texts()[:2])) == 2

    page.locator("#groups button").nth(1).click()
    page.select_option("#order", "row")
    first = page.locator("article").first
    amount = -rows["amount"][0]
    assert [float(first.locator(kind).inner_text()) for kind in (".blamed", ".suggested")] == [
        -amount,
        amount,
    ]
    assert first.locator(".suggested").bounding_box()["x"] < 700
    assert (first.locator(".similar").count(), first.locator("svg").count()) == (3, 1)

    page.get_by_text("All causes").click()
    page.fill("#search", "onerror")
    assert page.locator(".blamed").all_inner_texts() == [HOSTILE]
    page.fill("#search", "=1+1")
    with page.expect_download() as download:
        page.click("#download")
    saved = pd.read_csv(download.value.path())
    assert saved[["row", "column", "value", "suggestion"]].to_numpy().tolist() == [
        [202, "currency", "'=1+1", "EUR"]
    ]
    assert "rows.csv" in page.title()
    assert not problems


def repaired(table):
    checked = checking.check_table(table_of(table), None, Hints(), 0)
    return checked, {(f.row, checked.sheet.names[f.column]): f.suggestion for f in checked.repairs}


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


@pytest.mark.full_fit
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


@pytest.mark.parametrize("model", ["1/paper", "1/auto", "3/chain", "4/chain"])
def test_a_report_holds_strict_json_whatever_the_model(cli, model):
    folder = Path(__file__).parent / "formats" / model
    cli("score", folder, folder.parent / "rows.csv", "-o", "out.csv", "--report", "report.html")
    stored = Path("report.html").read_text("utf-8").split('json">')[1].split("</script>")[0]
    assert json.loads(stored, parse_constant=pytest.fail)["findings"]


def test_a_breach_of_one_groups_custom_is_listed_though_it_recurs():
    rng = np.random.default_rng(0)
    payment = np.where(np.arange(1500) % 3, "card", "cash")
    tip = np.where(payment == "card", rng.gamma(3, 1, 1500).round(2), 0)
    tip[:12:3] = 3.0
    found = ddde.check(pd.DataFrame({"payment": payment, "tip": tip}), random_state=0)
    breaches = found[
        found["reason"].str.startswith("496 of the 500 rows with payment 'cash' have tip 0")
    ]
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
