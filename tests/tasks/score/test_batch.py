import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import ddde
from ddde.cli.main import main
from ddde.tasks.score import arrivals
from tests.samples import quick_detector, shop


def orders(days, first=0):
    """About 100 orders on each working day, between nine and five."""
    rng = np.random.default_rng(first)
    working = pd.bdate_range("2024-01-01", periods=first + days)[first:]
    day = working.repeat(rng.poisson(100, days))
    time = (day + pd.to_timedelta(rng.integers(9 * 3600, 17 * 3600, len(day)), "s")).sort_values()
    ids = [f"A{1000 * first + 100_000 + number}" for number in range(len(time))]
    return shop(len(time), seed=first).assign(order_id=ids, at=time)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("orders")
    quick_detector(orders(40)).save(folder)
    return folder


@pytest.mark.parametrize("days", [1, 2, 7, 60])
def test_an_ordinary_load_of_any_length_is_quiet(model, days):
    for first in (40, 44, 61):
        assert ddde.load(model).detect(orders(days, first)).attrs["notes"] == []


def test_a_random_part_of_the_training_period_is_no_lost_load(model):
    others = orders(40)[::10].assign(order_id=lambda rows: "A9" + rows["order_id"].str[2:])
    assert ddde.load(model).detect(others).attrs["notes"] == []


def test_the_whole_table_again_is_no_stale_load(model):
    assert ddde.load(model).detect(pd.concat([orders(40), orders(5, 40)])).attrs["notes"] == []


def test_what_cannot_be_judged_is_said(model):
    [note] = ddde.load(model).detect(orders(1, 40).drop(columns="order_id")).attrs["notes"]
    assert note.startswith("Not judged") and "'order_id'" in note
    shutil.copytree(model, "shared", ignore=shutil.ignore_patterns("entities.*"))
    [note] = ddde.load("shared").detect(orders(40)[:300]).attrs["notes"]
    assert "old rows goes unnoticed" in note


def test_a_load_too_long_to_keep_is_judged_by_a_sample(model, monkeypatch):
    monkeypatch.setattr(arrivals, "KEPT_ROWS", 500)
    load = orders(20, 40)
    assert ddde.load(model).detect(load).attrs["notes"] == []
    note = ddde.load(model).detect(pd.concat([load, load])).attrs["notes"][0]
    assert "duplicates of an earlier row" in note


@pytest.mark.parametrize(
    ("column", "cell", "change"),
    [
        ("weight", None, "blanks"),
        ("weight", 0.0, "level"),
        ("weight", "n/a?", "unreadable"),
        ("price", 4200.0, "higher"),
        ("shop", "undefined", "new level"),
        ("order_id", "Ã©", "new form"),
    ],
)
def test_three_ruined_cells_of_ten_fail_the_gate(model, column, cell, change):
    load = orders(1, 40)[:10].astype({column: object})
    gate = [
        "score",
        str(model),
        "new.csv",
        "-o",
        "out.csv",
        "--summary",
        "s.json",
        "--fail-on",
        "drift",
    ]
    load.to_csv("new.csv", index=False)
    assert main(gate) == 0
    load.loc[[1, 4, 8], column] = cell
    load.to_csv("new.csv", index=False)
    assert main(gate) == 3
    found = json.loads(Path("s.json").read_text())["drift"]
    assert (column, change) in [(each["column"], each["change"]) for each in found]


@pytest.mark.parametrize(
    ("days", "broken", "change", "words"),
    [
        (20, lambda t: t[~t["at"].between("2024-03-04", "2024-03-09")], "gap", "no rows for 9.6"),
        (10, lambda t: t[::10], "fewer rows", "fewer rows than usual"),
        (1, lambda t: t[::10], "fewer rows", "fewer rows than usual"),
        (5, lambda t: orders(40)[900:1400], "old rows", "500 of the 500 rows were already"),
        (5, lambda t: pd.concat([t, t]), "duplicate rows", "duplicates of an earlier row"),
        (
            5,
            lambda t: t.assign(order_id=[*t["order_id"][:-3], *t["order_id"][:3]]),
            "duplicate keys",
            "reused in 3 rows",
        ),
        (
            5,
            lambda t: t.assign(order_id=t["order_id"].where(t.index % 20 > 0)),
            "blanks",
            "order_id is blank in 5%",
        ),
    ],
)
def test_a_broken_load_is_named_everywhere_and_fails(model, capsys, days, broken, change, words):
    broken(orders(days, 40)).to_csv("new.csv", index=False)
    outputs = ["-o", "out.csv", "--summary", "s.json", "--report", "page.html"]
    assert main(["score", str(model), "new.csv", *outputs, "--fail-on", "drift"]) == 3
    [found] = [d for d in json.loads(Path("s.json").read_text())["drift"] if d["change"] == change]
    assert words in found["description"]
    assert words in capsys.readouterr().out and words in Path("page.html").read_text()


def daily(days, each, first=0):
    day = pd.Timestamp("2024-01-01") + pd.to_timedelta(first + np.arange(days).repeat(each), "D")
    return shop(len(day), seed=first).assign(day=day, total=first * each + np.arange(len(day)))


@pytest.mark.parametrize(("each", "words"), [(30, None), (15, "fewer rows"), (60, "more rows")])
def test_a_table_of_dates_shows_its_volume(each, words):
    model = quick_detector(daily(60, 30).drop(columns="total"))
    notes = model.detect(daily(7, each, 60)).attrs["notes"]
    assert [words in note for note in notes] == [True] * bool(words)


def test_a_counter_and_a_trend_go_on_after_an_update():
    def rows(days, first):
        table = daily(days, 20, first)
        noise = np.random.default_rng(first).normal(0, 30, len(table))
        return table.assign(cost=(table["total"] + noise).round(1))

    model = quick_detector(rows(50, 0)).partial_fit(rows(30, 50))
    for first in (80, 90, 100):
        assert model.detect(rows(10, first)).attrs["notes"] == []


def test_single_precision_changes_nothing(model):
    def narrow(rows):
        return rows.astype({"weight": "float32", "price": "float32"})

    assert ddde.load(model).detect(narrow(orders(5, 40))).attrs["notes"] == []
    assert "already in" in ddde.load(model).detect(narrow(orders(40)[:200])).attrs["notes"][0]


@pytest.mark.parametrize(("time", "words"), [(None, "is blank"), ("1970-01-01", "too early")])
def test_the_clock_is_judged_too(model, time, words):
    load = orders(2, 40)
    load.loc[::4, "at"] = pd.Timestamp(time)
    assert any(words in note for note in ddde.load(model).detect(load).attrs["notes"])
