"""Each number's Gaussian prediction, moved and scaled by the level of the category that tells most about it.

A network is slow to learn this where levels lie far apart, as rents and groceries do: it gives each
level a component, and leaves some weight on the wrong ones.
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import one_hot

from ddde.density.linear import MAX_ROWS

MAX_LEVELS = 50
LEAST_ROWS = 4
# The share of a number's remaining variance that a category must explain.
LEAST_EXPLAINED = 0.3
# The 10th and 90th percentiles of a Gaussian are this many standard deviations apart.
SPAN = 2.563
LEAST_SCALE = 0.01


def _explained(residuals: Tensor, places: Tensor) -> Tensor:
    """The adjusted R² of each column of residuals (n, numbers) on the levels of one category (n,)."""
    members = one_hot(places, MAX_LEVELS + 1)[:, :-1].float()
    counted = ~residuals.isnan()
    residuals = residuals.nan_to_num() * members.sum(1, keepdim=True)
    counts = members.T @ counted.float()
    sums = members.T @ residuals
    rows = counts.sum(0)
    squares = residuals.square().sum(0)
    within = (squares - (sums**2 / counts.clamp_min(1)).sum(0)) / (rows - (counts > 0).sum(0))
    return (1 - within * (rows - 1) / (squares - sums.sum(0) ** 2 / rows)).nan_to_num(0, 0, 0)


def _line(values: Tensor, centre: Tensor, spread: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The shift and slope of values (n,) on their predictions, and the scale of what is left, in spreads."""
    pair = torch.stack([values, centre])
    covariance = pair.clamp(*pair.quantile(torch.tensor([0.05, 0.95]), 1, keepdim=True)).cov()
    slope = (covariance[0, 1] / (covariance[1, 1] + 1e-6)).clamp(0, 2)
    shift = (values - slope * centre).median()
    low, high = ((values - slope * centre - shift) / spread).quantile(torch.tensor([0.1, 0.9]))
    return shift, slope, (high - low) / SPAN


class LevelEffects(nn.Module):
    """At a known level, centre becomes shift + slope * centre, and spread becomes scale * spread.

    Attributes:
        category: Which category each number goes by, (numbers,).
        lines: The shifts, slopes and scales, (3, MAX_LEVELS + 1, numbers). The last level is for none.
    """

    category: Tensor
    lines: Tensor

    def __init__(self, numbers: int) -> None:
        super().__init__()
        self.register_buffer("category", torch.zeros(numbers, dtype=torch.long))
        self.register_buffer("lines", torch.ones(3, MAX_LEVELS + 1, numbers))
        self.lines[0] = 0

    def fit(
        self, values: Tensor, centre: Tensor, spread: Tensor, step: Tensor, levels: Tensor
    ) -> Tensor:
        """Returns the share of each number's variance that is now explained.

        Args:
            values, centre, spread: (n, numbers). A value that is not to count is NaN.
            levels: (n, categories), NaN where unknown.
        """
        places = self._places(levels)
        winsorised = ((values - centre) / spread).asinh()[:MAX_ROWS]
        explained, self.category = torch.stack(
            [_explained(winsorised, each[:MAX_ROWS]) for each in places.T]
        ).max(0)
        for number in (explained >= LEAST_EXPLAINED).nonzero().flatten().tolist():
            place = places[:, self.category[number]].masked_fill(
                values[:, number].isnan(), MAX_LEVELS
            )
            for level in (place.bincount()[:MAX_LEVELS] >= LEAST_ROWS).nonzero().flatten().tolist():
                own = [each[place == level, number] for each in (values, centre, spread)]
                shift, slope, scale = _line(*own)
                scale = scale.maximum(step[number] / 2 / own[2].median()).clamp_min(LEAST_SCALE)
                self.lines[:, level, number] = torch.stack([shift, slope, scale])
        return explained * (explained >= LEAST_EXPLAINED)

    @staticmethod
    def _places(levels: Tensor) -> Tensor:
        return levels.nan_to_num(MAX_LEVELS).clamp_max(MAX_LEVELS).long()

    def forward(self, centre: Tensor, spread: Tensor, levels: Tensor) -> tuple[Tensor, Tensor]:
        shift, slope, scale = self.lines.gather(
            1, self._places(levels[:, self.category]).expand(3, -1, -1)
        )
        return shift + slope * centre, scale * spread
