"""Densities on the features of patches, and a photo's score from all its views.

A photo's views are the whole image, the patches of its tiles if it has any, and its own patches. The signal
of a grid of patches is the mean of -log p over their worst hundredth.
"""

from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from ddde.arrays import Array
from ddde.density.base import Density
from ddde.schema.schema import Schema
from ddde.structure import views
from ddde.structure.tail_probability import Tail

WORST = 0.01
# In units of a feature's mean variance.
RIDGE = 0.05


def patch_schema(width: int) -> Schema:
    """The ridge is given as a resolution, whose variance is step² / 12."""
    return Schema.plain(width, step=(12 * RIDGE) ** 0.5)


def worst(surprises: Array) -> float:
    return float(np.sort(surprises, None)[-max(round(WORST * surprises.size), 1) :].mean())


@dataclass
class PatchDensity:
    """The density of (features - ``centre``) @ ``basis``."""

    density: Density
    centre: Tensor
    basis: Tensor

    def standardised(self, patches: Array) -> Tensor:
        return (torch.tensor(patches).flatten(0, -2).float() - self.centre) @ self.basis

    @torch.inference_mode()
    def surprises(self, patches: Array) -> Array:
        """-log p for a grid of patches (rows, columns, d), as (rows, columns)."""
        # The rows are wide enough for torch to share each product among its threads.
        blocks = self.standardised(patches).to(self.density.device).split(512)
        found = torch.cat([self.density.log_prob(block) for block in blocks])
        return -found.cpu().float().numpy().reshape(patches.shape[:2])


def view_scores(signals: Array, references: Array, shares: list[float]) -> Array:
    """Join some photos' signals (n, views), given those of good photos, (good, views)."""
    each = zip(signals.T, references.T, shares, strict=True)
    strengths = [views.strength(Tail.plain(good).surprise(own), w) for own, good, w in each]
    return views.joined(strengths, sum(shares))


@dataclass
class PatchModel:
    """A density for each grid of a photo, the finest first, and how their views are joined.

    Attributes:
        shares: Each view's share of the false alarms.
        references: Each view's signal in good photos, (photos, views).
        origin, weights: In their place, for a model that was calibrated on a weighted sum of two views.
        outline: The surprise that nine in ten good images reach nowhere in their finest grid.
        usual: A good patch's median surprise there.
    """

    grids: list[PatchDensity]
    shares: list[float] = field(default_factory=list)
    references: list[list[float]] = field(default_factory=list)
    origin: list[float] = field(default_factory=list)
    weights: list[float] = field(default_factory=list)
    outline: float = 1.0
    usual: float = 0.0

    def maps(self, grids: list[Array]) -> list[Array]:
        """Return -log p at each patch of each of a photo's grids."""
        return [own.surprises(grid) for own, grid in zip(self.grids, grids, strict=False)]

    def joined(self, whole: Array, local: Array | None) -> Array:
        """Join the whole images' signals (n,) with their grids' (n, grids), which are ordinary if not given."""
        references = np.array(self.references or [self.origin])
        if local is None:
            local = np.tile(np.median(references[:, 1:], axis=0), (len(whole), 1))
        signals = np.column_stack([whole, local])
        if self.weights:
            return np.asarray((signals - self.origin) @ self.weights)
        return view_scores(signals, references, self.shares)
