import numpy as np
import pandas as pd
import pytest
from scipy import stats

from ddde.baselines import KDE, Bernoulli, Exponential, Gaussian, GaussianMixture, Histogram

MEAN, COVARIANCE = (
    np.array([1.0, -2, 0]),
    np.array([[2, 0.8, 0.3], [0.8, 1, -0.2], [0.3, -0.2, 0.5]]),
)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_closed_forms_match_scipy(rng):
    coins, waits, rows = (
        rng.random(500) < 0.3,
        rng.exponential(2, 500),
        rng.multivariate_normal(MEAN, COVARIANCE, 500),
    )
    for model, data, truth in (
        (Bernoulli(), coins, stats.bernoulli(coins.mean())),
        (Exponential(), waits, stats.expon(scale=waits.mean())),
        (Gaussian(), rows, stats.multivariate_normal(rows.mean(0), np.cov(rows.T, bias=True))),
    ):
        log_density = getattr(truth, "logpmf", None) or truth.logpdf
        np.testing.assert_allclose(model.fit(data).score_samples(data), log_density(data))
        assert model.entropy() == pytest.approx(truth.entropy())
    assert np.exp(Bernoulli().fit(coins).score_samples([0, 1])).sum() == pytest.approx(1)


def test_kl_matches_simulation(rng):
    for p, q in (
        (Bernoulli().fit([0, 1, 1]), Bernoulli().fit([0, 0, 0, 1])),
        (Exponential().fit([1, 2]), Exponential().fit([4, 5])),
        (Gaussian.from_moments(MEAN, COVARIANCE), Gaussian.from_moments(MEAN / 2, 2 * np.eye(3))),
    ):
        drawn = p.sample(200_000, random_state=0)
        assert p.kl_divergence(q) == pytest.approx(p.score(drawn) - q.score(drawn), abs=0.01)


def test_marginals_conditionals_and_affine_maps_match_simulation():
    gaussian = Gaussian.from_moments(MEAN, COVARIANCE)
    drawn, matrix = gaussian.sample(1_000_000, random_state=0), np.array([[1, 0.5, 0], [0, -1, 1]])
    for derived, rows in (
        (gaussian.marginal([2, 0]), drawn[:, [2, 0]]),
        (gaussian.conditional({1: -1.5}), drawn[abs(drawn[:, 1] + 1.5) < 0.05][:, [0, 2]]),
        (gaussian.affine(matrix, [3, 4]), drawn @ matrix.T + [3, 4]),
    ):
        np.testing.assert_allclose(derived.mean_, rows.mean(0), atol=0.03)
        np.testing.assert_allclose(derived.covariance_, np.cov(rows.T), atol=0.03)


def test_shrunk_and_robust_estimates(rng):
    few, fresh = rng.normal(size=(12, 10)), rng.normal(size=(500, 10))
    assert Gaussian("shrunk").fit(few).score(fresh) > Gaussian().fit(few).score(fresh) + 5
    corrupt = np.concatenate([rng.normal(size=(270, 2)), rng.normal(900, 1, (30, 2))])
    np.testing.assert_allclose(Gaussian("robust").fit(corrupt).mean_, 0, atol=0.25)


@pytest.mark.parametrize(
    "model", [Gaussian(), Exponential(), Histogram(), KDE(), GaussianMixture()], ids=repr
)
def test_integrates_to_one_and_samples_follow(model, rng):
    scale = np.array([1e-4, 1e5])
    model.fit(pd.DataFrame(rng.gamma(4, 0.25, (400, 2)) * scale, columns=["a", "b"]))
    axis = np.arange(-2, 10, 0.025) + 0.0125
    cells = pd.DataFrame(
        np.stack(np.meshgrid(axis, axis), -1).reshape(-1, 2) * scale, columns=["a", "b"]
    )
    mass = np.exp(model.score_samples(cells)) * 0.025**2 * scale.prod()
    assert mass.sum() == pytest.approx(1, abs=0.015)
    event = "a < 1e-4 and b > 8e4"
    assert model.sample(10_000, 0).eval(event).mean() == pytest.approx(
        mass[cells.eval(event)].sum(), abs=0.025
    )


@pytest.mark.parametrize("model", [Histogram(), KDE()], ids=repr)
def test_duplicates_and_constants_do_not_collapse(model, rng):
    rows = np.repeat(rng.normal(size=(200, 1)), 10, axis=0)
    assert model.fit(rows).score(rng.uniform(-1.5, 1.5, (300, 1))) > -1.5
    assert np.isfinite(model.fit(np.column_stack([rows, 0 * rows])).score([[0.1, 0]]))
