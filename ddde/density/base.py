"""The contract that every density meets."""

from typing import Any

import torch
from torch import Tensor, nn

from ddde.density.bound import log_mean
from ddde.density.features import Layout

# What stands in a description for a user's own network, which only they can supply.
OWN = "own"


class Density(nn.Module):
    """A density over standardised rows, p(x) = q(x) f(x) / E_q[f]."""

    def __init__(self, layout: Layout, **settings: Any) -> None:
        """``settings`` are the plain constructor arguments that rebuild this density."""
        super().__init__()
        self.layout = layout
        self.settings = settings

    @property
    def device(self) -> torch.device:
        return self.layout.step.device

    @property
    def caveat(self) -> str | None:
        """Why :meth:`log_prob` is only an unnormalised score, or None when it is normalised."""
        return None

    def column_log_probs(self, x: Tensor) -> Tensor:
        """log p(x_j | earlier columns) under each of the model's column orders, (orders, d, n)."""
        raise NotImplementedError

    def log_prob(self, x: Tensor) -> Tensor:
        """log p(x) for rows (n, d), as (n,)."""
        return log_mean(self.column_log_probs(x).sum(1))

    def decompose(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """:meth:`log_prob` and :meth:`column_log_probs` together, in one pass where they share their work."""
        return self.log_prob(x), self.column_log_probs(x)

    def sample(self, count: int, generator: torch.Generator) -> Tensor:
        """Draw rows (count, d)."""
        raise NotImplementedError

    def rand(self, generator: torch.Generator, *shape: int) -> Tensor:
        """Uniforms strictly inside (0, 1), from a CPU generator so that devices agree."""
        return torch.rand(shape, generator=generator).clamp_min(2.0**-25).to(self.device)


class Reference(Density):
    """A density that turns uniforms into its own samples, and so can stand under a joint critic."""

    def from_uniform(self, uniform: Tensor) -> Tensor:
        """Map uniforms (n, d + 1) to rows (n, d). The spare uniform picks a component."""
        raise NotImplementedError

    def sample(self, count: int, generator: torch.Generator) -> Tensor:
        uniform = self.rand(generator, count, len(self.layout) + 1)
        return torch.cat([self.from_uniform(block) for block in uniform.split(2048)])
