import pytest
import torch

from ddde.density import column_association
from ddde.density.column_head import ColumnHead, Histogram
from ddde.density.soap import Soap


def test_links_start_strong_between_dependent_columns_alone():
    generator = torch.Generator().manual_seed(0)
    a, b, noise = torch.randn(3, 2000, generator=generator)
    numbers, level = torch.stack([a, b, a * b, noise], 1), (a.abs() > 1).float()[:, None]
    codes = column_association.discretised(numbers, level, torch.ones(2000, 5, dtype=torch.bool))
    links = column_association.starting_links(codes, generator)
    assert links[0, 2] > 1.5 and links[0, 4] > 1.5
    # Independent of each other, but not given their product.
    assert links[0, 1] > 0.8
    assert links[3, [0, 1, 2, 4]].max() < 0.6


@pytest.mark.parametrize("knots", [0, 12])
def test_a_heads_likelihood_is_its_density_or_its_mean_over_a_counts_cell(knots):
    generator = torch.Generator().manual_seed(0)
    histogram = Histogram(torch.linspace(-2, 2, 9).double().expand(2, -1))
    outputs = torch.randn(3, 10 + knots, 2, 50, generator=generator).double()
    head = ColumnHead(outputs, torch.zeros(3, 2, 50), torch.ones(3, 2, 1), histogram, 3)
    x = torch.randn(2, 50, generator=generator).double()
    step, whole = torch.tensor([[0.0], [0.5]]), torch.tensor([[False], [True]])
    found = head.likelihood(histogram.cell_ends(x, step, whole), step, whole)
    torch.testing.assert_close(found[:, 0], head.density(x)[:, 0])
    inside = (torch.arange(4000) + 0.5) / 8000 - 0.25
    mean = sum(head.density(x + shift) for shift in inside.tolist()) / len(inside)
    torch.testing.assert_close(found[:, 1], mean[:, 1], rtol=2e-3, atol=1e-6)


def test_soap_without_eigenbases_is_adamw():
    target = torch.randn(4, 3, generator=torch.Generator().manual_seed(0))
    weights = [torch.ones(4, 3, requires_grad=True) for _ in range(2)]
    options = {"lr": 0.1, "weight_decay": 0.2, "betas": (0.8, 0.96)}
    optimisers = Soap(weights[:1], refresh=0, **options), torch.optim.AdamW(weights[1:], **options)
    for weight, optimiser in zip(weights, optimisers, strict=True):
        for _ in range(20):
            optimiser.zero_grad()
            (weight - target).pow(4).sum().backward()
            optimiser.step()
    torch.testing.assert_close(*weights, rtol=1e-4, atol=1e-4)
