"""What a density needs to know about each coordinate of its standardised rows.

A row is a float vector. A category holds its level's index. A number may be *gated* by an earlier
category that says whether it is an ordinary value (state 0) or a special one such as a missing value or a
cap; a special value has all its probability in the gate, so the number then adds no term. NaN
marks a coordinate that the schema has already priced, such as an unseen category.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

# Standardised values are cut here before float32 arithmetic, which would overflow on their squares.
FLOAT32_LIMIT = 1e6


@dataclass(frozen=True)
class Feature:
    """One coordinate.

    Attributes:
        levels: The number of levels of a category; 0 for a number.
        step: A number's resolution. A count lies on the multiples of it.
        whole: Whether the number is a count, which has a mass in each cell of its grid.
        gate: The index of the category that gates this number, or -1.
        fills: The number's value in gate states 1, 2, ...
    """

    levels: int = 0
    step: float = 0.0
    whole: bool = False
    gate: int = -1
    fills: Sequence[float] = ()


class Layout(nn.Module):
    """A list of features as index tensors. ``counts`` are positions among the numbers."""

    numeric: Tensor
    categorical: Tensor
    step: Tensor
    whole: Tensor
    counts: Tensor
    gate: Tensor
    level_owner: Tensor
    level_start: Tensor

    def __init__(self, features: Sequence[Feature]) -> None:
        super().__init__()
        self.features = list(features)
        levels = torch.tensor([f.levels for f in features], dtype=torch.long)
        sizes = levels[levels > 0]
        for name, value in {
            "numeric": (levels == 0).nonzero()[:, 0],
            "categorical": (levels > 0).nonzero()[:, 0],
            "step": torch.tensor([f.step for f in features], dtype=torch.float32),
            "whole": torch.tensor([f.whole for f in features]),
            "counts": torch.tensor([f.whole for f in features if not f.levels]).nonzero().flatten(),
            "gate": torch.tensor([f.gate for f in features]),
            "level_owner": torch.arange(len(sizes)).repeat_interleave(sizes),
            "level_start": sizes.cumsum(0) - sizes,
        }.items():
            self.register_buffer(name, value, persistent=False)
        self.total_levels = int(sizes.sum())
        self.has_counts = any(f.whole for f in features)
        self.gates = {f.gate for f in features if f.gate >= 0}
        self.unsettled = [i for i, f in enumerate(features) if f.whole or f.gate >= 0]

    def __len__(self) -> int:
        return len(self.features)

    @property
    def grid(self) -> tuple[Tensor, Tensor | None]:
        """Each number's resolution, and whether it is a count, (numbers, 1); None if none is."""
        whole = self.whole[self.numeric, None] if self.has_counts else None
        return self.step[self.numeric, None], whole

    def active(self, x: Tensor) -> Tensor:
        """Which coordinates add a term to the log-density, (n, d)."""
        if not self.total_levels:
            return ~x.isnan()
        return ~x.isnan() & ((self.gate < 0) | (x[:, self.gate] == 0))

    def jitter(self, x: Tensor, uniform: Tensor) -> Tensor:
        """Spread each continuous value over its resolution, so that ties cannot become spikes."""
        return x + (uniform - 0.5) * (self.step * (self.active(x) & ~self.whole))

    def exact_numbers(self, x: Tensor) -> Tensor:
        """The numeric coordinates in x's own precision, with 0 for NaN, (n, numbers)."""
        return (x[:, self.numeric] if self.total_levels else x).nan_to_num(0.0)

    def numbers(self, x: Tensor) -> Tensor:
        """The numeric coordinates as finite float32, (n, numbers)."""
        return self.exact_numbers(x).clamp(-FLOAT32_LIMIT, FLOAT32_LIMIT).float()

    def level_index(self, x: Tensor) -> Tensor:
        """Each category's position among all categories' levels, (n, categories)."""
        return x[:, self.categorical].nan_to_num(0.0).long() + self.level_start

    def one_hot(self, x: Tensor) -> Tensor:
        """All categories' indicators side by side, (n, levels); zeros for an unseen level."""
        seen = (~x[:, self.categorical].isnan()).float()
        return seen.new_zeros(x.shape[0], self.total_levels).scatter_(1, self.level_index(x), seen)

    def network_inputs(self, x: Tensor) -> Tensor:
        """Numbers, cut at ten standard deviations, then indicators, for a plain network."""
        return torch.cat([self.numbers(x).clamp(-10, 10), self.one_hot(x)], 1)

    def settle(self, index: int, drawn: Tensor, x: Tensor) -> Tensor:
        """Put draws of number ``index`` on its grid, or on the special value that its gate names."""
        feature = self.features[index]
        if feature.whole:
            drawn = (drawn / feature.step).round() * feature.step
        for state, fill in enumerate(feature.fills if feature.gate >= 0 else (), 1):
            drawn = drawn.masked_fill(x[:, feature.gate] == state, fill)
        return drawn
