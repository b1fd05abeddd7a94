"""One number's density given the earlier columns: a reference, and a critic on its quantiles.

The reference q is a mixture of logistics and of the column's own histogram, which holds its
spikes and edges. Its distribution function maps x to u in [0, 1], where q is the paper's uniform.
The critic f is linear between evenly spaced knots in u, so E_U[f] is a trapezoid sum and

    log p(x) = log q(x) + log f(u) - log E_U[f].

Tensors are (members, parameters, columns, rows): with rows last, every reduction vectorises.
"""

from typing import NamedTuple

import torch
from torch import Tensor

LOG_CRITIC_LIMIT = 6.0
MIN_LOG_SCALE, MAX_LOG_SCALE = -7.0, 7.0


class Histogram(NamedTuple):
    """Equal-mass bins of each column; ``edges`` is (columns, bins + 1)."""

    edges: Tensor

    def at(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The distribution function and the density at x, both (columns, rows)."""
        bins = self.edges.shape[1] - 1
        edges = self.edges.to(x.dtype)
        above = torch.searchsorted(edges, x.contiguous(), right=True)
        index = (above - 1).clamp(0, bins - 1)
        left = edges.gather(1, index)
        width = edges.gather(1, index + 1) - left
        inside = (above > 0) & (above <= bins)
        return (index + ((x - left) / width).clamp(0, 1)) / bins, inside / (bins * width)

    def quantile(self, u: Tensor) -> Tensor:
        position = u * (self.edges.shape[1] - 1)
        index = position.long().clamp_max(self.edges.shape[1] - 2)
        return self.edges.gather(1, index).lerp(self.edges.gather(1, index + 1), position - index)


class ColumnHead:
    """The conditional densities that a block of network outputs describes.

    Args:
        outputs: (members, 3 * components + 1 + knots, columns, rows).
        centre: The linear prediction of each value, (members, columns, rows).
        spread: That prediction's error, the unit of the logistics, (members, columns, 1).
    """

    def __init__(
        self, outputs: Tensor, centre: Tensor, spread: Tensor, histogram: Histogram, components: int
    ) -> None:
        self.knots = outputs.shape[1] - 3 * components - 1
        logits, offsets, log_scales, log_f = outputs.split(
            [components + 1, components, components, self.knots], 1
        )
        self.logistic_weight, self.histogram_weight = logits.softmax(1).split([components, 1], 1)
        self.offset = offsets
        self.precision = (-log_scales.clamp(MIN_LOG_SCALE, MAX_LOG_SCALE)).exp()
        self.centre, self.spread, self.histogram = centre, spread, histogram
        if self.knots:
            self.f: Tensor = log_f.clamp(-LOG_CRITIC_LIMIT, LOG_CRITIC_LIMIT).exp()

    def _reference(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """u and q at x (columns, rows), each (members, columns, rows)."""
        standard = ((x - self.centre) / self.spread)[:, None]
        z = ((standard - self.offset) * self.precision).clamp(-30, 30)
        below = self.logistic_weight * z.sigmoid()
        cdf, pdf = self.histogram.at(x)
        weight = self.histogram_weight[:, 0]
        slope = below * (-z).sigmoid() * self.precision
        if not z.requires_grad:
            # Past the clamp the slope would stay constant, and the density would stop falling.
            slope *= z.abs() < 30
        density = slope.sum(1) / self.spread
        return below.sum(1) + weight * cdf, density + weight * pdf

    def _segment(self, u: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The knot left of u, the share of the way to the next, and f at the two."""
        position = u * (self.knots - 1)
        index = position.detach().nan_to_num().long().clamp(0, self.knots - 2)[:, None]
        left, right = self.f.gather(1, torch.cat([index, index + 1], 1)).unbind(1)
        return index, position - index[:, 0], left, right

    def density(self, x: Tensor) -> Tensor:
        """q(x) f(u) / E_U[f]."""
        u, q = self._reference(x)
        if not self.knots:
            return q
        _, share, left, right = self._segment(u)
        trapezoid = self.f.new_full((self.knots, 1, 1), 1 / (self.knots - 1))
        trapezoid[[0, -1]] /= 2
        return q * left.lerp(right, share) / (self.f * trapezoid).sum(1)

    def cdf(self, x: Tensor) -> Tensor:
        """The integral of :meth:`density` up to x."""
        u, _ = self._reference(x)
        if not self.knots:
            return u
        index, share, left, right = self._segment(u)
        area = self.f.cumsum(1) - (self.f + self.f[:, :1]) / 2
        partial = share * left.lerp(right, share / 2)
        return (area.gather(1, index)[:, 0] + partial) / area[:, -1]

    def sample(self, generator: torch.Generator) -> Tensor:
        """Exact draws (rows,) for one member and one column: from q, kept with chance f / max f."""
        drawn = torch.empty_like(self.centre[0, 0])
        pending = torch.arange(len(drawn), device=drawn.device)
        head = self
        while len(pending):
            # Each round gives the few rows still waiting more tries, so that the loop stays short.
            tries = pending.repeat(min(len(drawn) // len(pending), 16))
            head = self._rows(tries)
            pick, place, keep = torch.rand(3, len(tries), generator=generator).to(drawn.device)
            x = head._draw_reference(pick, place.clamp_min(2.0**-25))
            kept = torch.ones_like(keep, dtype=torch.bool)
            if self.knots:
                _, share, left, right = head._segment(head._reference(x[None])[0])
                kept = (keep * head.f.amax(1) <= left.lerp(right, share))[0, 0]
            kept = kept.view(-1, len(pending))
            done, first = kept.max(0)
            drawn[pending[done]] = x.view_as(kept).gather(0, first[None])[0, done]
            pending = pending[~done]
        return drawn

    def _rows(self, rows: Tensor) -> "ColumnHead":
        head = object.__new__(ColumnHead)
        for name, value in vars(self).items():
            per_row = isinstance(value, Tensor) and name != "spread"
            setattr(head, name, value.index_select(-1, rows) if per_row else value)
        return head

    def _draw_reference(self, pick: Tensor, place: Tensor) -> Tensor:
        component = (self.logistic_weight[0, :, 0].cumsum(0) < pick).sum(0)
        last = self.offset.shape[1] - 1
        standard = self.offset[0, :, 0] + place.logit() / self.precision[0, :, 0]
        standard = standard.gather(0, component.clamp_max(last)[None])[0]
        logistic = self.centre[0, 0] + self.spread[0, 0] * standard
        return torch.where(component > last, self.histogram.quantile(place[None])[0], logistic)
