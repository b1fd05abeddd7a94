"""The chain's fast paths give what its plain ones do."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from ddde.density.chain import ChainDensity
from ddde.density.column_head import Histogram
from ddde.density.features import Feature, Layout
from ddde.density.row_blocks import in_blocks


def random_chain(seed):
    """A chain of random shape with random weights, and rows for it."""
    rng, generator = np.random.default_rng(seed), torch.Generator().manual_seed(seed)
    kinds = [Feature(), Feature(levels=3), Feature(step=0.5, whole=True)]
    layout = Layout([kinds[i] for i in rng.integers(3, size=1 + 2 * seed)])
    chain = ChainDensity(
        layout,
        [rng.permutation(len(layout)).tolist() for _ in range(2)],
        width=int(rng.integers(3, 50)),
        blocks=2,
        activation=("silu", "hardswish")[seed % 2],
    )
    x = torch.randn(700, len(layout), generator=generator)
    x[:, layout.categorical] = x[:, layout.categorical].abs().floor().clamp_max(2)
    x[:, layout.whole] = (2 * x[:, layout.whole]).round() / 2
    chain.initialise(x, generator)
    for parameter in chain.parameters():
        parameter.data += 0.03 * torch.randn(parameter.shape, generator=generator)
    return chain.eval(), x.double()


@pytest.fixture
def three_threads():
    torch.set_num_threads(3)
    yield
    torch.set_num_threads(1)


@pytest.mark.parametrize("seed", range(8))
def test_tiled_products_equal_the_whole_ones(seed):
    chain, x = random_chain(seed)
    whole = chain.log_prob(x).detach()
    torch.testing.assert_close(in_blocks(chain.log_prob, x, x.device), whole, atol=1e-3, rtol=1e-4)


def test_threads_change_no_result_and_are_given_back(request):
    chain, x = random_chain(3)

    def results():
        drawn = chain.sample(20_000, torch.Generator().manual_seed(0))
        return in_blocks(chain.log_prob, x, x.device, 128), drawn

    alone = results()
    request.getfixturevalue("three_threads")
    torch.testing.assert_close(results(), alone, atol=0, rtol=0)
    assert (
        torch.get_num_threads() == ThreadPoolExecutor().submit(torch.get_num_threads).result() == 3
    )
    assert len(alone[1].unique(dim=0)) > 19_000


@pytest.mark.parametrize("bins", [1, 7, 8, 15, 16, 96])
def test_a_histogram_interpolates_its_edges(bins):
    rng = np.random.default_rng(bins)
    edges = np.sort(rng.normal(size=bins + 1))
    x = np.concatenate([edges, 2 * rng.normal(size=200)])
    cdf, _ = Histogram(torch.tensor(edges)[None]).at(torch.tensor(x)[None])
    np.testing.assert_allclose(cdf[0], np.interp(x, edges, np.linspace(0, 1, bins + 1)), atol=1e-6)
