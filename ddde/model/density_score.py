"""The anomaly score of a model without conditionals.

The best likelihood is not the best detector: it hides one impossible cell among the ordinary
variation of the others, and it rewards sharp detail that says nothing about strangeness. So

    score = smooth + worst + ALARM * max(0, beyond - 1)

``smooth`` is -log q for mixtures with extra variance, which measures distance from the data.
``worst`` is the largest surprise, -log p(x_j | earlier), above that column's median. ``beyond``
is the largest surprise above what that column reaches in 0.3% of rows; it lets one broken cell
outrank rows that are merely unusual.
"""

from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from ddde.density.base import Density
from ddde.density.row_blocks import in_blocks
from ddde.model.smoothed_mixtures import SmoothedMixtures

RARE = 0.997
ALARM = 8.0


class DensityScore(nn.Module):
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
            lambda block: density.column_log_probs(block).permute(2, 0, 1), some, density.device
        )
        scorer = cls(SmoothedMixtures.fit(density.layout, x, seed), *surprise.shape[1:])
        quantiles = np.quantile(surprise.numpy(), [0.5, RARE], axis=0)
        scorer.typical, scorer.rare = (torch.tensor(quantile[..., None]) for quantile in quantiles)
        return scorer

    @property
    def settings(self) -> dict[str, Any]:
        return {"kind": "density", "smoothed": self.smoothed.settings, "orders": len(self.typical)}

    def forward(self, density: Density, x: Tensor, novelty: Tensor) -> tuple[Tensor, Tensor]:
        """The density's log_prob and the score, each (n,); ``novelty`` is each row's largest."""
        log_prob, by_column = density.decompose(x)
        worst = (-by_column - self.typical).amax(1).mean(0).maximum(novelty)
        unheard_of = novelty * (novelty > -np.log(1 - RARE))
        beyond = (-by_column - self.rare).amax(1).mean(0).maximum(unheard_of)
        distance = self.smoothed(x) if self.smoothed.columns else -log_prob
        return log_prob, distance + worst + ALARM * (beyond - 1).clamp_min(0)
