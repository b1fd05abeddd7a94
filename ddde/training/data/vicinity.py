"""Draws from a density around each example, for vicinal risk minimisation (Chapelle et al.).

Eq. 10 stands for the risk under p(x, y), and estimates it by weighting the training points. Drawing
from a density estimates it too. This one is a kernel estimate with local covariances (Vincent and
Bengio's manifold Parzen windows):

    x' = x + a Σ_k e_k (x_k - x) / √K + b e,

where e_k and e are standard normal, and x_k are the K nearest rows of x's class.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

NEIGHBOURS = 16
# Neighbours are sought among at most this many rows of a class, and for this many rows at once.
MOST_CANDIDATES = 20_000
SEARCHED_ROWS = 1024


@dataclass
class Vicinity:
    """The density around each row of a ``pool`` (n, ...) with these ``labels`` (n,).

    Attributes:
        local: a, the spread along the directions in which a row's neighbours lie.
        isotropic: b, the spread in every direction, in the inputs' units.
    """

    pool: Tensor
    labels: Tensor
    local: float
    isotropic: float

    def neighbours(self, inputs: Tensor, labels: Tensor) -> Tensor:
        """Return the pool's rows nearest to each input in its class, (n, K), or -1 where it has too few."""
        found = torch.full((len(inputs), NEIGHBOURS), -1, device=inputs.device)
        for label in labels.unique():
            members = (self.labels == label).nonzero()[:, 0]
            members = members[:: 1 + len(members) // MOST_CANDIDATES]
            candidates = self.pool[members].flatten(1)
            count = min(NEIGHBOURS, len(members) - 1)
            if count < 1:
                continue
            for rows in (labels == label).nonzero()[:, 0].split(SEARCHED_ROWS):
                distances = torch.cdist(inputs[rows].flatten(1).to(candidates), candidates)
                # The nearest is the row itself.
                found[rows, :count] = members[
                    distances.topk(count + 1, largest=False).indices[:, 1:]
                ]
        return found

    def drawn(self, inputs: Tensor, neighbours: Tensor) -> Tensor:
        """Return one draw around each input, from torch's own random state."""
        x = inputs.flatten(1)
        shares = torch.randn_like(neighbours, dtype=self.pool.dtype) * (neighbours >= 0)
        shares *= self.local / math.sqrt(NEIGHBOURS)
        towards = embedding_bag(
            neighbours.clamp_min(0), self.pool.flatten(1), mode="sum", per_sample_weights=shares
        )
        moved = x + towards - shares.sum(1, keepdim=True) * x
        return (moved + self.isotropic * torch.randn_like(x)).view(inputs.shape)
