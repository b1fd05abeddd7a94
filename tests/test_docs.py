import re
import shlex
from pathlib import Path

import pandas as pd
import pytest

from ddde.cli import reference
from tests.samples import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8").lower(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name
)
def test_python_examples_run(page):
    names = {}
    exec("\n".join(blocks(page, "python")), names)
    assert names["log_density"].ndim == 1


def run_line(cli, line):
    """Photos are fitted without the backbone, which would download."""
    arguments = shlex.split(line, comments=True)[1:]
    offline = ["--backbone=pixels", "--data.side=8"] * (arguments[:2] == ["fit", "photos"])
    cli(*arguments, *offline)


def test_the_readmes_commands_run(cli, monkeypatch):
    for line in "".join(blocks(PAGES[0], "sh")).splitlines():
        if line.startswith("cd "):
            monkeypatch.chdir(line.split()[1])
        elif line.startswith("ddde "):
            run_line(cli, line)
    findings = pd.read_csv("cells.csv").set_index("row")
    assert findings.loc[21, "reason"] in PAGES[0].read_text(encoding="utf-8")
    assert pd.read_csv("scored.csv")["is_anomaly"][[10, 20, 30, 40]].all()


def without_figures(text):
    return " ".join(re.sub(r"-?\d[\d.,]*", "#", text).split())


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, id=page.name, marks=[] if page.stem == "weekly" else pytest.mark.slow)
        for page in PAGES
        if blocks(page, "console")
    ],
)
def test_a_pages_commands_print_what_it_shows(cli, page, monkeypatch):
    """Figures differ a little between machines, so only the words are compared."""
    cli("example")
    monkeypatch.chdir("example")
    session = "".join(blocks(page, "console"))
    if "$ ddde sample model" in session:
        cli("fit", "orders.csv", "-o", "model")
    if "sales.csv" in session:
        Path("sales.csv").write_text(blocks(page, "text")[0])
    for command in session.split("$ ")[1:]:
        line, *shown = command.splitlines()
        arguments = shlex.split(line)[1:]
        printed = cli(*arguments, wandb="W&B" in command, status=3 * ("--fail-on" in line))
        for each in shown:
            # Drawn rows differ in their words too.
            if not each.startswith("A1"):
                assert without_figures(each) in without_figures(printed)


def test_the_rules_of_the_manual_hold_for_the_example(cli):
    cli("example")
    Path("rules.yaml").write_text(blocks(ROOT / "docs/rules.md", "yaml")[0])
    pd.read_csv("example/orders.csv")[:25].to_csv("few.csv", index=False)
    assert "Broken" not in cli("check", "few.csv", "--rules=rules.yaml", "-o", "cells.csv")


def test_the_command_reference_is_up_to_date():
    """Each version of Python lays its help out in its own way."""
    written = (ROOT / "docs/commands.md").read_text(encoding="utf-8")
    for old, new in zip(written.split("## "), reference.markdown().split("## "), strict=True):
        assert {*re.findall(r"\w+", old)} == {*re.findall(r"\w+", new)}, "Run make docs."


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(
        r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")
    ):
        linked = page.parent / target if target else page
        assert linked.exists()
        assert not anchor or anchor in anchors(linked)
