import torch

from ddde.density import warm_start
from ddde.density.chain import ChainDensity
from ddde.density.conditionals import Conditionals
from ddde.density.features import Feature, Layout


def test_grown_networks_say_what_they_said_of_the_earlier_levels():
    def layout(extra):
        gated = [Feature(levels=2), Feature(gate=1, fills=(0.0,))]
        return Layout([Feature(levels=3 + extra), *gated, Feature(levels=5), Feature()])

    generator = torch.manual_seed(0)
    x = torch.randn(50, 5) * torch.tensor([0, 0, 1, 0, 1]) + torch.randint(
        3, (50, 1)
    ) * torch.tensor([1, 0, 0, 1, 0])
    chains = [ChainDensity(layout(extra), [[0, 1, 2, 3, 4]], width=16) for extra in (0, 9)]
    cells = [Conditionals(layout(extra), [-1] * 5) for extra in (0, 9)]
    for network in (*chains, *cells):
        network.initialise(x, generator.manual_seed(0))
    for parameter in (*chains[0].parameters(), *cells[0].parameters()):
        parameter.data.normal_(0, 0.1)
    chains[1].edges, cells[1].edges = chains[0].edges, cells[0].edges
    warm_start.carry_chain(*chains)
    warm_start.carry_conditionals(*cells)
    torch.testing.assert_close(*(chain.column_log_probs(x)[:, 1:] for chain in chains))
    for cell in (1, 2, 3):
        both = (n.of_cell(x, n.known(x), cell) for n in cells)
        torch.testing.assert_close(*both)
