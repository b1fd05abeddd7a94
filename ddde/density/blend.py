"""``auto``: the chain and the fitted reference, weighted by held-out likelihood."""

import torch
from torch import Tensor

from ddde.density.base import Density
from ddde.density.bound import log_mix
from ddde.density.features import Layout

# A part must earn its scoring time with this many nats.
MIN_GAIN = 0.01


class Blend(Density):
    """p = share * first + (1 - share) * second, normalised because both are."""

    def __init__(self, layout: Layout, first: Density, second: Density, share: float) -> None:
        super().__init__(layout, first=first, second=second, share=share)
        self.first = first
        self.second = second
        self.share = share

    def column_log_probs(self, x: Tensor) -> Tensor:
        return self.first.column_log_probs(x)

    def log_prob(self, x: Tensor) -> Tensor:
        return log_mix(self.first.log_prob(x), self.second.log_prob(x), self.share)

    def decompose(self, x: Tensor) -> tuple[Tensor, Tensor]:
        log_prob, by_column = self.first.decompose(x)
        return log_mix(log_prob, self.second.log_prob(x), self.share), by_column

    def sample(self, count: int, generator: torch.Generator) -> Tensor:
        from_first = self.rand(generator, count) < self.share
        x = torch.empty(count, len(self.layout), device=self.device)
        for part, rows in ((self.first, from_first), (self.second, ~from_first)):
            if rows.any():
                x[rows] = part.sample(int(rows.sum()), generator)
        return x


def blend(chain: Density, reference: Density, first: Tensor, second: Tensor) -> Density:
    """The best blend by their held-out log-densities, or the chain alone where the reference adds nothing."""
    shares = (0.02, 0.1, 0.3, 0.5, 0.7, 0.9, 0.98)
    score, share = max((float(log_mix(first, second, share).mean()), share) for share in shares)
    if score < first.mean() + MIN_GAIN and first.mean() > second.mean():
        return chain
    return Blend(chain.layout, chain, reference, share)
