import pytest
import torch

from ddde.density.conditionals import Conditionals
from ddde.density.features import Feature, Layout
from ddde.density.linear import LinearConditionals
from tests.samples import expenses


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
        own, other = (
            [network.of_cell(rows, known, cell) for rows in (x, changed)] for cell in (0, 2)
        )
    torch.testing.assert_close(*own, atol=1e-4, rtol=1e-4)
    assert not torch.allclose(*other, atol=1e-4)


def test_one_cell_alone_gets_what_all_together_get(detector):
    network = detector.model_.conditionals
    x = torch.as_tensor(detector.model_.schema.encode(detector._values(expenses(20, 1))).x).float()
    known = network.known(x) & (torch.rand(20, network.cells, generator=torch.manual_seed(0)) < 0.7)
    outputs = network(x, known)
    for cell, place in enumerate(network.places):
        parts = [outputs.log_levels[network.levels_of(cell)]]
        if place < len(network.gates):
            parts += [outputs.head[0, :, place], outputs.centre[:, place], outputs.spread[:, place]]
        torch.testing.assert_close(
            network.of_cell(x, known, cell), torch.cat(parts), atol=1e-4, rtol=1e-4
        )
