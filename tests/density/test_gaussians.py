import numpy as np
import pytest
import torch
from scipy.stats import multivariate_normal

from ddde.density.features import Feature, Layout
from ddde.density.gaussians import BAND, GaussianMixture


@pytest.mark.parametrize("width", [1, BAND, BAND + 1, 2 * BAND + 7])
def test_a_mixture_of_any_width_has_its_analytic_density(width):
    rng = np.random.default_rng(width)
    means, weights = rng.normal(0, 0.1, (2, width)), np.array([0.3, 0.7])
    whiten = np.eye(width) + np.tril(rng.normal(0, 0.05, (2, width, width)))
    mixture = GaussianMixture(Layout([Feature()] * width), 2)
    mixture.log_weight[:, 0] = torch.tensor([*weights, 0]).log()
    mixture.mean[..., 0], mixture.whiten[:] = torch.tensor(means), torch.tensor(whiten)
    x = rng.normal(size=(20, width))
    each = [
        np.log(weight) + multivariate_normal(mean, np.linalg.inv(w.T @ w)).logpdf(x)
        for weight, mean, w in zip(weights, means, whiten, strict=True)
    ]
    np.testing.assert_allclose(
        mixture.log_prob(torch.tensor(x).float()), np.logaddexp(*each), rtol=1e-5
    )
