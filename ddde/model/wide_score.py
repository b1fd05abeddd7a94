"""The anomaly score of a wide table of numbers, such as a network's embeddings.

In hundreds of dimensions rows lie near a curved surface of far fewer, and a row's direction says more
than its length. So each row is scaled to length 1, and measured against local flat pieces of that
surface, as in a mixture of probabilistic PCA (Tipping and Bishop). With a piece's mean m, its axes v_k,
their variances w_k and the noise s, the distance of a direction u is

    |u - m|² - Σ_k w_k / (w_k + s) (v_k · (u - m))².

The score is the greater of two: the distance to the nearest piece, averaged over pieces of several sizes,
and -log p, which catches one wild cell or a wrong length.
"""

from collections.abc import Sequence
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from ddde.density import em
from ddde.density.base import Density
from ddde.density.row_blocks import in_blocks
from ddde.model.whole_row_score import median_and_unit
from ddde.schema.quantiles import COMMON
from ddde.schema.schema import Schema
from ddde.schema.variables import Number

ROWS_A_PIECE = (50, 100, 200)
MOST_AXES = 40
MAX_ROWS = 10_000


class Pieces(nn.Module):
    """``means`` are (pieces, d), and ``axes`` (pieces, rank, d), each scaled by the root of its weight."""

    means: Tensor
    axes: Tensor

    def __init__(self, count: int, rank: int, width: int) -> None:
        super().__init__()
        self.register_buffer("means", torch.zeros(count, width))
        self.register_buffer("axes", torch.zeros(count, rank, width))

    @classmethod
    def fit(cls, directions: Tensor, size: int, generator: torch.Generator) -> Self:
        """Fit a piece to each k-means cluster of about ``size`` rows.

        A piece has one axis for every five of its rows, so that it describes no single one.
        """
        centred = directions - directions.mean(0)
        leading = centred @ em.leading_axes(centred.T, generator)
        members = em.k_means(leading, max(len(directions) // size, 1), generator).bool()
        clusters = [directions[own] for own in members if own.sum() >= min(COMMON, len(own))]
        noise = torch.cat([rows - rows.mean(0) for rows in clusters]).square().mean() + 1e-12
        pieces = cls(len(clusters), min(size // COMMON, MOST_AXES), directions.shape[1])
        for mean, axes, rows in zip(pieces.means, pieces.axes, clusters, strict=True):
            mean.copy_(rows.mean(0))
            _, lengths, found = torch.linalg.svd(rows - mean, full_matrices=False)
            rank = min(len(axes), len(rows) // COMMON, len(found))
            variances = lengths[:rank, None] ** 2 / len(rows)
            axes[:rank] = found[:rank] * (variances / (variances + noise)).sqrt()
        return pieces

    def forward(self, directions: Tensor) -> Tensor:
        """Return each row's distance to its nearest piece, (n,)."""
        along = torch.einsum("nd,prd->npr", directions, self.axes)
        along = along - torch.einsum("pd,prd->pr", self.means, self.axes)
        whole = torch.cdist(directions, self.means).square()
        return (whole - along.square().sum(2)).amin(1)


class WideScore(nn.Module):
    """Each of its two measures is 0 at the median of held-out rows, and 1 at a high quantile of theirs.

    Args:
        columns: The coordinates that are numbers.
        shapes: The count and the rank of each size of piece.

    Attributes:
        origin, unit: They turn those coordinates into the vector whose direction is measured.
        usual: The median and the unit of the two measures, (2, 2).
    """

    origin: Tensor
    unit: Tensor
    usual: Tensor

    def __init__(self, columns: Sequence[int], shapes: Sequence[Sequence[int]]) -> None:
        super().__init__()
        self.columns = list(columns)
        self.pieces = nn.ModuleList(Pieces(count, rank, len(columns)) for count, rank in shapes)
        self.register_buffer("origin", torch.zeros(len(columns)))
        self.register_buffer("unit", torch.ones(len(columns)))
        self.register_buffer("usual", torch.ones(2, 2, dtype=torch.float64))

    @property
    def settings(self) -> dict[str, Any]:
        shapes = [each.get_buffer("axes").shape[:2] for each in self.pieces]
        return {"kind": "wide", "columns": self.columns, "shapes": shapes}

    @classmethod
    def fit(
        cls, schema: Schema, density: Density, train: Tensor, held_out: Tensor, seed: int
    ) -> Self:
        """Fit the score to standardised rows, and scale it on others."""
        numbers = {
            span.stop - 1: variable
            for variable, span, stationary in zip(
                schema.variables, schema.spans, schema.stationary, strict=True
            )
            if isinstance(variable, Number) and stationary
        }
        score = cls([*numbers], [])
        centres = torch.tensor([each.centre for each in numbers.values()])
        scales = torch.tensor([each.scale for each in numbers.values()])
        # Columns of one unit keep their proportions. One in far larger units must not decide alone.
        shrunk = scales.hypot(2 * scales.median())
        score.unit = scales / shrunk
        score.origin = (centres / shrunk).clamp(-10, 10)
        score.place(train, seed)
        measures = in_blocks(
            lambda x: torch.stack(score._measures(density, x), 1), held_out, density.device
        )
        score.usual[:, 0] = median_and_unit(measures[:, 0], 1e-9, level=0.99)
        score.usual[:, 1] = median_and_unit(measures[:, 1], 1e-9)
        return score

    def place(self, x: Tensor, seed: int) -> None:
        """Place the pieces among standardised rows (n, d)."""
        generator = torch.Generator().manual_seed(seed)
        directions = self._directions(x[torch.randperm(len(x), generator=generator)[:MAX_ROWS]])
        self.pieces = nn.ModuleList(
            Pieces.fit(directions, size, generator) for size in ROWS_A_PIECE
        )

    def _directions(self, x: Tensor) -> Tensor:
        numbers = x[:, self.columns].nan_to_num().clamp(-1e15, 1e15).float()
        return normalize(self.origin + self.unit * numbers)

    def _measures(self, density: Density, x: Tensor) -> tuple[Tensor, Tensor]:
        directions = self._directions(x)
        distance = torch.stack([pieces(directions) for pieces in self.pieces]).mean(0)
        return -density.log_prob(x), distance.to(x.dtype)

    def forward(self, density: Density, x: Tensor, novelty: Tensor) -> tuple[Tensor, Tensor]:
        """Return the density's log_prob and the score, each (n,)."""
        surprise, distance = self._measures(density, x)
        middle, unit = self.usual
        by_density = (surprise + novelty - middle[0]) / unit[0]
        by_direction = (distance - middle[1]) / unit[1]
        return -surprise, by_direction.maximum(by_density.where(by_density > 1, -torch.inf)).asinh()
