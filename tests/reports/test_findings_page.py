import json
import os
import shutil
from pathlib import Path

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
    context = browser.new_context()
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
    page.keyboard.type("301")
    assert page.locator("article mark").all_inner_texts() == ["c", "e"]
    totals = page.locator("#columns button:visible .count").all_inner_texts()
    assert sum(map(int, totals)) == page.locator("article").count() < 3
    page.fill("#search", "")
    page.click("#more")
    assert page.evaluate("[...byId('list').children].indexOf(document.activeElement)") == 40
    page.get_by_label("flipped sign").uncheck()
    assert not any("flipped" in each for each in page.locator("article strong").all_inner_texts())


def test_an_event_is_enlarged_with_its_sensor_first(cli, opened):
    rows = sensors()
    quick_detector(rows[:1500]).save("model")
    rows.loc[2000:2040, "heat"] += 3
    rows[1500:].to_csv("rows.csv", index=False)
    cli("score", "model", "rows.csv", "-o", "out.csv", "--report", "report.html")
    page = opened("report.html", width=390)

    def span():
        start, end = map(
            float, page.locator("#series svg").first.get_attribute("data-span").split(",")
        )
        return end - start

    whole = span()
    page.locator("#events tbody tr", has_text="heat:").first.get_by_text("Zoom").click()
    assert (
        page.locator("#series svg").first.get_attribute("aria-label") == "heat"
        and span() < whole / 2
    )
    page.click("#whole")
    assert span() == whole and page.evaluate("document.documentElement.scrollWidth") <= 390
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
    stored = Path("report.html").read_text("utf-8").split('json">')[1].split("</script>")[0]
    assert json.loads(stored, parse_constant=pytest.fail)["findings"]
