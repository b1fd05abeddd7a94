"""One number's calibrated conditional on many rows, in standardised units and float64.

With F the head's distribution function, cut to the column's bounds, the conditional is

    (1 - stray) * sigmoid(logit(F) / stretch) + stray * G,

where G is the broad distribution of a wrong cell. ``stretch`` is fitted on held-out rows, and
``stray`` keeps every value possible.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import pad

from ddde.density import tails
from ddde.density.column_head import ColumnHead, Histogram

TINY = 1e-13
# Nodes of the mean's quadrature: for each logistic, in its own scales, and for the histogram.
REACHES = (1.8 * torch.linspace(-2.3, 2.3, 17).sinh()).double()
LEVELS = (1 - torch.linspace(0, math.pi, 25).cos().double()) / 2
# The fewer nodes between which quantiles are bracketed, and the asinh of the furthest value.
BRACKET_REACHES = torch.tensor([-5.0, -1.5, 0.0, 1.5, 5.0]).double()
BRACKET_LEVELS = torch.linspace(0, 1, 5).double()
FAR = 25.0


@dataclass(frozen=True)
class CalibratedHead:
    """Its methods take and give (points, n), for n rows.

    Attributes:
        outputs: The network's, (parameters, n), followed by the linear centre and spread.
        edges: The column's histogram, (1, bins + 1).
    """

    outputs: Tensor
    edges: Tensor
    components: int
    stretch: float = 1.0
    stray: float = 1e-4
    bounds: tuple[float, float] = (-math.inf, math.inf)

    def at(self, rows: slice | Tensor) -> Self:
        return replace(self, outputs=self.outputs[:, rows])

    @cached_property
    def _head(self) -> ColumnHead:
        head, centre, spread = (
            self.outputs.double().clone()[None].split([len(self.outputs) - 2, 1, 1], 1)
        )
        return ColumnHead(head[:, :, None], centre, spread, Histogram(self.edges), self.components)

    def _stretched(self, z: Tensor) -> tuple[Tensor, Tensor]:
        """The distribution function before the cut, and its slope in the head's."""
        u = self._head.cdf(z)[0].clamp(TINY, 1 - TINY)
        logit = u.logit() / self.stretch
        return logit.sigmoid(), logit.sigmoid() * (-logit).sigmoid() / (self.stretch * u * (1 - u))

    @cached_property
    def _inside(self) -> tuple[Tensor, Tensor]:
        """The mass below the bounds, and within them."""
        ends = self.edges.new_tensor(self.bounds).double().clamp(-1e30, 1e30)
        below, upto = self._stretched(ends[:, None].expand(2, self.outputs.shape[1]))[0]
        return below, upto - below

    def _fitting_cdf(self, z: Tensor) -> Tensor:
        return self._stretched(z.clamp(*self.bounds))[0] - self._inside[0]

    def _mixed(self, fitting: Tensor, broad: Tensor) -> Tensor:
        # Where the head leaves nothing within the bounds, the broad part takes over.
        return ((1 - self.stray) * fitting + self.stray * broad) / (
            (1 - self.stray) * self._inside[1] + self.stray
        )

    def cdf(self, z: Tensor) -> Tensor:
        broad = (Histogram(self.edges).at(z)[0] + tails.cdf(z)) / 2
        return self._mixed(self._fitting_cdf(z), broad)

    def density(self, z: Tensor) -> Tensor:
        inside = (z >= self.bounds[0]) & (z <= self.bounds[1])
        broad = (Histogram(self.edges).at(z)[1] + tails.log_prob(z, z, None).exp()) / 2
        return self._mixed(self._head.density(z)[0] * self._stretched(z)[1] * inside, broad)

    def _nodes(self, reaches: Tensor, levels: Tensor) -> Tensor:
        """Return points at these scales from each logistic's centre, and at these of the column's quantiles."""
        head = self._head
        standard = head.offset[0] + reaches[:, None] / head.precision[0]
        around = (head.centre[0] + head.spread[0] * standard).flatten(0, 1)
        usual = head.histogram.quantile(levels[None].float()).T.double()
        return torch.cat([around, usual.expand(-1, around.shape[1])])

    def quantile(self, u: Tensor, bisections: int) -> Tensor:
        """Invert :meth:`cdf`: bracket each level between nodes, bisect in asinh, and interpolate."""
        nodes = self._nodes(BRACKET_REACHES, BRACKET_LEVELS).asinh().clamp(-FAR, FAR).sort(0).values
        nodes = pad(pad(nodes, (0, 0, 1, 0), value=-FAR), (0, 0, 0, 1), value=FAR)
        table = self.cdf(nodes.sinh())
        right = (table < u[:, None]).sum(1).clamp(1, len(nodes) - 1)
        low, high = nodes.gather(0, right - 1), nodes.gather(0, right)
        start, end = table.gather(0, right - 1), table.gather(0, right)
        for _ in range(bisections):
            middle = (low + high) / 2
            level = self.cdf(middle.sinh())
            short = level < u
            low, high = middle.where(short, low), high.where(short, middle)
            start, end = level.where(short, start), end.where(short, level)
        return low.lerp(high, ((u - start) / (end - start).clamp_min(1e-300)).clamp(0, 1)).sinh()

    def mean(self, step: float = 0.0) -> Tensor:
        """(n,), without the broad part, and of values rounded to multiples of ``step`` if that is given."""
        nodes = self._nodes(REACHES, LEVELS).clamp(*self.bounds)
        if step:
            nodes = torch.cat([((nodes / step).round() + side) * step for side in (-0.5, 0.5)])
        nodes = nodes.sort(0).values
        # The trapezoid rule. The least mass keeps it defined where the bounds cut everything off.
        mass = self._fitting_cdf(nodes).diff(dim=0).clamp_min(0) + 1e-30
        return (mass * (nodes[1:] + nodes[:-1])).sum(0) / (2 * mass.sum(0))
