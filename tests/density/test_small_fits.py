import pytest
import torch

from ddde.density import column_association
from ddde.density.column_head import ColumnHead, Histogram
from ddde.density.soap import SHORT_MEMORY, Soap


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


def tilted_regression(shape):
    """Make a least-squares loss whose inputs are strongly correlated, and its best weights."""
    generator = torch.Generator().manual_seed(0)
    width = shape[-1]
    turn = torch.linalg.qr(torch.randn(width, width, generator=generator)).Q
    inputs = turn * torch.logspace(0, -2, width)
    target = torch.randn(shape, generator=generator)
    return lambda weight: ((weight - target) @ inputs).square().sum(), target


def descend(optimiser, weight, loss, steps):
    for _ in range(steps):
        optimiser.zero_grad()
        loss(weight).backward()
        optimiser.step()


@pytest.mark.parametrize("shape", [(6, 8), (2, 6, 8)])
def test_soaps_rotation_solves_correlated_inputs_sooner_than_adam(shape):
    loss, target = tilted_regression(shape)
    miss = {}
    for refresh in (0, 10):
        weight = torch.zeros(shape, requires_grad=True)
        descend(Soap([weight], 0.1, betas=SHORT_MEMORY, refresh=refresh), weight, loss, 300)
        miss[refresh] = (weight - target).norm().item()
    assert miss[10] < miss[0] / 2


def test_soaps_refresh_turns_its_bases_in_place_and_keeps_the_mean_gradient():
    loss, _ = tilted_regression((6, 8))
    weight = torch.zeros(6, 8, requires_grad=True)
    optimiser = Soap([weight], lr=0.05, betas=(0.9, 0.99), refresh=5)
    descend(optimiser, weight, loss, 1)
    state = optimiser.state[weight]
    addresses = {name: tensor.data_ptr() for name, tensor in state.items()}
    mean = 0.1 * weight.grad
    for _ in range(29):
        descend(optimiser, weight, loss, 1)
        mean = mean.lerp(weight.grad, 0.1)

    left, right = state["left_basis"][0], state["right_basis"][0]
    torch.testing.assert_close(left @ state["mean"][0] @ right.T, mean, rtol=0, atol=1e-5)
    for side, basis in (("left", left), ("right", right)):
        torch.testing.assert_close(basis.T @ basis, torch.eye(len(basis)), rtol=0, atol=1e-5)
        turned = basis.T @ state[side][0] @ basis
        assert turned.triu(1).norm() < 0.05 * turned.norm()
    assert addresses == {name: tensor.data_ptr() for name, tensor in state.items()}


def test_soap_steps_a_convolution_alike_in_either_memory_order():
    target = torch.randn(4, 3, 2, 2, generator=torch.Generator().manual_seed(0))
    weights = []
    for order in (torch.contiguous_format, torch.channels_last):
        weight = torch.ones_like(target, memory_format=order, requires_grad=True)
        optimiser = Soap([weight], lr=0.1, weight_decay=0.2, refresh=5)
        descend(optimiser, weight, lambda each: (each - target).square().sum(), 8)
        weights.append(weight)
    torch.testing.assert_close(*weights)
    assert (weights[1] - target).norm() < (1 - target).norm()
