from pathlib import Path

import numpy as np
import pandas as pd

import ddde
from tests.samples import quick_detector, sensors, shop


def visits(first, count, each=20):
    rng = np.random.default_rng(first)
    own = rng.normal(size=(count, 3)).repeat(each, 0) + rng.normal(0, 0.15, (each * count, 3))
    rows = pd.DataFrame((100 + 10 * own).round(1), columns=["pulse", "pressure", "sugar"])
    return rows.assign(patient=[f"P{n}" for n in np.arange(first, first + count).repeat(each)])


def test_an_update_adds_no_critic_to_a_model_without_one(cli):
    shop(150).to_csv("shop.csv", index=False)
    cli("fit", "shop.csv", "-o", "model", "--model.method=mixture", "--model.critic=none")
    cli("update", "model", "shop.csv", "-o", "newer")
    newer = ddde.load("newer")
    assert newer.critic is False
    assert not any("critic" in note for note in newer.notes_)


def month(number, count=1500):
    rows = shop(count, seed=number)
    days = np.sort(np.random.default_rng(number).integers(0, 28, count))
    day = pd.Timestamp("2024-01-01") + pd.to_timedelta(28 * number + days, "D")
    return rows.assign(price=rows["price"] + 0.4 * (number + days / 28), day=day)


def test_the_rate_holds_through_twelve_months_of_updates():
    model = ddde.AnomalyDetector(0).fit(month(0))
    model.save("first")
    for number in range(1, 13):
        rows = month(number)
        assert model.detect(rows)["is_anomaly"].mean() < 0.025, number
        model.partial_fit(rows)
    rows = month(13)
    assert ddde.load("first").detect(rows)["is_anomaly"].mean() > 0.3
    assert model.detect(rows[:40].assign(price=rows["price"] - 8))["is_anomaly"].mean() > 0.9


def test_an_update_takes_in_what_is_new_and_leaves_the_earlier_model(cli):
    ddde.AnomalyDetector(0).fit(shop(600).assign(tax=19)).save("old")
    before = {path: path.read_bytes() for path in Path("old").iterdir()}
    new = shop(600, seed=1).assign(tax=21, shop=lambda rows: rows["shop"].replace("north", "west"))
    new.to_csv("grown.csv", index=False)
    new.assign(price=new["price"].where(new.index % 5 > 0)).to_csv("blank.csv", index=False)
    for name in ("grown", "blank"):
        said = cli("update", "old", f"{name}.csv", "-o", name)
        model = ddde.load(name)
        assert ("afresh" in said) == (name == "blank")
        assert model.detect(pd.read_csv(f"{name}.csv"))["is_anomaly"].mean() < 0.025
        assert set(model.sample(200)["shop"]) == {"north", "west", "far south"}
    assert "leaves old as it is" in cli("update", "old", "grown.csv", "-o", "old/.", fails=True)
    assert "--overwrite" in cli("update", "old", "grown.csv", "-o", "grown", fails=True)
    assert before == {path: path.read_bytes() for path in Path("old").iterdir()}


def test_an_update_follows_a_series_and_learns_new_habits():
    rows = sensors(3600)
    model = quick_detector(rows[:1200]).partial_fit(rows[1200:2400])
    assert model.detect(rows[2400:])["is_anomaly"].mean() < 0.025
    later = visits(100, 30)
    model = quick_detector(visits(0, 60)).partial_fit(later)
    moved = later.assign(sugar=later["sugar"] - 12 * np.sign(later["sugar"] - 100))
    assert model.detect(moved)["is_anomaly"].mean() > 0.8


def caught(model):
    rows = shop(500, seed=1000)
    return model.detect(rows.assign(price=rows["price"] + 5))["is_anomaly"].mean()


def test_a_hundred_small_updates_lose_nothing():
    model = ddde.AnomalyDetector(0).fit(shop(1000))
    first = caught(model)
    for day in range(1, 101):
        model.partial_fit(shop(30, seed=day))
    assert first > 0.8 and caught(model) > first - 0.03
    assert model.detect(shop(3000, seed=1001)).attrs["notes"] == []


def test_flagged_rows_do_not_become_normal():
    model = ddde.AnomalyDetector(0).fit(shop(1000))
    first = caught(model)
    rows = shop(1000, seed=1)
    model.partial_fit(rows.assign(price=rows["price"] + 6 * (rows.index % 10 == 0)))
    assert any(note.startswith("Left out") for note in model.notes_)
    assert caught(model) > first - 0.1


def test_an_update_counts_repeated_rows_once():
    model = quick_detector(shop(1500)).partial_fit(pd.concat([shop(12, seed=1)] * 100))
    assert "Left out 1,188 repeated rows." in model.notes_
    assert model.detect(shop(2000, seed=2))["is_anomaly"].mean() < 0.025


def test_the_rows_of_an_update_are_old_afterwards():
    for rows in (100, 900):
        later = shop(rows, seed=1)
        model = quick_detector(shop(1000)).partial_fit(later)
        assert "already in the training data" in model.detect(later[:50]).attrs["notes"][0]
        assert model.detect(shop(500, seed=2)).attrs["notes"] == []
