"""An ensemble of autoregressive networks (MADE), one column order each, run as batched products."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn.functional import hardswish, silu

# Members, outputs and inputs.
Tile = tuple[slice, slice, slice]
ALL = slice(None)
# More tiles skip more zeros, but thinner products run further below the processor's peak.
TILES = 4
# hardswish needs no exponential. It bends at ±3, so hidden units are kept about that large.
UNIT = 3.0
# Each activation has the scale of its hidden units beside it.
ACTIVATIONS = {"hardswish": (hardswish, UNIT), "silu": (silu, 1.0)}


class MaskedLinear(nn.Module):
    """A linear map for each member, (members, inputs, rows) to (members, outputs, rows).

    Args:
        mask: The factor on each weight; 0 where an output may not see an input.
        tiles: Disjoint parts of the mask that hold all but zeros. Scoring on a CPU multiplies only
            these; training and a lone row gain more from one large product.
    """

    mask: Tensor

    def __init__(self, mask: Tensor, tiles: Sequence[Tile] = ((ALL, ALL, ALL),)) -> None:
        super().__init__()
        self.register_buffer("mask", mask.float(), persistent=False)
        # DDP waits for a gradient from every trainable parameter, even an empty one.
        used = mask.numel() > 0
        self.weight = nn.Parameter(torch.zeros(mask.shape), requires_grad=used)
        self.bias = nn.Parameter(torch.zeros(*mask.shape[:2], 1), requires_grad=used)
        self.tiles = tiles

    def reset(self, gain: float, generator: torch.Generator) -> None:
        sees = self.mask > 0
        fan_in = sees.sum(2, keepdim=True).clamp_min(1)
        noise = torch.randn(self.mask.shape, generator=generator)
        self.weight.data = gain * noise * sees / fan_in.sqrt()

    def forward(self, x: Tensor, onto: Tensor | None = None) -> Tensor:
        """The outputs, added to ``onto`` if that is given, which may be overwritten."""
        weight = self.weight * self.mask
        if torch.is_grad_enabled() or not x.is_cpu or x.shape[2] == 1:
            outputs = torch.baddbmm(self.bias, weight, x)
            return outputs if onto is None else onto + outputs
        outputs = (
            self.bias.expand(-1, -1, x.shape[2]).clone() if onto is None else onto.add_(self.bias)
        )
        for members, rows, columns in self.tiles:
            outputs[members, rows].baddbmm_(weight[members, rows, columns], x[members, columns])
        return outputs

    def part(self, member: int, outputs: Tensor | slice, x: Tensor) -> Tensor:
        """Some outputs of one member, from its first inputs x (inputs, rows)."""
        weight = self.weight[member, outputs] * self.mask[member, outputs]
        return torch.addmm(self.bias[member, outputs], weight[:, : len(x)], x)


class MaskedTrunk(nn.Module):
    """A residual network whose unit of degree k sees only the columns of rank at most k.

    Args:
        input_rank: The rank of each input's column in each member's order, (members, inputs).
        degree: Each hidden unit's degree, ascending, (width,).
    """

    def __init__(
        self, input_rank: Tensor, degree: Tensor, blocks: int, dropout: float, activation: str
    ) -> None:
        super().__init__()
        inner = (degree[:, None] >= degree).expand(len(input_rank), -1, -1)
        self.activation, self.scale = ACTIVATIONS[activation]
        self.first = MaskedLinear((degree[:, None] >= input_rank[:, None]) * self.scale)
        starts = torch.searchsorted(degree, degree[:: -(-len(degree) // TILES)].clone()).unique()
        tiles = [
            (ALL, slice(start, None), slice(start, stop))
            for start, stop in pairwise([*starts.tolist(), len(degree)])
        ]
        self.layers = nn.ModuleList(MaskedLinear(inner, tiles) for _ in range(2 * blocks))
        self.dropout = dropout

    def _blocks(self) -> list[tuple[MaskedLinear, MaskedLinear]]:
        layers = [layer for layer in self.layers if isinstance(layer, MaskedLinear)]
        return list(zip(layers[::2], layers[1::2], strict=True))

    def reset(self, generator: torch.Generator) -> None:
        self.first.reset(1.0, generator)
        for inner, outer in self._blocks():
            inner.reset(1.0, generator)
            outer.reset(0.3, generator)

    def forward(self, inputs: Tensor) -> Tensor:
        """Hidden units (members, width, rows), about ``scale`` in size."""
        hidden = self.first(inputs)
        keep = None
        if self.training and self.dropout:
            # One mask serves all members and layers: drawing it costs as much as a layer.
            draws = torch.rand(hidden.shape[1:], device=hidden.device)
            keep = (draws >= self.dropout) / (1 - self.dropout)

        def activate(units: Tensor) -> Tensor:
            units = self.activation(units, inplace=not units.requires_grad)
            return units if keep is None else units * keep

        for inner, outer in self._blocks():
            hidden = outer(activate(inner(self.activation(hidden))), onto=hidden)
        return activate(hidden)

    def extend(self, member: int, inputs: Tensor, units: slice, cache: Tensor) -> None:
        """Compute one member's next ``units`` into ``cache`` (2 * blocks + 1, width, rows).

        Earlier units never change, so sampling all columns costs one pass through the network.
        """
        hidden = self.first.part(member, units, inputs)
        for block, (inner, outer) in enumerate(self._blocks()):
            before = cache[2 * block]
            within = cache[2 * block + 1]
            before[units] = self.activation(hidden)
            within[units] = self.activation(inner.part(member, units, before[: units.stop]))
            hidden = hidden + outer.part(member, units, within[: units.stop])
        cache[-1, units] = self.activation(hidden)
