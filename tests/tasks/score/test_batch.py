import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import ddde
from ddde.cli.main import main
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
    assert ddde.load(model).detect(orders(40)[::10]).attrs["notes"] == []


@pytest.mark.parametrize(
    ("days", "broken", "change", "words"),
    [
        (20, lambda t: t[~t["at"].between("2024-03-04", "2024-03-09")], "gap", "no rows for 9.6"),
        (10, lambda t: t[::10], "fewer rows", "are usual"),
        (1, lambda t: t[::10], "fewer rows", "hours"),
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
