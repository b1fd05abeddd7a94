"""The protocols of the benchmarks over many data sets, and their peers."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from ddde.benchmarks import broad, corruption, series, table_peers, version_comparison, wild

pytestmark = pytest.mark.conditionals_steps(10)


def shop(rows, seed=0):
    rng = np.random.default_rng(seed)
    size = rng.choice(["small", "large"], rows)
    price = np.where(size == "small", 10, 30) + rng.normal(size=rows)
    return pd.DataFrame({"size": size, "price": price.round(2), "zero": 0})


def test_one_cell_is_planted_in_three_rows_of_a_hundred():
    table = shop(2000).astype("str")
    table.loc[::7, "price"] = ""
    dirty, wrong = corruption.plant(table, np.random.default_rng(0))
    assert wrong.sum() == wrong.any(axis=1).sum() == 60
    assert not wrong[::7, 1].any() and not wrong[:, 2].any()
    before, after = (each.loc[wrong[:, 1], "price"].astype(float) for each in (table, dirty))
    factors = (after / before).round(6)
    assert {-1, 100} < set(factors)
    assert ((after - before).abs()[~factors.isin([-1, 100])] > 1).all()


def test_a_cell_left_empty_counts_as_the_median_or_as_wrong():
    """The median is that of the cells that were not removed, 1.5."""
    truth = pd.DataFrame({"x": [0.0, 1.0, 2.0], "c": ["a", "b", "b"]})
    removed = np.array([[True, True], [False, True], [False, False]])
    filled = pd.DataFrame({"x": [np.nan, 1.0, 2.0], "c": [None, "b", "b"]})
    assert wild.fill_errors(truth, filled, removed)["missing: error"] == pytest.approx(
        (1.5 + 0.5) / 2
    )


def test_miss_forest_uses_the_other_columns():
    truth = shop(400).drop(columns="zero")
    removed = np.arange(400)[:, None] % 10 == [0, 1]
    filled = table_peers.miss_forest(truth.mask(removed), 0)
    assert wild.fill_errors(truth, filled, removed)["missing: error"] < 0.08


def test_cart_passes_for_real_where_shuffled_columns_do_not():
    train, test = shop(500), shop(500, seed=1)
    drawn = table_peers.sequential_cart(train, 500, 0)
    shuffled = drawn.assign(price=np.random.default_rng(0).permutation(drawn["price"]))
    assert wild.detection_auroc(test, drawn) < 0.65 < wild.detection_auroc(test, shuffled)
    assert wild.copied_share(drawn, train) == 1
    assert wild.copied_share(train.assign(zero=1), train) == 0


def test_a_flag_counts_for_its_own_fault_and_its_own_row():
    faulty = np.array([0, 1, 1, 1, 0, 0, 1, 0], bool)
    flags = np.array([0, 0, 1, 0, 0, 1, 0, 0], bool)
    found = series.judged(faulty, flags.astype(float), flags, np.array([[2, 2], [5, 5]]))
    assert found["false events in 500 normal rows"] == 125
    assert found["faults with a flag, %"] == 50
    assert found["false alarms, %"] == 25
    assert found["average precision"] == pytest.approx(0.5)


@pytest.mark.parametrize("peer", ["kNN on windows", "rolling mean"])
def test_the_series_peers_do_not_look_ahead(peer):
    rows = pd.DataFrame({"time": range(600), "value": np.random.default_rng(0).normal(size=600)})
    rows.loc[550, "value"] = 12
    scores, flags, _ = series.METHODS[peer](rows[:400], rows[400:], 0)
    assert flags[150]
    assert series.METHODS[peer](rows[:400], rows[400:500], 0)[0] == pytest.approx(scores[:100])


def test_leads_are_paired_by_set_and_positive_where_ddde_is_better():
    cells = pd.DataFrame(
        {"set": [*"abcabc"], "method": ["DDDE"] * 3 + ["peer"] * 3, "error": [1, 5, 9, 2, 7, 9]}
    )
    peer = broad.summary(cells, {"error": broad.LOWER}).iloc[1]
    assert peer[["DDDE's lead", "wins", "losses"]].tolist() == [1, 2, 0]
    assert peer["its standard error"] == pytest.approx(3**-0.5)


def test_a_set_that_fails_is_counted_and_the_others_still_run(cli):
    Path("data/oddbench").mkdir(parents=True)
    x = np.random.default_rng(0).normal(size=(150, 2))
    labels = np.arange(150) < 10
    np.savez("data/oddbench/a.npz", train=x[:2], test=x, y=labels)
    np.savez("data/oddbench/b.npz", train=x, test=x + 9 * labels[:, None], y=labels)
    printed = cli("benchmark", "oddbench", "--no-peers")
    assert "1 of 2 cells failed" in printed and "a minimum of 5 is required" in printed
    folder = Path("runs/benchmarks/oddbench-quick")
    assert pd.read_csv(folder / "held-out-half.csv", index_col=0).loc["AUROC", "mean"] == 100

    earlier = version_comparison.read(folder / "measures.csv")
    earlier.assign(value=earlier["value"] - 3).to_csv("earlier.csv", index=False)
    cli("benchmark", "oddbench", "--no-peers", "--baseline", "earlier.csv")
    changes = pd.read_csv(folder / "change-from-the-baseline.csv", index_col=0)
    assert changes.loc["AUROC", ["baseline", "now", "change"]].tolist() == [97, 100, 3]
