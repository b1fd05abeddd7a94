import numpy as np
import pandas as pd
import pytest
from scipy import stats

import ddde
from ddde.io.arrow import from_frame
from ddde.io.tables import Table
from ddde.schema.reader import Reader
from tests.samples import FORMATS, expenses

COVARIANCE = np.array([[1, 0.8, 0.3], [0.8, 1, 0.5], [0.3, 0.5, 1]])


OLD = FORMATS / "3"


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


def test_an_earlier_model_asks_to_be_fitted_again(cli):
    for command in ("fill", "check"):
        assert "fitted again" in cli(
            command, OLD / "rows.csv", "--model", OLD / "chain", fails=True
        )


def test_a_quantile_does_not_depend_on_how_many_are_asked_for(detector):
    answer = detector.conditional({"kind": ["rent"]}, "amount")
    levels = np.linspace(0.01, 0.99, 2001)
    together = answer.quantile(levels)[::500, 0]
    np.testing.assert_allclose([answer.quantile(q)[0] for q in levels[::500]], together, rtol=1e-9)
    np.testing.assert_allclose(answer.cdf(together[:, None])[:, 0], levels[::500], atol=1e-7)


def test_one_pass_gives_each_variables_own_distribution(detector):
    model = detector.model_.conditional_model
    values = Reader(model.schema, Table.of(from_frame(expenses(60, seed=3)))).values()
    values[np.random.default_rng(0).random(values.shape) < 0.2] = np.nan
    distribution_of = model.distributions(values)
    for index in range(values.shape[1]):
        together = distribution_of(index)
        alone = model.distribution(values, index)
        guesses = alone.best_guess()[None]
        np.testing.assert_allclose(together.missing, alone.missing, atol=1e-5)
        np.testing.assert_allclose(
            together.log_prob_of_values(guesses), alone.log_prob_of_values(guesses), atol=1e-3
        )
