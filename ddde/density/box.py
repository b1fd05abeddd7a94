"""The paper's reference: uniform on a box, and over each category's levels."""

from typing import Self

import torch
from torch import Tensor

from ddde.density.base import Reference
from ddde.density.features import Layout

PADDING = 0.1


class Box(Reference):
    """The unit cube, until :meth:`around` fits it to a table."""

    low: Tensor
    width: Tensor

    def __init__(self, layout: Layout) -> None:
        super().__init__(layout)
        self.register_buffer("low", torch.zeros(len(layout)))
        self.register_buffer(
            "width", torch.tensor([f.levels or 1.0 for f in layout.features]).float()
        )

    def around(self, x: Tensor) -> Self:
        """Cover the rows' range and a tenth more on each side, in whole cells for counts."""
        values = self.layout.numbers(x)
        numeric = self.layout.numeric
        step = self.layout.step[numeric]
        span = values.amax(0) - values.amin(0)
        padding = ((PADDING * span / step).ceil() + 0.5) * step
        self.low[numeric] = values.amin(0) - padding
        self.width[numeric] = span + 2 * padding
        return self

    def to_unit(self, x: Tensor) -> Tensor:
        return (x - self.low) / self.width

    def column_log_probs(self, x: Tensor) -> Tensor:
        unit = self.to_unit(x)
        by_column = torch.where((unit >= 0) & (unit <= 1), -self.width.log(), -torch.inf)
        return by_column.where(self.layout.active(x), 0).T[None]

    def from_uniform(self, uniform: Tensor) -> Tensor:
        x = self.low + self.width * uniform[:, :-1]
        if self.layout.total_levels:
            levels = self.layout.categorical
            x[:, levels] = x[:, levels].floor().minimum(self.width[levels] - 1)
        for index in self.layout.unsettled:
            x[:, index] = self.layout.settle(index, x[:, index], x)
        return x
