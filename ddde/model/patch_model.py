"""A density on the features of patches, and the image score that joins it with the whole image's.

    score = w z(whole image) + (1 - w) z(mean of -log p over the worst hundredth of the patches)

Each z is 0 at the median of good images and 1 at their 90th percentile. With v the variance of the
whole images' unit-length features, w = v^3 / (v^3 + (1 - v)^3): photos of one product are told by
their details, and photos of varied things by what they show.
"""

from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from ddde.arrays import Array
from ddde.density.base import Density
from ddde.schema.schema import Schema

WORST = 0.01
# In units of a feature's mean variance.
RIDGE = 0.05


def patch_schema(width: int) -> Schema:
    """The ridge is given as a resolution, whose variance is step² / 12."""
    return Schema.plain(width, step=(12 * RIDGE) ** 0.5)


def worst(surprises: Array) -> float:
    return float(np.sort(surprises, None)[-max(round(WORST * surprises.size), 1) :].mean())


def whole_share(rows: Array) -> float:
    variance = min(float(rows.var(0).sum()), 1.0)
    return variance**3 / (variance**3 + (1 - variance) ** 3)


@dataclass
class PatchModel:
    """The density is of (features - ``centre``) @ ``basis``.

    Attributes:
        origin, weights: For the whole image's score and the patches': each one's median, and its weight.
        outline: The surprise that nine in ten good images reach nowhere.
        usual: A good patch's median surprise.
    """

    density: Density
    centre: Tensor
    basis: Tensor
    origin: list[float] = field(default_factory=lambda: [0.0, 0.0])
    weights: list[float] = field(default_factory=lambda: [0.0, 1.0])
    outline: float = 1.0
    usual: float = 0.0

    def standardised(self, patches: Array) -> Tensor:
        return (torch.tensor(patches).flatten(0, -2).float() - self.centre) @ self.basis

    @torch.inference_mode()
    def surprises(self, patches: Array) -> Array:
        """-log p for a grid of patches (rows, columns, d), as (rows, columns)."""
        # The rows are wide enough for torch to share each product among its threads.
        blocks = self.standardised(patches).to(self.density.device).split(512)
        found = torch.cat([self.density.log_prob(block) for block in blocks])
        return -found.cpu().float().numpy().reshape(patches.shape[:2])

    def joined(self, whole: Array, local: Array | None) -> Array:
        """Join the whole image's score with its patches', which are taken to be ordinary if not given."""
        own = np.column_stack(
            [whole, np.full(len(whole), self.origin[1]) if local is None else local]
        )
        return np.asarray((own - self.origin) @ self.weights)
