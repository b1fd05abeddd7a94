"""Carrying a network's weights into one like it, whose categories have gained levels at their ends."""

import torch
from torch import Tensor

from ddde.density.chain import ChainDensity
from ddde.density.conditionals import Conditionals
from ddde.density.features import Layout


def only_grew(old: Layout, new: Layout) -> bool:
    """Whether the new layout differs by no more than further levels of its plain categories."""
    return len(old) == len(new) and all(
        a == b or (0 < a.levels < b.levels and index not in old.gates)
        for index, (a, b) in enumerate(zip(old.features, new.features, strict=True))
    )


def _levels(layout: Layout, features: list[int], starts: Tensor) -> Tensor:
    """The positions of the layout's levels of these features, given where each feature's begin."""
    parts = [
        start + torch.arange(layout.features[i].levels)
        for i, start in zip(features, starts, strict=True)
    ]
    return torch.cat([torch.zeros(0, dtype=torch.long), *parts])


@torch.no_grad()
def carry_chain(old: ChainDensity, new: ChainDensity) -> None:
    kept = _levels(old.layout, old.layout.categorical.tolist(), new.layout.level_start)
    numbers = old.trunk.first.weight.shape[2] - len(kept)
    inputs = torch.cat([torch.arange(numbers), numbers + kept])
    for (name, target), source in zip(new.named_parameters(), old.parameters(), strict=True):
        if name == "trunk.first.weight":
            target[:, :, inputs] = source
        elif name.startswith("levels."):
            target[:, kept] = source
        else:
            target.copy_(source)


@torch.no_grad()
def carry_conditionals(old: Conditionals, new: Conditionals) -> None:
    """Categories are kept in order of size, so they may have changed places too."""
    source = old.weights
    target = new.weights
    place = torch.tensor(new.places)[old.order]
    gated = len(old.gates) * old.states
    before, after = (
        _levels(old.layout, old.categories, network.level_start[old.categories]) - gated
        for network in (old, new)
    )
    for name in ("number_in", "trunk", "number_out"):
        target[name].copy_(source[name])
    for name in ("level_in", "level_out"):
        target[name][after] = source[name][before]
    # The last rows stand for each category being unknown.
    unknown = torch.arange(len(old.gates), old.cells)
    target["level_in"][place[unknown] - new.cells] = source["level_in"][unknown - old.cells]
    target["own"].view(new.cells, -1)[place] = source["own"].view(old.cells, -1)
    if len(source["heed"]):
        target["heed"].view(new.cells, -1)[place[:, None], place] = source["heed"].view(
            old.cells, -1
        )
    shared = sum(old.biases[:2]) + gated
    target["bias"][:shared] = source["bias"][:shared]
    target["bias"][shared + after] = source["bias"][shared + before]
    if old.effects and new.effects:
        new.effects.load_state_dict(old.effects.state_dict())
        new.effects.category = place[len(old.gates) + old.effects.category] - len(old.gates)
