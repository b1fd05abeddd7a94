"""The anomaly score of images: -log q for a heavily smoothed, low-rank mixture.

In hundreds of dimensions a sharp density is mostly about fine noise. The smoothed one is a mixture
on the leading principal components with ``NOISE`` added to the variance in every direction. Pixels
are first square-rooted and blurred, so that outline counts for more than brightness and exact
position.
"""

from collections.abc import Sequence
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, pad

from ddde.density import em
from ddde.density.base import Density
from ddde.density.features import Feature, Layout
from ddde.density.gaussians import GaussianMixture
from ddde.schema.schema import Schema
from ddde.schema.variables import Number

RANK = 40
# In units of the mean variance of a pixel or feature.
NOISE = 2.0
ROWS_A_COMPONENT = 250


def softened(pixels: Tensor, shape: Sequence[int]) -> Tensor:
    """Flat images in [0, 1], square-rooted and lightly blurred."""
    images = pixels.clamp_min(0).sqrt().view(-1, *shape)
    return images.lerp(avg_pool2d(pad(images, (1, 1, 1, 1), mode="replicate"), 3, 1), 0.6).flatten(
        1
    )


class ImageScore(nn.Module):
    """``shape`` is (channels, height, width) when the rows are pixels, and None for features."""

    origin: Tensor
    unit: Tensor
    centre: Tensor
    scale: Tensor
    basis: Tensor

    def __init__(self, width: int, components: int, shape: Sequence[int] | None) -> None:
        super().__init__()
        self.shape = shape and list(shape)
        rank = min(RANK, width)
        self.mixture = GaussianMixture(Layout([Feature()] * rank), components)
        for name in ("origin", "unit", "centre"):
            self.register_buffer(name, torch.zeros(width))
        self.register_buffer("scale", torch.ones(()))
        self.register_buffer("basis", torch.zeros(width, rank))

    @classmethod
    def fit(cls, schema: Schema, x: Tensor, shape: Sequence[int] | None, seed: int) -> Self:
        """Fit the score to standardised rows."""
        numbers = [variable for variable in schema.variables if isinstance(variable, Number)]
        origin, unit = torch.tensor([(number.centre, number.scale) for number in numbers]).T
        scorer = cls(x.shape[1], 1, shape)
        scorer.origin = origin.float()
        scorer.unit = unit.float()
        view = scorer._view(x)
        scorer.centre = view.mean(0)
        scorer.scale = view.var(0).mean().sqrt().clamp_min(1e-6)
        view = (view - scorer.centre) / scorer.scale
        # With few images, further directions would each be spent on a single one.
        kept = min(RANK, len(x) // 4 + 1, x.shape[1])
        scorer.basis[:, :kept] = torch.linalg.eigh(view.T @ view).eigenvectors[:, -kept:]
        components = min(max(len(x) // ROWS_A_COMPONENT, 1), 16)
        clusters = em.Clusters(
            scorer.mixture.layout, view @ scorer.basis, components, seed, NOISE / 2, 5
        )
        scorer.mixture = clusters.mixture(NOISE)
        return scorer

    @property
    def settings(self) -> dict[str, Any]:
        return {
            "kind": "image",
            "width": len(self.centre),
            "components": len(self.mixture.mean),
            "shape": self.shape,
        }

    def _view(self, x: Tensor) -> Tensor:
        rows = self.origin + self.unit * x.float()
        return ((softened(rows, self.shape) if self.shape else rows) - self.centre) / self.scale

    def forward(self, density: Density, x: Tensor, novelty: Tensor) -> tuple[Tensor, Tensor]:
        """The density's log_prob and the score, each (n,)."""
        view = self._view(x)
        leading = view @ self.basis
        outside = view.square().sum(1) - leading.square().sum(1)
        return density.log_prob(x), (outside / (2 * NOISE) - self.mixture.log_prob(leading)).to(
            x.dtype
        )
