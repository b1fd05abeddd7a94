import numpy as np
import pandas as pd
import pytest
from scipy import stats

import ddde


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_entropy(rng):
    estimate = ddde.entropy(rng.normal(size=600) * 3, random_state=0)
    assert estimate.value == pytest.approx(
        stats.norm(scale=3).entropy(), abs=3 * estimate.stderr + 0.02
    )
    assert estimate.stderr == pytest.approx(np.sqrt(0.5 / 600), rel=0.3)


def test_kl_divergence_and_its_saturation(rng):
    p, q = rng.normal(size=(2, 1000, 2))
    near, far = (ddde.kl_divergence(p + shift, q, random_state=0) for shift in (0.7, 8))
    assert near.value == pytest.approx(0.49, abs=3 * near.stderr)
    assert not near.lower_bound_only
    assert far.lower_bound_only
    assert "only a lower bound" in str(far)


def test_kl_divergence_survives_a_critic_that_memorises():
    """On these rows two of the three trained critics pass their stopping rows by luck."""
    rng = np.random.default_rng(0)
    p = rng.normal(size=(500, 2)) + 1
    rng.choice(2, 1000), rng.lognormal(size=1000)
    estimate = ddde.kl_divergence(p, rng.normal(size=(500, 2)), random_state=0)
    assert estimate.value == pytest.approx(1, abs=0.25)


def test_mutual_information_finds_what_correlation_cannot(rng):
    x, noise = rng.normal(size=(2, 3000))
    y = x**2 + 0.5 * noise
    density = np.mean(stats.norm.pdf(y[:, None], rng.normal(size=3000) ** 2, 0.5), axis=1)
    truth = -np.log(density + 1e-6).mean() - stats.norm(scale=0.5).entropy()
    assert ddde.mutual_information(x, y, random_state=0).value == pytest.approx(truth, abs=0.1)


def test_information_of_categories_and_series():
    rng = np.random.default_rng(0)
    die = pd.Series(rng.integers(6, size=900))
    parity = die.map(lambda value: "odd" if value % 2 else "even")
    assert ddde.entropy(die, 0).value == pytest.approx(np.log(6), abs=0.04)
    assert ddde.mutual_information(die, parity, 0).value == pytest.approx(np.log(2), abs=0.04)
    loaded = rng.choice(["odd", "even"], 900, p=[0.9, 0.1])
    truth = stats.entropy([0.9, 0.1], [0.5, 0.5])
    assert ddde.kl_divergence(loaded, parity, 0).value == pytest.approx(truth, abs=0.08)


def _correlated(rng, rows, information=0.5):
    x, noise = rng.normal(size=(2, rows))
    kept = np.exp(-2 * information)
    return x, np.sqrt(1 - kept) * x + np.sqrt(kept) * noise


def test_a_rising_map_of_a_column_changes_nothing(rng):
    x, y = _correlated(rng, 300)
    assert ddde.mutual_information(np.exp(3 * x), y**3, 0) == ddde.mutual_information(x, y, 0)


def test_the_error_covers_a_map_that_breaks_the_order(rng):
    x, y = _correlated(rng, 1000)
    estimate = ddde.mutual_information(np.exp(x), np.where(np.abs(y) < 1, -y, y), 0)
    assert estimate.value == pytest.approx(0.5, abs=2.5 * estimate.stderr)


@pytest.mark.parametrize("correlation", [0.0, 0.5])
def test_wide_blocks_show_no_more_than_they_share(rng, correlation):
    covariance = correlation + (1 - correlation) * np.eye(100)
    rows = rng.multivariate_normal(np.zeros(100), covariance, 2000)
    truth = np.linalg.slogdet(covariance[:50, :50])[1] - np.linalg.slogdet(covariance)[1] / 2
    estimate = ddde.mutual_information(rows[:, :50], rows[:, 50:], 0)
    assert truth - 0.15 < estimate.value <= truth + 2 * estimate.stderr


def test_a_copy_is_said_to_be_beyond_measure(rng):
    x = rng.normal(size=1000)
    estimate = ddde.mutual_information(x, np.exp(x), 0)
    assert estimate.lower_bound_only and estimate.value > 4


def test_a_trend_over_dates_is_information(rng):
    days = pd.Series(pd.date_range("2020", periods=200))
    y = np.arange(200) / 58 + 0.3 * rng.normal(size=200)
    assert ddde.mutual_information(days, y, 0).value > 0.7


def test_the_fewest_rows_show_a_strong_dependence(rng):
    assert ddde.mutual_information(*_correlated(rng, 30, 1.0), 0).value > 0.4


def test_a_gap_can_carry_information(rng):
    is_missing = rng.random(600) < 0.5
    x = np.where(is_missing, np.nan, rng.normal(size=600))
    estimate = ddde.mutual_information(x, pd.Series(is_missing), 0)
    assert estimate.value == pytest.approx(np.log(2), abs=0.04)


def test_information_given_a_common_cause():
    cause, x, noise = np.random.default_rng(0).normal(size=(3, 1000))
    estimate = ddde.mutual_information(x + 3 * cause, x + noise - 3 * cause, 0, given=cause)
    assert estimate.value == pytest.approx(np.log(2) / 2, abs=2.5 * estimate.stderr)
