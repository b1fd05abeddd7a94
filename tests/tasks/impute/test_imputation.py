from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse

import ddde
from ddde.tasks.impute.pooling import weighted_medians
from tests.samples import expenses, holed, shop


def test_impute_keeps_known_cells_types_and_the_index(detector):
    table = holed()
    filled = detector.impute(table, keep=["age"])
    pd.testing.assert_frame_equal(filled.mask(table.isna()), table)
    assert filled.drop(columns=["order id", "age", "booked", "paid"]).notna().all(axis=None)
    assert filled["age"].equals(table["age"])
    assert filled["amount"].equals(filled["amount"].round(2))
    timed = table["booked"].notna() | table["paid"].notna()
    assert (filled["paid"] - filled["booked"])[timed].dt.total_seconds().between(60, 900).all()
    assert detector.impute(pl.DataFrame({"amount": [610.0]}))["kind"].to_list() == ["rent"]


def test_fill_writes_cells_as_the_file_does(cli, detector):
    detector.save("model")
    Path("new.csv").write_text(
        "booked;paid;kind;amount;tip;note\n"
        "25.03.2024 10:00;;rent;;0,00;=1+1\n"
        "26.03.2024 11:00;26.03.2024 11:05;;48,50 €;;007\n"
        "27.03.2024 11:00;27.03.2024 11:05;rent;610,00 €;1,50;\n",
        "utf-8",
    )
    printed = cli(
        "fill", "new.csv", "--model", "model", "--interval", "90%", "--keep", "age", "-o", "out.csv"
    )
    assert "Left blank: 3 in 'age'" in printed
    out = pd.read_csv("out.csv", sep=";", dtype=str, keep_default_na=False)
    assert out["note"].tolist() == ["=1+1", "007", ""]
    assert out["paid"][0].startswith("25.03.2024 10:0")
    assert (out["kind"][1], out["tip"][1], out["amount"][2]) == ("groceries", "0,00", "610,00 €")
    assert out.loc[0, ["amount_low", "amount", "amount_high"]].str.fullmatch(r"\d{3},\d\d €").all()
    assert out["amount_low"][0] < out["amount"][0] < out["amount_high"][0]
    assert "0,95" < out["kind_probability"][1] <= "1,0"
    assert out["filled"][0].startswith("paid; amount; items")


def test_draws_are_joint(cli, detector):
    detector.save("model")
    pd.DataFrame({"items": [2, 3], "kind": None, "amount": np.nan}).to_parquet("new.parquet")
    cli("fill", "new.parquet", "--model", "model", "--draws", 40, "-o", "out.parquet")
    out = pd.read_parquet("out.parquet")
    assert out.groupby("row")["items"].unique().explode().tolist() == [2, 3]
    assert out["draw"].nunique() == 40
    assert out["kind"].nunique() == 3
    assert ((out["amount"] > 330) == (out["kind"] == "rent")).mean() > 0.92


def test_fill_fits_the_file_itself_and_so_predicts_a_column(cli):
    table = shop(500)
    table.assign(price=table["price"].where(table.index < 350)).to_csv("shop.csv", index=False)
    cli("fill", "shop.csv", "--interval", 0.9, "-o", "out.csv")
    out, truth = pd.read_csv("out.csv")[350:], table["price"][350:]
    assert (out["price"] - truth).std() < 1.15
    assert truth.between(out["price_low"], out["price_high"]).mean() > 0.8
    assert "also an input" in cli("fill", "shop.csv", "-o", "shop.csv", fails=True)
    assert "between 0 and 1" in cli("fill", "shop.csv", "--interval", 90, fails=True)


def test_an_interval_holds_in_a_long_gap_and_a_lone_blank_keeps_its_neighbours(cli):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"level": rng.normal(size=3000).cumsum(), "noise": rng.normal(size=3000)})
    in_gap = table.index % 150 >= 120
    is_lone = table.index % 30 == 15
    holed = table.assign(level=table["level"].mask(in_gap | is_lone))
    holed.round(2).to_csv("walk.csv", index=False)
    cli("fill", "walk.csv", "--interval", 0.9, "-o", "out.csv")
    out = pd.read_csv("out.csv")
    assert table["level"].between(out["level_low"], out["level_high"])[in_gap].mean() > 0.8
    # Between two known steps of a random walk, the error has a variance of 1/2.
    assert (out["level"] - table["level"])[is_lone & ~in_gap].std() < 1.2 * 0.5**0.5


def test_impute_fills_a_copy_from_its_twin_but_not_a_repeated_trial():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(np.tile(rng.normal(size=(200, 6)).round(3), (2, 1)))
    holed = rows.copy()
    holed.loc[:19, 5] = np.nan
    filled = ddde.Imputer(0).fit_transform(holed)
    np.testing.assert_array_equal(filled[5][:20], rows[5][:20])
    holed.loc[200:, 5] = rng.normal(size=200).round(3)
    filled = ddde.Imputer(0).fit_transform(holed)
    assert np.std(filled[5][:20]) < 0.4


@pytest.mark.parametrize(
    "form",
    [
        "%m/%d/%y %H:%M",
        "%d-%b-%y %H:%M",
        "%m/%d/%Y %I:%M %p",
        "%Y-%m-%dT%H:%M:%SZ",
        "%Y-%m-%d %H:%M+02:00",
    ],
)
def test_a_filled_time_is_written_like_its_column(detector, form):
    times = pd.Series(pd.date_range("2024-03-20 09:00", periods=4, freq="25h"))
    table = pd.DataFrame({"booked": times.dt.strftime(form), "paid": times.dt.strftime(form)})
    filled = detector.impute(table.assign(paid=table["paid"].mask(table.index == 0)))["paid"][0]
    assert pd.Timedelta(0) < pd.to_datetime(filled, format=form) - times[0] < pd.Timedelta("15min")


def test_a_column_of_nones_is_filled_with_numbers(detector):
    filled = detector.impute(expenses(3, seed=1).assign(amount=None))
    assert filled["amount"].dtype == float


def test_what_is_no_blank_does_not_apply_or_cannot_be_known_is_not_invented(cli):
    rng = np.random.default_rng(0)
    status = rng.choice(["active", "left"], 600)
    table = pd.DataFrame(
        {
            "region": rng.choice(["NA", "EU", "SA"], 600),
            "status": status,
            "reason": np.where(status == "left", rng.choice(["pay", "moved"], 600), ""),
            "desk": [f"wing {'abcdefghijklmnopqrst'[i]}" for i in rng.integers(20, size=600)],
        }
    )
    table.loc[:9, "desk"] = ""
    table.to_csv("staff.csv", index=False)
    said = cli("fill", "staff.csv", "-o", "out.csv")
    out = pd.read_csv("out.csv", dtype=str, keep_default_na=False)
    assert out[list(table)].to_numpy().tolist() == table.to_numpy().tolist()
    assert f"no value applies: {np.sum(status == 'active')} in 'reason'" in said
    assert "(--min-probability): 10 in 'desk'" in said
    assert (
        "10 in 'desk'"
        in cli("fill", "staff.csv", "-o", "out.csv", "--min-probability", 0).splitlines()[0]
    )


def test_a_gap_in_a_smooth_series_is_filled_from_the_rows_around_it(cli):
    rng = np.random.default_rng(0)
    level = np.sin(np.arange(800) / 40) + rng.normal(0, 0.01, 800)
    table = pd.DataFrame({"level": level.round(3), "noise": rng.normal(size=800).round(3)})
    table.assign(level=table["level"].mask(table.index % 25 == 12)).to_csv("in.csv", index=False)
    cli("fill", "in.csv", "-o", "out.csv")
    assert (pd.read_csv("out.csv")["level"] - level).abs().max() < 0.1


def test_a_filled_number_is_one_that_its_column_could_hold():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "year": rng.choice([2016, 2018, 2020], 900, p=[0.45, 0.45, 0.1]),
            "age": np.append([0.9167, 0.4167, 0.8333], rng.integers(1, 80, 897)),
            "grant": rng.lognormal(8, 2, 900).round(),
            "tip": rng.uniform(5, 15, 900).round(2) * (rng.random(900) < 0.4),
            "size": (rng.choice([10, 100], 900) + rng.normal(size=900)).round(2),
        }
    )
    gaps = rng.random(table.shape) < 0.1
    filled = ddde.Imputer(random_state=0).fit_transform(table.mask(gaps))
    years, ages, grants, tips, sizes = (
        filled[name][own] for name, own in zip(table, gaps.T, strict=True)
    )
    assert set(years) <= {2016, 2018, 2020}
    assert (ages % 1 == 0).all()
    assert not tips.between(0.01, 4.99).any() and not sizes.between(15, 95).any()
    # The mean of this distribution is over seven times its median.
    assert grants.median() == pytest.approx(np.exp(8), rel=0.4)


def test_weighted_medians_are_numpys():
    rng = np.random.default_rng(0)
    values = rng.lognormal(size=2000)
    weights = rng.random((5, 2000)) * (rng.random((5, 2000)) < 0.5)
    weights /= weights.sum(1, keepdims=True)
    middle = np.linspace(0.4, 0.6, 201)
    wanted = [
        np.quantile(values, middle, weights=each, method="inverted_cdf").mean() for each in weights
    ]
    assert weighted_medians(sparse.csr_array(weights), values) == pytest.approx(wanted, rel=1e-3)
