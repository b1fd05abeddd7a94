import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
from scipy import stats
from sklearn.utils.estimator_checks import check_estimator

import ddde
from ddde.density.conditionals import Conditionals
from ddde.density.features import Feature, Layout
from ddde.density.linear import LinearConditionals
from ddde.tasks.twins import Twins
from tests.samples import expenses, shop

COVARIANCE = np.array([[1, 0.8, 0.3], [0.8, 1, 0.5], [0.3, 0.5, 1]])
OLD = Path(__file__).parent / "formats" / "3"


@pytest.fixture(scope="module")
def gaussian():
    rows = np.random.default_rng(0).multivariate_normal(np.zeros(3), COVARIANCE, 3000)
    return ddde.Imputer(0).fit(10 + 5 * rows)


@pytest.mark.parametrize("given", [[], [1], [1, 2]])
def test_a_gaussians_conditionals(gaussian, given):
    rows = np.random.default_rng(1).multivariate_normal(np.zeros(3), COVARIANCE, 2000)
    slopes = np.linalg.solve(COVARIANCE[np.ix_(given, given)], COVARIANCE[given, 0])
    truth = stats.norm(
        10 + 5 * rows[:, given] @ slopes, 5 * np.sqrt(1 - slopes @ COVARIANCE[given, 0])
    )
    y = 10 + 5 * rows[:, 0]
    answer = gaussian.conditional(np.where(np.isin(range(3), given), 10 + 5 * rows, np.nan), 0)
    assert np.mean(truth.logpdf(y) - answer.log_prob(y)) == pytest.approx(0, abs=0.03)
    assert np.abs(answer.mean() - truth.mean()).mean() < 0.3
    low, high = answer.quantile([0.05, 0.95])
    assert np.mean((low < y) & (y < high)) == pytest.approx(0.9, abs=0.04)


def test_a_density_agrees_with_its_cdf_quantiles_mean_and_samples(gaussian):
    answer = gaussian.conditional([[12.0, 9.0]], 0)
    ys = np.linspace(-40, 60, 20_001)
    mass = np.exp(answer.log_prob(ys)) * (ys[1] - ys[0])
    assert mass.sum() == pytest.approx(1, abs=2e-4)
    np.testing.assert_allclose(answer.cdf(ys), mass.cumsum(), atol=1e-3)
    np.testing.assert_allclose(answer.cdf(answer.quantile([0.1, 0.7]))[:, 0], [0.1, 0.7], atol=1e-6)
    assert answer.mean()[0] == pytest.approx(mass @ ys, abs=0.02)
    assert stats.kstest(answer.sample(2000, 0)[:, 0], answer.cdf).pvalue > 0.01


@pytest.mark.parametrize("numbers", [4, 90])
def test_the_linear_part_is_the_gaussian_conditional_and_ignores_wild_rows(numbers):
    generator = torch.Generator().manual_seed(0)
    values = torch.randn(3000, numbers, generator=generator)
    values[:, -1] = values[:, 0] + 0.1 * values[:, -1]
    values[:30, -1] = 50
    known = torch.rand(values.shape, generator=generator) > 0.02
    linear = LinearConditionals(numbers)
    linear.fit(values, known, known, torch.zeros(numbers))
    centre, spread = linear(values[30:], known[30:])
    informed = known[30:, 0]
    torch.testing.assert_close(centre[informed, -1], values[30:, 0][informed], atol=0.08, rtol=0)
    assert spread[informed, -1].mean() == pytest.approx(0.1, rel=0.15)
    assert spread[~informed, -1].mean() == pytest.approx(1, rel=0.1)


@pytest.mark.parametrize("copies", [1, 90])
def test_no_conditional_sees_its_own_cell_or_a_hidden_one(copies):
    features = [Feature(levels=2), Feature(gate=0, fills=[0.0]), Feature(levels=9), Feature()]
    layout = Layout(features + [Feature(), Feature(levels=2), Feature(levels=3)] * copies)
    generator = torch.Generator().manual_seed(0)
    x = torch.rand(40, len(layout), generator=generator)
    x[:, layout.categorical] = x[:, layout.categorical].round()
    x[:, 3] += 5 * x[:, 2]
    network = Conditionals(layout, [-1] * len(layout), bins=8, by_level=True)
    network.initialise(x, generator)
    known = network.known(x).index_fill(1, torch.tensor([1]), False)
    changed = x.clone()
    changed[:, :3] = x.flip(0)[:, :3]
    with torch.no_grad():
        for weight in network.parameters():
            weight.normal_(0, 0.05, generator=generator)
        before, after = (network(rows, known) for rows in (x, changed))
    own, other = (
        [network.parameters_of(each, cell, slice(None)) for each in (before, after)]
        for cell in (0, 2)
    )
    torch.testing.assert_close(*own, atol=1e-4, rtol=1e-4)
    assert not torch.allclose(*other, atol=1e-4)


def test_every_kind_of_column_has_a_normalised_distribution(detector):
    rows = expenses(6, seed=1).set_axis(list("abcdef"))
    levels = detector.conditional(rows, "kind")
    chances = levels.probabilities()
    assert chances.idxmax(axis=1).equals(rows["kind"])
    np.testing.assert_allclose(chances.sum(axis=1), 1)
    np.testing.assert_allclose(
        np.exp(levels.log_prob(rows["kind"].str.upper())), chances.max(axis=1)
    )
    items = detector.conditional(rows, "items")
    np.testing.assert_allclose(np.exp(items.log_prob(np.arange(40)[:, None])).sum(0), 1, atol=2e-4)
    np.testing.assert_allclose(items.probabilities()[2], stats.poisson.pmf(2, 2), atol=0.04)
    np.testing.assert_allclose(items.mean(), 2, atol=0.15)
    tip = detector.conditional(rows, "tip")
    np.testing.assert_allclose(np.exp(tip.log_prob(0)), 0.6, atol=0.05)
    assert tip.quantile([0.3, 0.999]).tolist() == [[0] * 6, [6] * 6]
    np.testing.assert_allclose(detector.conditional(rows, "member").mean(), 0.3, atol=0.05)
    assert set(detector.conditional(rows, "currency").mode()) == {"EUR"}
    with pytest.raises(ddde.InputError, match="not modelled"):
        detector.conditional(rows, "order id")


@pytest.mark.parametrize(
    ("column", "other", "sign"), [("paid", "booked", 1), ("booked", "paid", -1)]
)
def test_a_time_is_measured_from_the_other(detector, column, other, sign):
    rows = expenses(200, seed=1)
    answer = detector.conditional(rows, column)
    gaps = (answer.quantile([0.25, 0.75]) - rows[other].to_numpy()) / np.timedelta64(1, "s")
    np.testing.assert_allclose(gaps.mean(1), sorted([270 * sign, 690 * sign]), atol=45)
    assert answer.cdf(rows[column]).mean() == pytest.approx(0.5, abs=0.06)


def test_a_category_that_decides_a_number_leaves_it_no_weight_at_other_levels(detector):
    typical = np.array([50, 600, 150])
    answer = detector.conditional({"kind": ["groceries", "rent", "travel"]}, "amount")
    np.testing.assert_allclose(answer.mean(), typical * np.exp(0.15**2 / 2), rtol=0.04)
    truth = stats.lognorm.ppf([[0.05], [0.95]], 0.15, scale=typical)
    np.testing.assert_allclose(answer.quantile([0.05, 0.95]), truth, rtol=0.1)


def test_absent_and_blank_cells_are_unknown_and_the_asked_column_is_ignored(detector):
    rent = detector.conditional({"kind": "rent"}, "amount").mean()
    assert rent[0] == pytest.approx(607, rel=0.04)
    spelt_out = pd.DataFrame({"KIND": ["rent"], "amount": "unknown", "age": np.nan})
    np.testing.assert_array_equal(detector.conditional(spelt_out, "amount").mean(), rent)
    shares = detector.conditional(pd.DataFrame(index=[0]), "kind").probabilities()
    np.testing.assert_allclose(shares[["groceries", "rent"]], [[0.6, 0.2]], atol=0.06)


def holed(rows=60):
    table = expenses(rows, seed=2).astype(
        {"kind": "category", "items": "Int64", "member": "boolean"}
    )
    table["booked"], table["paid"] = (
        table[name].dt.tz_localize("Asia/Tokyo") for name in ("booked", "paid")
    )
    return table.mask(np.random.default_rng(0).random(table.shape) < 0.15).set_axis(
        range(rows, 0, -1)
    )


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
    out = pd.read_csv("out.csv", dtype=str, keep_default_na=False)
    assert out["note"].tolist() == ["'=1+1", "007", ""]
    assert out["paid"][0].startswith("25.03.2024 10:0")
    assert (out["kind"][1], out["tip"][1], out["amount"][2]) == ("groceries", "0,00", "610,00 €")
    assert out.loc[0, ["amount_low", "amount", "amount_high"]].str.fullmatch(r"\d{3},\d\d €").all()
    assert out["amount_low"][0] < out["amount"][0] < out["amount_high"][0]
    assert float(out["kind_probability"][1]) > 0.95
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


@pytest.mark.full_fit
def test_fill_fits_the_file_itself_and_so_predicts_a_column(cli):
    table = shop(500)
    table.assign(price=table["price"].where(table.index < 350)).to_csv("shop.csv", index=False)
    cli("fill", "shop.csv", "--interval", 0.9, "-o", "out.csv")
    out, truth = pd.read_csv("out.csv")[350:], table["price"][350:]
    assert (out["price"] - truth).std() < 1.15
    assert truth.between(out["price_low"], out["price_high"]).mean() > 0.8
    assert "also an input" in cli("fill", "shop.csv", "-o", "shop.csv", fails=True)
    assert "between 0 and 1" in cli("fill", "shop.csv", "--interval", 90, fails=True)


def test_a_copy_is_filled_from_its_twin_but_a_repeated_trial_is_not():
    rng = np.random.default_rng(0)
    rows = np.tile(rng.normal(size=(100, 6)).round(3), (2, 1))
    blanks = np.where(np.arange(6) == 5, np.nan, rows[:3])
    found = Twins(rows).lookup(blanks)
    np.testing.assert_array_equal(found[:, 5], rows[:3, 5])
    assert np.isnan(found[:, :5]).all()
    rows[:, 5] = rng.normal(size=200).round(3)
    assert np.isnan(Twins(rows).lookup(blanks)).all()


def test_the_imputer_passes_scikit_learns_checks(few_steps):
    results = check_estimator(ddde.Imputer(), on_skip=None)
    assert sum(result["status"] == "passed" for result in results) > 30


def test_the_imputer_keeps_frames():
    table = holed(150).drop(columns="order id")
    imputer = pickle.loads(pickle.dumps(ddde.Imputer(0).fit(table)))
    assert imputer.transform(table).dtypes.equals(table.dtypes)
    assert imputer.get_feature_names_out().tolist() == list(table)


def test_an_earlier_model_asks_to_be_fitted_again(cli):
    for command in ("fill", "check"):
        assert "fitted again" in cli(
            command, OLD / "rows.csv", "--model", OLD / "chain", fails=True
        )


@pytest.mark.parametrize(
    ("column", "given"), [("amount", "kind"), ("kind", "amount"), ("paid", "age")]
)
def test_a_column_is_plotted_given_another(cli, detector, column, given):
    detector.save("model")
    expenses(100, seed=1).to_csv("rows.csv", index=False)
    cli("plot", "model", "rows.csv", "--column", column, "--given", given)
    assert Path("model/plots/conditional.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.full_fit(steps=100)
def test_information_of_categories_and_series():
    rng = np.random.default_rng(0)
    die = pd.Series(rng.integers(6, size=900))
    parity = die.map(lambda value: "odd" if value % 2 else "even")
    assert ddde.entropy(die, 0).value == pytest.approx(np.log(6), abs=0.04)
    assert ddde.mutual_information(die, parity, 0).value == pytest.approx(np.log(2), abs=0.04)
    loaded = rng.choice(["odd", "even"], 900, p=[0.9, 0.1])
    truth = stats.entropy([0.9, 0.1], [0.5, 0.5])
    assert ddde.kl_divergence(loaded, parity, 0).value == pytest.approx(truth, abs=0.08)


@pytest.mark.full_fit
def test_information_given_a_common_cause():
    cause, x, noise = np.random.default_rng(0).normal(size=(3, 1000))
    estimate = ddde.mutual_information(x + 3 * cause, x + noise - 3 * cause, 0, given=cause)
    assert estimate.value == pytest.approx(np.log(2) / 2, abs=2.5 * estimate.stderr)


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
