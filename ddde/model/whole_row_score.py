"""Two measures of how far a whole row lies from the data: its likelihood, and its nearest cluster centre."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import torch
from scipy import special
from torch import Tensor, nn

from ddde.density import em
from ddde.schema.quantiles import COMMON, shared_quantiles

LEVELS = np.array([0.005, *(np.arange(32) + 0.5) / 32, 0.995])
ROWS_A_CENTRE = 10
MAX_CENTRES = 200
LEAST_SPREAD = 0.05


def median_and_unit(measure: Tensor, least: float, level: float = 0.9) -> Tensor:
    """Return the median of a measure (n,), and the way from there to a high quantile, (2,)."""
    middle, high = np.quantile(measure.numpy(), [0.5, level])
    return torch.tensor([middle, max(high - middle, least)], dtype=torch.float64)


class WholeRowScore(nn.Module):
    """asinh(z) of -log p, plus that of the distance to the nearest k-means centre in rank-Gaussianised space.

    Each z is 0 at the median of the training rows and 1 at their 90th percentile. The sum s is
    then compressed to 2 asinh(s / 2).

    Args:
        columns: The coordinates that the distance is measured in.
        by_likelihood: False where a column moves with time, so that -log p says little.

    Attributes:
        knots, scores: Each column's quantiles and their normal scores, (columns, levels).
        usual: The median and the unit of the two measures, (2, 2).
    """

    knots: Tensor
    scores: Tensor
    scale: Tensor
    centres: Tensor
    usual: Tensor

    def __init__(self, columns: Sequence[int], count: int, by_likelihood: bool) -> None:
        super().__init__()
        self.columns = list(columns)
        self.by_likelihood = by_likelihood
        self.register_buffer("knots", torch.zeros(len(columns), len(LEVELS)))
        self.register_buffer("scores", torch.zeros(len(columns), len(LEVELS)))
        self.register_buffer("scale", torch.ones(len(columns), 1))
        self.register_buffer("centres", torch.zeros(count, len(columns)))
        self.register_buffer("usual", torch.ones(2, 2, dtype=torch.float64))

    @property
    def settings(self) -> dict[str, Any]:
        return {
            "columns": self.columns,
            "count": len(self.centres),
            "by_likelihood": self.by_likelihood,
        }

    @classmethod
    def fit(
        cls, columns: Sequence[int], x: Tensor, log_prob: Tensor, by_likelihood: bool, seed: int
    ) -> Self:
        """Fit it to standardised rows (n, d), given the ``log_prob`` of some of them."""
        score = cls(columns, 1, by_likelihood)
        x = x[:: 1 + len(x) // em.MAX_ROWS]
        if columns:
            values = score._values(x)
            knots = np.array([shared_quantiles(own, LEVELS) for own in values.numpy()], np.float32)
            # Equal quantiles share the mean of their scores.
            equal = knots[:, :, None] == knots[:, None]
            score.knots = torch.tensor(knots)
            score.scores = torch.tensor(equal @ special.ndtri(LEVELS) / equal.sum(2)).float()
            score.scale = values.std(1, keepdim=True).nan_to_num().clamp(1e-6, 1e6)
            score.place(x, seed)
        score.usual[:, 0] = median_and_unit(-log_prob, LEAST_SPREAD)
        score.usual[:, 1] = median_and_unit(score._distance(x), LEAST_SPREAD)
        return score

    def place(self, x: Tensor, seed: int) -> None:
        """Place the centres among standardised rows (n, d)."""
        generator = torch.Generator().manual_seed(seed)
        points = self._gaussianised(x[torch.randperm(len(x), generator=generator)[: em.MAX_ROWS]])
        count = min(max(len(points) // ROWS_A_CENTRE, 1), MAX_CENTRES)
        members = em.k_means(points, count, generator)
        # A centre of fewer rows would be little more than a stored row.
        members = members[members.sum(1) >= min(COMMON, len(points))]
        self.centres = members @ points / members.sum(1, keepdim=True)

    def _values(self, x: Tensor) -> Tensor:
        return x[:, self.columns].nan_to_num().clamp(-1e15, 1e15).float().T.contiguous()

    def _gaussianised(self, x: Tensor) -> Tensor:
        """Return normal scores (n, columns), which grow as a logarithm past the outer quantiles."""
        values = self._values(x)
        inside = values.clamp(self.knots[:, :1], self.knots[:, -1:])
        upper = torch.searchsorted(self.knots, inside).clamp(1, len(LEVELS) - 1)
        low, high = self.knots.gather(1, upper - 1), self.knots.gather(1, upper)
        share = (inside - low) / (high - low).clamp_min(1e-30)
        scores = self.scores.gather(1, upper - 1).lerp(self.scores.gather(1, upper), share)
        beyond = (values - inside) / self.scale
        return (scores + beyond.abs().log1p().copysign(beyond)).T

    def _distance(self, x: Tensor) -> Tensor:
        points = self._gaussianised(x)
        nearest = torch.addmm(
            self.centres.square().sum(1), points, self.centres.T, alpha=-2
        ).argmin(1)
        return (points - self.centres[nearest]).square().sum(1).sqrt()

    def forward(self, x: Tensor, log_prob: Tensor) -> Tensor:
        """Return the score (n,) of standardised rows."""
        middle, unit = self.usual
        score: Tensor = ((self._distance(x) - middle[1]) / unit[1]).double().asinh()
        if self.by_likelihood:
            score += ((-log_prob - middle[0]) / unit[0]).asinh()
        # The two mostly agree, and together they would drown the evidence of one wrong cell.
        return 2 * (score / 2).asinh()
