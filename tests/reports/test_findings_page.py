import json
import os
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import sync_playwright

from tests.samples import FORMATS, expenses, quick_detector, sensors

HOSTILE = "</script><img src=x onerror=document.title='owned'>"


@pytest.fixture(scope="module")
def browser():
    if not (path := os.environ.get("CHROMIUM") or shutil.which("chromium")):
        pytest.skip("needs chromium on PATH, or in $CHROMIUM")
    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=quiet)


@pytest.fixture
def opened(browser):
    """Opens a page. It must log no problem, and ask the network for nothing."""
    context = browser.new_context(has_touch=True)
    problems = []
    context.on("console", lambda message: problems.append(message.text))
    context.on("weberror", lambda error: problems.append(error.error))
    context.on("request", lambda each: each.url.startswith("http") and problems.append(each.url))

    def page_of(name, width=1100):
        page = context.new_page()
        page.set_viewport_size({"width": width, "height": 900})
        page.goto(Path(name).resolve().as_uri())
        return page

    yield page_of
    context.close()
    assert not problems


def data_of(name):
    stored = Path(name).read_text("utf-8").split('json">')[1].split("</script>")[0]
    return json.loads(stored, parse_constant=pytest.fail)


def span_of(page):
    start, end = page.locator("#series svg").first.get_attribute("data-span").split(",")
    return float(end) - float(start)


def downloaded(page, button):
    with page.expect_download() as download:
        page.click(button)
    return download.value.path()


@pytest.mark.parametrize(
    "command", [("check", "rows.csv", "--model", "model"), ("score", "model", "rows.csv")]
)
def test_the_report_can_be_worked_in(cli, detector, opened, command):
    detector.save("model")
    rows = expenses(600, seed=3).assign(**{f"more {i}": "x" for i in range(30)}).iloc[:, ::-1]
    rows.loc[:119, "amount"] *= -1
    rows.loc[[200, 201], "currency"] = HOSTILE, "=1+1"
    rows.to_csv("rows.csv", index=False)
    cli(*command, "-o", "out.csv", "--report", "report.html")
    page = opened("report.html")
    assert page.locator("#columns button").first.inner_text().split()[0] == "amount"
    assert page.locator("#causes label").first.inner_text().split() == ["flipped", "sign", "120"]
    assert len(set(page.locator("article strong").all_inner_texts()[:2])) == 2

    page.locator("#columns button").first.click()
    page.select_option("#order", "row")
    first = page.locator("article").first
    amount = -rows["amount"][0]
    assert [float(first.locator(kind).inner_text()) for kind in (".blamed", ".suggested")] == [
        -amount,
        amount,
    ]
    assert first.locator(".suggested").bounding_box()["x"] < 700
    assert (first.locator(".similar").count(), first.locator("svg").count()) == (3, 1)

    page.select_option("#column", label="All columns")
    page.fill("#search", "onerror")
    assert page.locator(".blamed").all_inner_texts() == [HOSTILE]
    page.fill("#search", "=1+1")
    saved = pd.read_csv(downloaded(page, "#download"))
    assert saved[["row", "column", "value", "suggestion"]].to_numpy().tolist() == [
        [202, "currency", "'=1+1", "EUR"]
    ]
    assert "rows.csv" in page.title()


@pytest.fixture
def spoiled(cli, detector):
    """The report of a file with many flipped signs, and two typos."""
    detector.save("model")
    rows = expenses(600, seed=3)
    rows.loc[:59, "amount"] *= -1
    rows.loc[[300, 400], "kind"] = "grocerics"
    rows.loc[[300, 400], "amount"] = 50.0
    rows.to_csv("rows.csv", index=False)
    cli("check", "rows.csv", "--model", "model", "-o", "cells.csv", "--report", "report.html")
    return rows


def test_marks_outlast_a_reload_and_are_obeyed_by_the_next_check(cli, spoiled, opened):
    page = opened("report.html")
    page.select_option("#order", "row")
    page.select_option("#column", label="amount")
    page.locator("article").first.get_by_text("The cell is right").click()
    for key in ("j", "w", "e"):
        page.keyboard.press(key)
    page.keyboard.type("77.7\n")
    page.reload()
    verdicts = [each.get_attribute("data-verdict") for each in page.locator("article").all()[:4]]
    assert verdicts == ["right", "wrong", "wrong", ""]
    shutil.copy(downloaded(page, "#save"), "decisions.csv")

    spoiled[::-1].to_csv("rows.csv", index=False)
    outputs = ("-o", "again.csv", "--repaired", "mended.csv", "--report", "again.html")
    cli("check", "rows.csv", "--model", "model", "--decisions", "decisions.csv", *outputs)
    expected = [spoiled["amount"][0], -spoiled["amount"][1], 77.7]
    assert pd.read_csv("mended.csv")["amount"].tolist()[:-4:-1] == expected
    assert 600 not in set(pd.read_csv("again.csv").query("column == 'amount'")["row"])
    carried = pd.read_csv(downloaded(opened("again.html"), "#save"))
    assert carried["verdict"].tolist() == ["right", "wrong", "wrong"]


def test_the_list_and_its_file_agree_after_going_back(spoiled, opened):
    page = opened("report.html")
    page.fill("#search", "typo")
    page.goto("about:blank")
    page.go_back()
    assert page.input_value("#search") == "typo" and page.locator("article").count() == 2
    assert sorted(pd.read_csv(downloaded(page, "#download"))["row"]) == [301, 401]


def test_filters_find_what_the_cards_show_and_totals_follow_them(spoiled, opened):
    page = opened("report.html")
    page.keyboard.press("Tab")
    page.keyboard.type("row 301")
    assert page.locator("article mark").all_inner_texts() == ["c", "e"]
    totals = page.locator("#columns button:visible .count").all_inner_texts()
    assert sum(map(int, totals)) == page.locator("article").count() < 3
    page.fill("#search", "")
    page.click("#more")
    assert page.evaluate("[...byId('list').children].indexOf(document.activeElement)") == 40
    page.get_by_label("flipped sign").uncheck()
    assert not any("flipped" in each for each in page.locator("article strong").all_inner_texts())


def test_a_correction_is_kept_undone_or_refused(spoiled, opened):
    page = opened("report.html")
    page.select_option("#column", label="amount")
    first = page.locator("article").first
    field = first.locator("input")
    suggested = field.input_value()

    def saved():
        return pd.read_csv(downloaded(page, "#save"))["suggestion"].tolist()

    field.fill("12.5")
    first.get_by_text("The cell is wrong").click()
    assert saved() == [12.5]
    field.fill("13")
    field.press("Escape")
    assert field.input_value() == "12.5" and saved() == [12.5]
    field.fill("about 9")
    assert "number" in field.evaluate("field => field.validationMessage") and saved() == [12.5]
    first.focus()
    page.keyboard.press("u")
    assert field.input_value() == suggested and saved() == []


def test_a_group_is_marked_at_once_and_saved_from_anywhere(spoiled, opened):
    page = opened("report.html")
    total = int(page.inner_text("#shown").split()[0])
    page.locator("article", has_text="flipped sign").first.get_by_text("Show all 60").click()
    page.keyboard.press("r")
    page.click("#all-wrong")
    page.locator("article").last.focus()
    with page.expect_download() as download:
        page.keyboard.press("s")
    decisions = pd.read_csv(download.value.path())
    assert decisions["verdict"].value_counts().to_dict() == {"wrong": 59, "right": 1}
    # No one has looked at these estimates, so they must not become repairs.
    assert decisions.query("verdict == 'wrong'")["suggestion"].isna().all()

    page.select_option("#column", label="All columns")
    for box in page.locator("#causes input").all():
        box.check()
    page.check("#unmarked")
    assert page.inner_text("#shown").startswith(f"{total - 60} shown")


def test_a_number_finds_both_its_row_and_its_value(spoiled, opened):
    page = opened("report.html")
    page.fill("#search", "50")
    rows = page.locator("article tr:nth-child(2) td:first-child").all_inner_texts()
    assert {"50", "301", "401"} <= set(rows)


def test_a_wide_row_scrolls_by_keyboard(spoiled, opened):
    page = opened("report.html", width=300)
    page.locator("article").first.focus()
    page.keyboard.press("Tab")
    page.keyboard.press("ArrowRight")
    page.wait_for_timeout(300)
    assert page.locator("article .scroll").first.evaluate("box => box.scrollLeft") > 0


def test_the_rows_shown_are_those_that_the_reason_speaks_of(cli):
    rng = np.random.default_rng(0)
    states = np.repeat(rng.permutation(np.tile(["CO", "UT", "NM", "AZ"], 6)), 25)
    rows = pd.DataFrame({"state": states, "a": rng.normal(size=600), "b": rng.normal(size=600)})
    rows.loc[[12, 312], "state"] = ["UT" if each == "CO" else "CO" for each in states[[12, 312]]]
    rows.to_csv("rows.csv", index=False)
    cli("check", "rows.csv", "-o", "out.csv", "--report", "report.html")
    data = data_of("report.html")
    cited = [each for each in data["findings"] if "most like this one have state" in each["reason"]]
    assert cited
    for finding in cited:
        assert {data["rows"][str(row)][0] for row in finding["similar"]} == {finding["suggestion"]}


def test_the_page_of_scores_names_the_cells_that_the_file_does(cli, spoiled):
    Path("rules.yaml").write_text("rules:\n  - kind != 'travel'\n")
    cli(
        "score",
        "model",
        "rows.csv",
        "--rules",
        "rules.yaml",
        "-o",
        "out.csv",
        "--report",
        "score.html",
    )
    data = data_of("score.html")
    named = pd.read_csv("out.csv")["column"]
    assert len(data["findings"]) > 60
    for finding in data["findings"]:
        assert data["columns"][finding["column"]] == named[finding["row"] - 1]


def test_a_long_event_is_enlarged_and_a_swipe_only_scrolls(cli, opened):
    rows = sensors()
    quick_detector(rows[:1500]).save("model")
    third = (len(rows) - 1500) // 3
    rows.loc[1500 + third : 1500 + 2 * third, "heat"] += 3
    rows[1500:].to_csv("rows.csv", index=False)
    cli("score", "model", "rows.csv", "-o", "out.csv", "--report", "report.html")
    page = opened("report.html", width=390)
    whole = span_of(page)
    assert "heat" in page.get_by_text("The longest event").inner_text()
    assert "expected the row" not in page.inner_text("#events")
    cells = page.locator("#events td:last-child").all()
    assert all(cell.evaluate("cell => cell.scrollWidth <= cell.clientWidth") for cell in cells)

    box = page.locator("#series svg").nth(1).bounding_box()
    touch = page.context.new_cdp_session(page)
    for step, kind in enumerate(["touchStart", *["touchMove"] * 8, "touchEnd"]):
        point = {"x": box["x"] + 200, "y": box["y"] + 90 - 15 * step}
        points = [] if kind == "touchEnd" else [point]
        touch.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})
    assert page.evaluate("scrollY") > 0 and span_of(page) == whole

    page.locator("#events tbody tr", has_text="heat:").first.get_by_text("Zoom").click()
    around = span_of(page)
    page.press("#closer", "Enter")
    assert span_of(page) == pytest.approx(around / 2) and around < 0.7 * whole


def test_an_event_is_enlarged_with_its_sensor_first(cli, opened):
    rows = sensors()
    quick_detector(rows[:1500]).save("model")
    rows.loc[2000:2040, "heat"] += 3
    rows[1500:].to_csv("rows.csv", index=False)
    cli("score", "model", "rows.csv", "-o", "out.csv", "--report", "report.html")
    page = opened("report.html", width=390)

    whole = span_of(page)
    page.locator("#events tbody tr", has_text="heat:").first.get_by_text("Zoom").click()
    assert (
        page.locator("#series svg").first.get_attribute("aria-label") == "heat"
        and span_of(page) < whole / 2
    )
    page.click("#whole")
    assert span_of(page) == whole and page.evaluate("document.documentElement.scrollWidth") <= 390
    assert pd.read_csv(downloaded(page, "#download"))["time"].str.startswith("2024-05-02").all()


def test_no_page_scrolls_sideways_on_a_phone(cli, spoiled, opened):
    cli("score", "model", "rows.csv", "-o", "out.csv", "--report", "score.html")
    cli("sample", "model", "rows.csv", "-n", "100", "-o", "out.csv", "--report", "sample.html")
    for name in ("report.html", "score.html", "sample.html"):
        assert opened(name, width=390).evaluate("document.documentElement.scrollWidth") <= 390


@pytest.mark.parametrize("model", ["1/paper", "1/auto", "3/chain", "4/chain"])
def test_a_report_holds_strict_json_whatever_the_model(cli, model):
    folder = FORMATS / model
    cli("score", folder, folder.parent / "rows.csv", "-o", "out.csv", "--report", "report.html")
    assert data_of("report.html")["findings"]
