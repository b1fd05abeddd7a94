"""An ensemble of autoregressive networks (MADE), one column order each, run as batched products."""

import torch
from torch import Tensor, nn
from torch.nn.functional import silu


class MaskedLinear(nn.Module):
    """A linear map for each member, (members, inputs, rows) to (members, outputs, rows)."""

    mask: Tensor

    def __init__(self, mask: Tensor) -> None:
        super().__init__()
        self.register_buffer("mask", mask.float(), persistent=False)
        # DDP waits for a gradient from every trainable parameter, even an empty one.
        used = mask.numel() > 0
        self.weight = nn.Parameter(torch.zeros(mask.shape), requires_grad=used)
        self.bias = nn.Parameter(torch.zeros(*mask.shape[:2], 1), requires_grad=used)

    def reset(self, gain: float, generator: torch.Generator) -> None:
        fan_in = self.mask.sum(2, keepdim=True).clamp_min(1)
        noise = torch.randn(self.mask.shape, generator=generator)
        self.weight.data = gain * noise * self.mask / fan_in.sqrt()

    def forward(self, x: Tensor) -> Tensor:
        return torch.baddbmm(self.bias, self.weight * self.mask, x)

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

    def __init__(self, input_rank: Tensor, degree: Tensor, blocks: int, dropout: float) -> None:
        super().__init__()
        inner = (degree[:, None] >= degree).expand(len(input_rank), -1, -1)
        self.first = MaskedLinear(degree[:, None] >= input_rank[:, None])
        self.layers = nn.ModuleList(MaskedLinear(inner) for _ in range(2 * blocks))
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
        """Hidden units (members, width, rows)."""
        hidden = self.first(inputs)
        keep: Tensor | float = 1.0
        if self.training and self.dropout:
            # One mask serves all members and layers: drawing it costs as much as a layer.
            draws = torch.rand(hidden.shape[1:], device=hidden.device)
            keep = (draws >= self.dropout) / (1 - self.dropout)
        for inner, outer in self._blocks():
            hidden = hidden + outer(silu(inner(silu(hidden))) * keep)
        return silu(hidden) * keep

    def extend(self, member: int, inputs: Tensor, units: slice, cache: Tensor) -> None:
        """Compute one member's next ``units`` into ``cache`` (2 * blocks + 1, width, rows).

        Earlier units never change, so sampling all columns costs one pass through the network.
        """
        hidden = self.first.part(member, units, inputs)
        for block, (inner, outer) in enumerate(self._blocks()):
            before, within = cache[2 * block], cache[2 * block + 1]
            before[units] = silu(hidden)
            within[units] = silu(inner.part(member, units, before[: units.stop]))
            hidden = hidden + outer.part(member, units, within[: units.stop])
        cache[-1, units] = silu(hidden)
