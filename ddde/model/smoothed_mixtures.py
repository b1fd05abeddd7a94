"""Gaussian mixtures with extra variance, which measure how far a row is from the data."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from ddde.density import em
from ddde.density.features import Feature, Layout
from ddde.density.gaussians import GaussianMixture
from ddde.resolution import robust_scale

RIDGE = 0.03
MIXTURES = 4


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
        cls, layout: Layout, x: Tensor, seed: int, limit: int = 64, without: Sequence[int] = ()
    ) -> Self:
        left_out = layout.gates.union(without)
        columns = [i for i, f in enumerate(layout.features) if f.levels <= 2 and i not in left_out]
        smoothed = cls(columns, [])
        if not columns:
            return smoothed
        x = x[torch.randperm(len(x), generator=torch.Generator().manual_seed(seed))[: em.MAX_ROWS]]
        values = x[:, columns].nan_to_num().double().numpy()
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
