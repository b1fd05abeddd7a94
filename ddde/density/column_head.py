"""One number's density given the earlier columns: a reference, and a critic on its quantiles.

The reference q is a mixture of logistics and of the column's own histogram, which holds its
spikes and edges. Its distribution function maps x to u in [0, 1], where q is the paper's uniform.
The critic f is linear between evenly spaced knots in u, so E_U[f] is a trapezoid sum and

    log p(x) = log q(x) + log f(u) - log E_U[f].

Tensors are (members, parameters, columns, rows): with rows last, every reduction vectorises. A head of one
column also takes several points a row, as (points, rows).
"""

import copy
import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad, threshold

# The dimension of the components or knots, counted from the end so that others may come first.
PARAMETERS = -3
LOG_CRITIC_LIMIT = 6.0
LOG_SCALE_LIMIT = 7.0
# A logistic ends thirty scales out, so that no denormal number slows the arithmetic.
LEAST_SLOPE = math.exp(-30)
MOST_ROUNDS = 1000
LEAST_TRIES = 2048
FEW_POINTS = 1500
EXTREMES = 5


def _exp(x: Tensor, limit: float, sign: int = 1) -> Tensor:
    """exp(sign * x), with x cut at ±limit; x is overwritten unless it needs a gradient.

    On AMD processors torch's exp2 is twice as fast as its exp.
    """
    cut = x.clamp(-limit, limit) if x.requires_grad else x.clamp_(-limit, limit)
    return cut.mul_(sign / math.log(2)).exp2_()


def _count_reached(edges: Tensor, x: Tensor) -> Tensor:
    """torch.searchsorted(right=True), as a bisection without branches, which is twice as fast on a CPU."""
    # The bisection copies the edges, which only many points repay.
    if not torch.compiler.is_exporting() and (
        x.numel() < max(FEW_POINTS, edges.numel() // 2) or not x.is_cpu
    ):
        return torch.searchsorted(edges.contiguous(), x.contiguous(), right=True)
    powers = edges.shape[1].bit_length()
    edges = pad(edges, (0, 2**powers - edges.shape[1]), value=torch.inf)
    count = torch.zeros_like(x, dtype=torch.long)
    for step in (2**power for power in reversed(range(powers))):
        count.add_(edges[:, step - 1 :].gather(1, count) <= x, alpha=step)
    return count


class Points(NamedTuple):
    """Where a head is evaluated, with the histogram's distribution function and density there.

    Each is (..., columns, rows). None depends on a network's weights.
    """

    x: Tensor
    cdf: Tensor
    pdf: Tensor


class Histogram(NamedTuple):
    """Equal-mass bins of each column; ``edges`` is (columns, bins + 1)."""

    edges: Tensor

    def fit(self, values: Tensor) -> None:
        """Set the edges from values (rows, columns), of which NaN are left out."""
        levels = torch.linspace(0, 1, self.edges.shape[1])
        for column, edges in zip(values.T, self.edges, strict=True):
            known = column[~column.isnan()].clamp(-100, 100).sort().values
            found = known.quantile(levels) if len(known) else torch.zeros_like(levels)
            if len(known) >= 2 * EXTREMES:
                # The extremes are single rows, so each is estimated from the two groups nearest to it.
                groups = torch.stack([known[: 2 * EXTREMES], known.flip(0)[: 2 * EXTREMES]])
                outer, inner = groups.view(2, 2, EXTREMES).mean(2).T
                low, high = outer + (outer - inner) / 2
                found[0], found[-1] = low.minimum(found[1]), high.maximum(found[-2])
            edges.copy_(found + 1e-5 * found.abs().max().clamp_min(1) * torch.arange(len(found)))

    def ramps(self, x: Tensor, count: int) -> Tensor:
        """Network inputs (count, columns, rows), each rising from -1/2 to 1/2 over an equal mass."""
        edges = self.edges[:, :: (self.edges.shape[1] - 1) // count].T[..., None]
        return (x - edges[:-1]).div_(edges.diff(dim=0)).clamp_(0, 1).sub_(0.5)

    def at(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The distribution function and the density at x, both (columns, rows)."""
        bins = self.edges.shape[1] - 1
        edges = self.edges.to(x.dtype).expand(len(x), -1)
        above = _count_reached(edges, x)
        index = (above - 1).clamp(0, bins - 1)
        left = edges.gather(1, index)
        width = edges.gather(1, index + 1) - left
        inside = (above > 0) & (above <= bins)
        return (index + ((x - left) / width).clamp(0, 1)) / bins, inside / (bins * width)

    def points(self, x: Tensor) -> Points:
        return Points(x, *self.at(x))

    def cell_ends(self, x: Tensor, step: Tensor, whole: Tensor | None) -> Points:
        """The points that :meth:`ColumnHead.likelihood` needs for x, (ends, 1, columns, rows).

        A count has two, the ends of its cell of width ``step``. A continuous value has only itself,
        which stands twice if other columns are counts.

        Args:
            step, whole: Each column's resolution, and whether it is a count, (columns, 1).
                ``whole`` is None if there are no counts.
        """
        if whole is None:
            return Points(*(part[None, None] for part in self.points(x)))
        half = step * whole / 2
        both = self.points(torch.cat([x - half, x + half], 1))
        return Points(
            *(part.unflatten(1, (2, -1)).transpose(0, 1).contiguous()[:, None] for part in both)
        )

    def quantile(self, u: Tensor) -> Tensor:
        position = u * (self.edges.shape[1] - 1)
        index = position.long().clamp_max(self.edges.shape[1] - 2)
        return self.edges.gather(1, index).lerp(self.edges.gather(1, index + 1), position - index)


def starting_outputs(bias: Tensor, components: int) -> None:
    """Set biases (members, parameters, columns) so that a head is close to its linear prediction."""
    bias[:, components] = -1.0
    offsets = 0.5 * (torch.arange(components) - (components - 1) / 2)
    bias[:, components + 1 : 2 * components + 1] = offsets[:, None]
    bias[:, 2 * components + 1 : 3 * components + 1] = -0.8


def over_cells(cdf: Tensor, pdf: Tensor, step: Tensor, whole: Tensor | None) -> Tensor:
    """Return a count's mean density, or else the density, from a distribution at :meth:`Histogram.cell_ends`."""
    if whole is None:
        return pdf.squeeze(0)
    below, above = cdf.unbind()
    # A continuous column may have no resolution, and 0 / 0 would spoil the gradient.
    return torch.where(whole, (above - below) / step.where(whole, 1.0), pdf[0])


def _pick(by_knot: Tensor, index: Tensor) -> Tensor:
    """Entries of (members, knots, columns, rows), broadcast to an index (..., members, k, columns, rows)."""
    shape = (*index.shape[:PARAMETERS], -1, *index.shape[-2:])
    return by_knot.expand(shape).gather(PARAMETERS, index)


class Segment(NamedTuple):
    """The piece of the critic on which u falls.

    Attributes:
        knot: The index of the knot left of u.
        share: How far u lies on the way to the next knot.
        left, right: f at the two knots.
    """

    knot: Tensor
    share: Tensor
    left: Tensor
    right: Tensor

    @property
    def f(self) -> Tensor:
        return self.left.lerp(self.right, self.share)


class ColumnHead:
    """The conditional densities that a block of network outputs describes.

    Args:
        outputs: (members, 3 * components + 1 + knots, columns, rows). May be overwritten.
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
        self.precision = _exp(log_scales, LOG_SCALE_LIMIT, sign=-1)
        self.centre = centre
        self.spread = spread
        self.histogram = histogram
        if self.knots:
            self.f: Tensor = _exp(log_f, LOG_CRITIC_LIMIT)

    def _reference(self, points: Points) -> tuple[Tensor, Tensor]:
        """u and q at the points, each (..., members, columns, rows)."""
        standard = ((points.x - self.centre) / self.spread).unsqueeze(PARAMETERS)
        z = (standard - self.offset) * self.precision
        below = z.sigmoid()
        slope = threshold(below * z.neg().sigmoid_(), LEAST_SLOPE, 0.0)
        cdf = (self.logistic_weight * below).sum(PARAMETERS)
        pdf = (self.logistic_weight * self.precision * slope).sum(PARAMETERS) / self.spread
        weight = self.histogram_weight.squeeze(PARAMETERS)
        return cdf + weight * points.cdf, pdf + weight * points.pdf

    def _segment(self, u: Tensor) -> Segment:
        position = u * (self.knots - 1)
        index = position.detach().nan_to_num().long().clamp(0, self.knots - 2)
        share = (position - index).to(self.f.dtype)
        index = index.unsqueeze(PARAMETERS)
        left, right = _pick(self.f, torch.cat([index, index + 1], PARAMETERS)).unbind(PARAMETERS)
        return Segment(index, share, left, right)

    def _area(self) -> Tensor:
        """The critic's integral by the trapezoid rule, with knots one apart, (members, columns, rows)."""
        ends = self.f[:, :: self.knots - 1]
        return self.f.sum(PARAMETERS) - ends.sum(PARAMETERS) / 2

    def _area_up_to(self, segment: Segment) -> Tensor:
        """Return the critic's integral from 0 to u, less half of f at the first knot."""
        up_to_knot = _pick(self.f.cumsum(PARAMETERS), segment.knot).squeeze(PARAMETERS)
        within = segment.share * segment.left.lerp(segment.right, segment.share / 2)
        return up_to_knot.sub(segment.left, alpha=0.5) + within

    def density(self, x: Tensor) -> Tensor:
        """q(x) f(u) / E_U[f] at x (columns, rows), for each member."""
        u, q = self._reference(self.histogram.points(x))
        if not self.knots:
            return q
        return q * self._segment(u).f * (self.knots - 1) / self._area()

    def cdf(self, x: Tensor) -> Tensor:
        """The integral of :meth:`density` up to x."""
        u, _ = self._reference(self.histogram.points(x))
        if not self.knots:
            return u
        return (self._area_up_to(self._segment(u)) - self.f[:, 0] / 2) / self._area()

    def likelihood(self, ends: Points, step: Tensor, whole: Tensor | None) -> Tensor:
        """The density of a continuous value, and its mean over the cell of a count, (members, columns, rows).

        The arguments are as for :meth:`Histogram.cell_ends`, which gives ``ends``.
        """
        u, q = self._reference(ends)
        if not self.knots:
            return over_cells(u, q, step, whole)
        segment = self._segment(u)
        height = q * segment.f * (self.knots - 1)
        if whole is None:
            return height.squeeze(0) / self._area()
        return over_cells(self._area_up_to(segment), height, step, whole) / self._area()

    def sample(self, generator: torch.Generator) -> Tensor:
        """Exact draws (rows,) for one member and one column: from q, kept with chance f / max f."""
        drawn = torch.empty_like(self.centre[0, 0])
        pending = torch.arange(len(drawn), device=drawn.device)
        # A row that is never accepted, as under a NaN, keeps its last draw from q.
        for _ in range(MOST_ROUNDS):
            if not len(pending):
                break
            # The last few rows get several tries a round, so that the loop stays short.
            tries = pending.repeat(min(max(LEAST_TRIES // len(pending), 1), 16))
            head = self if len(tries) == len(pending) == len(drawn) else self.rows(tries)
            pick, place, keep = torch.rand(3, len(tries), generator=generator).to(drawn.device)
            x = head._draw_reference(pick, place.clamp_min(2.0**-25))
            kept = torch.ones_like(keep, dtype=torch.bool)
            if self.knots:
                u, _ = head._reference(head.histogram.points(x[None]))
                kept = (keep * head.f.amax(1) <= head._segment(u).f)[0, 0]
            kept = kept.view(-1, len(pending))
            done, first = kept.max(0)
            drawn[pending] = x.view_as(kept).gather(0, first[None])[0]
            pending = pending[~done]
        return drawn

    def rows(self, rows: Tensor) -> "ColumnHead":
        head = copy.copy(self)
        for name, value in vars(self).items():
            if isinstance(value, Tensor) and value.shape[-1] == self.centre.shape[-1]:
                setattr(head, name, value.index_select(-1, rows))
        return head

    def cells(self, columns: Tensor, rows: Tensor) -> "ColumnHead":
        """A head whose columns are these cells, each with one row that takes any number of points."""
        head = copy.copy(self)
        for name, value in vars(self).items():
            if isinstance(value, Tensor):
                setattr(head, name, value[..., columns, rows, None])
        head.histogram = Histogram(self.histogram.edges[columns])
        return head

    def _draw_reference(self, pick: Tensor, place: Tensor) -> Tensor:
        component = (self.logistic_weight[0, :, 0].cumsum(0) < pick).sum(0)
        last = self.offset.shape[1] - 1
        standard = self.offset[0, :, 0] + place.logit() / self.precision[0, :, 0]
        standard = standard.gather(0, component.clamp_max(last)[None])[0]
        logistic = self.centre[0, 0] + self.spread[0, 0] * standard
        return torch.where(component > last, self.histogram.quantile(place[None])[0], logistic)
