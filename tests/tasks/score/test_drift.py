from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import ddde
from ddde.cli.main import main
from tests.samples import expenses, quick_detector, shop


def test_drift_is_reported(detector):
    rows = expenses(200, seed=4)
    assert "drifted" in detector.detect(rows.assign(age=rows["age"] + 20)).attrs["notes"][0]


def test_unusually_typical_rows_are_not_drift(detector):
    rows = expenses(400, seed=4)
    notes = detector.detect(rows.iloc[detector.anomaly_score(rows).argsort()[:200]]).attrs["notes"]
    assert not any("as a whole" in note for note in notes)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"weight": lambda r: r["weight"] + 2}, "weight is higher"),
        ({"weight": lambda r: 20 + (r["weight"] - 20) * 2}, "weight varies more"),
        ({"price": lambda r: r["price"].where(r.index % 3 > 0)}, "price is blank in 33%"),
        ({"shop": "north"}, "shop is '"),
        ({"shop": lambda r: r["shop"].where(r.index % 4 > 0, "West")}, "such as 'West', in 25%"),
    ],
)
def test_drift_names_the_column_and_how_it_moved(shop_model, change, words):
    model, rows = ddde.load(shop_model), shop(900, seed=1)
    assert model.detect(rows).attrs["notes"] == []
    [note] = [
        n for n in model.detect(rows.assign(**change)).attrs["notes"] if n.startswith("Drift")
    ]
    assert words in note


@pytest.mark.parametrize(("was", "now"), [("v1", "v2"), (19, 21), (None, "x")])
def test_a_changed_constant_is_one_finding(cli, was, now):
    quick_detector(shop(1000).assign(setting=was)).save("model")
    new = shop(300, seed=1).assign(setting=now)
    new.loc[7, "price"] *= 10
    new.to_csv("new.csv", index=False)
    said = cli("score", "model", "new.csv", "-o", "out.csv", "--report", "page.html")
    result = pd.read_csv("out.csv")
    assert said.count("Drift: ") == 1 and "Drift: setting" in Path("page.html").read_text()
    assert result["is_anomaly"].mean() < 0.04 and result["column"][7] == "price"
    assert main(["score", "model", "new.csv", "--fail-on", "drift"]) == 3


def payments(rows, declined, seed):
    rng = np.random.default_rng(seed)
    return shop(rows, seed).assign(status=np.where(rng.random(rows) < declined, "declined", "paid"))


def test_a_rare_share_drifts_by_its_ratio_and_a_large_file_stays_quiet():
    model = quick_detector(payments(3000, 0.02, 0))
    [note] = model.detect(payments(2000, 0.1, 1)).attrs["notes"]
    assert "status is 'declined' in 9% of rows, where it was in 2%" in note
    assert model.detect(payments(50_000, 0.025, 2)).attrs["notes"] == []


def test_a_new_level_does_not_hide_an_error_in_its_rows(shop_model):
    rows = shop(300, seed=1)
    rows.loc[:99, "shop"] = "West"
    rows.loc[7, "price"] += 15
    result = ddde.load(shop_model).detect(rows)
    assert result["score"].idxmax() == 7 and result["column"][7] in ("price", "weight")
    assert result["is_anomaly"][:100].all() and (result["column"][:100] == "shop").sum() >= 95


def bills(rows, seed):
    """Two of forty customers have the gold plan, on a fifth of the rows."""
    rng = np.random.default_rng(seed)
    who = np.where(rng.random(rows) < 0.2, rng.integers(2, size=rows), rng.integers(2, 40, rows))
    plan = np.where(who < 2, np.where(who, "gold", "jade"), np.where(who % 2, "basic", "plus"))
    return shop(rows, seed).assign(customer_id=[f"C{100 + n}" for n in who], plan=plan)


def test_the_owner_judges_levels_that_the_model_withholds():
    quick_detector(bills(1000, 0)).save("model")
    assert not any(b"gold" in path.read_bytes() for path in Path("model").iterdir())
    model, week = ddde.load("model"), bills(80, 1)
    assert model.detect(week).attrs["notes"] == []
    for wrong in ("junk", "jade"):
        [note] = model.detect(week.replace({"plan": {"gold": wrong}})).attrs["notes"]
        assert (
            f"plan has other values than before for a known customer_id, such as '{wrong}'" in note
        )


@pytest.mark.parametrize("rows", [3, 10, 100, 1000])
def test_sound_loads_of_any_size_seldom_drift(shop_model, rows):
    model = ddde.load(shop_model)
    assert sum(bool(model.detect(shop(rows, seed)).attrs["notes"]) for seed in range(1, 41)) <= 1
