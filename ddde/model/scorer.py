"""The anomaly score of a table's rows.

The best likelihood is not the best detector: it hides one impossible cell among the ordinary
variation of the others, and it rewards sharp detail that says nothing about strangeness. So

    score = smooth + worst + ALARM * max(0, beyond - 1)

``smooth`` is -log q for mixtures with extra variance, which measures distance from the data.
``worst`` is the largest surprise, -log p(x_j | earlier), above that column's median. ``beyond``
is the largest surprise above what that column reaches in 0.3% of rows; it lets one broken cell
outrank rows that are merely unusual.
"""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from ddde.density import em
from ddde.density.base import Density, in_blocks
from ddde.density.features import Feature, Layout
from ddde.density.gaussians import GaussianMixture
from ddde.resolution import robust_scale

RIDGE = 0.03
MIXTURES = 4
RARE = 0.997
ALARM = 8.0


class SmoothedMixtures(nn.Module):
    """The mean of -log q over mixtures of several sizes, on the numbers and two-level categories."""

    centre: Tensor
    scale: Tensor

    def __init__(self, columns: Sequence[int], sizes: Sequence[int]) -> None:
        super().__init__()
        self.columns = list(columns)
        self.layout = Layout([Feature()] * len(columns))
        self.mixtures = nn.ModuleList(GaussianMixture(self.layout, size) for size in sizes)
        self.register_buffer("centre", torch.zeros(len(columns), dtype=torch.float64))
        self.register_buffer("scale", torch.ones(len(columns), dtype=torch.float64))

    @classmethod
    def fit(
        cls, layout: Layout, x: Tensor, seed: int, limit: int = 64, rescale: bool = True
    ) -> Self:
        gates = {feature.gate for feature in layout.features}
        smoothed = cls(
            [i for i, f in enumerate(layout.features) if f.levels <= 2 and i not in gates], []
        )
        if not smoothed.columns:
            return smoothed
        x = x[torch.randperm(len(x), generator=torch.Generator().manual_seed(seed))[: em.MAX_ROWS]]
        if rescale:
            values = x[:, smoothed.columns].nan_to_num().double().numpy()
            smoothed.centre = torch.as_tensor(np.median(values, axis=0))
            smoothed.scale = torch.tensor([robust_scale(column) for column in values.T]).double()
        most = min(limit, 2 * em.most_components(smoothed.layout, len(x)))
        for power in range(most.bit_length())[-MIXTURES:]:
            clusters = em.Clusters(
                smoothed.layout, smoothed._view(x), 2**power, seed + power, RIDGE, 10
            )
            smoothed.mixtures.append(clusters.mixture(RIDGE))
        return smoothed

    @property
    def settings(self) -> dict[str, Any]:
        return {"columns": self.columns, "sizes": [len(mixture.mean) for mixture in self._each()]}

    def _each(self) -> list[GaussianMixture]:
        return [mixture for mixture in self.mixtures if isinstance(mixture, GaussianMixture)]

    def _view(self, x: Tensor) -> Tensor:
        return (x[:, self.columns].nan_to_num() - self.centre) / self.scale

    def forward(self, x: Tensor) -> Tensor:
        if not self.columns:
            return x.new_zeros(len(x))
        view = self._view(x)
        return -torch.stack([mixture.log_prob(view) for mixture in self._each()]).mean(0)


class Scorer(nn.Module):
    """``typical`` and ``rare`` are each term's median and 99.7% surprise, (orders, d, 1)."""

    typical: Tensor
    rare: Tensor

    def __init__(self, smoothed: SmoothedMixtures, orders: int, width: int) -> None:
        super().__init__()
        self.smoothed = smoothed
        self.register_buffer("typical", torch.zeros(orders, width, 1, dtype=torch.float64))
        self.register_buffer("rare", torch.zeros(orders, width, 1, dtype=torch.float64))

    @classmethod
    def fit(cls, density: Density, x: Tensor, seed: int) -> Self:
        some = x[:: 1 + len(x) // 10_000]
        surprise = -in_blocks(
            lambda block: density.terms(block).permute(2, 0, 1), some, density.device
        )
        scorer = cls(SmoothedMixtures.fit(density.layout, x, seed), *surprise.shape[1:])
        quantiles = np.quantile(surprise.numpy(), [0.5, RARE], axis=0)
        scorer.typical, scorer.rare = (torch.tensor(quantile[..., None]) for quantile in quantiles)
        return scorer

    @property
    def settings(self) -> dict[str, Any]:
        return {"smoothed": self.smoothed.settings, "orders": len(self.typical)}

    def forward(self, density: Density, x: Tensor, novelty: Tensor) -> tuple[Tensor, Tensor]:
        """The density's log_prob and the score, each (n,); ``novelty`` is each row's largest."""
        log_prob, terms = density.decompose(x)
        worst = (-terms - self.typical).amax(1).mean(0).maximum(novelty)
        unheard_of = novelty * (novelty > -np.log(1 - RARE))
        beyond = (-terms - self.rare).amax(1).mean(0).maximum(unheard_of)
        distance = self.smoothed(x) if self.smoothed.columns else -log_prob
        return log_prob, distance + worst + ALARM * (beyond - 1).clamp_min(0)
