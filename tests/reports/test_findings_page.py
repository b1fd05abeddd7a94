import json
import os
import shutil
from pathlib import Path

import pandas as pd
import pytest
from playwright.sync_api import sync_playwright

from tests.samples import FORMATS, expenses

HOSTILE = "</script><img src=x onerror=document.title='owned'>"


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


@pytest.mark.parametrize("model", ["1/paper", "1/auto", "3/chain", "4/chain"])
def test_a_report_holds_strict_json_whatever_the_model(cli, model):
    folder = FORMATS / model
    cli("score", folder, folder.parent / "rows.csv", "-o", "out.csv", "--report", "report.html")
    stored = Path("report.html").read_text("utf-8").split('json">')[1].split("</script>")[0]
    assert json.loads(stored, parse_constant=pytest.fail)["findings"]
