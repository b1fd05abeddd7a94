import re
import shlex

import pandas as pd
import pytest

from tests.samples import ROOT, expenses, write_photos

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


def test_the_readmes_commands_run(cli, tmp_path):
    expenses(400, seed=0).to_csv("month.csv", index=False)
    expenses(50, seed=1).to_csv("today.csv", index=False)
    write_photos(tmp_path / "photos", 20, 0)
    lines = [
        line
        for block in blocks(PAGES[0], "sh")
        for line in block.splitlines()
        if line.startswith("ddde ")
    ]
    for line in lines:
        offline = (
            ["--backbone=pixels", "--data.side=8"] if line.startswith("ddde fit photos") else []
        )
        cli(*shlex.split(line, comments=True)[1:], *offline)
    assert len(pd.read_csv("scored.csv")) == 50


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(
        r"\]\((?!http)([^)#]+)#?([^)]*)\)", page.read_text(encoding="utf-8")
    ):
        assert (page.parent / target).exists()
        assert not anchor or anchor in anchors(page.parent / target)
