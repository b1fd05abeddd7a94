"""``chain``: the paper's bound applied to one column at a time, given the earlier columns.

In one dimension E_U[f] has a closed form (see :mod:`ddde.density.column_head`), so the product
over columns is normalised in any dimension and samples exactly. For a category the reference is
uniform over its levels and the critic has one value a level. Several members, each with its own
column order, are averaged; an average of normalised densities is normalised.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from ddde.density import tails
from ddde.density.base import Density
from ddde.density.bound import log_mean
from ddde.density.chain_least_squares import sequential_regression
from ddde.density.column_head import ColumnHead, Histogram, starting_outputs
from ddde.density.features import Layout
from ddde.density.made import MaskedLinear, MaskedTrunk
from ddde.density.row_blocks import side_by_side

FLOOR_SHARE = 1e-5
LOGIT_LIMIT = 15.0
SAMPLE_BLOCK = 8000


def _asinh(x: Tensor) -> Tensor:
    """torch's own is not vectorised on CPUs, and would be a tenth of the time to score."""
    if x.requires_grad:
        return x.asinh()
    return (x.square() + 1).sqrt_().add_(x.abs()).log_().copysign_(x)


class ChainDensity(Density):
    """log p(x) = log mean over members of prod_j p(x_j | earlier columns).

    Args:
        orders: For each member, the features from first to last. A gate precedes its number.
        activation: A key of :data:`~ddde.density.made.ACTIVATIONS`.
        knots: The critic's knots a column; 0 leaves the reference alone.
        bins: The bins of each column's histogram.
        ramps: The piecewise-linear quantile inputs a column.
    """

    degree: Tensor
    edges: Tensor
    mean: Tensor
    slopes: Tensor
    spread: Tensor

    def __init__(
        self,
        layout: Layout,
        orders: Sequence[Sequence[int]],
        width: int = 128,
        blocks: int = 1,
        components: int = 3,
        knots: int = 12,
        bins: int = 64,
        ramps: int = 8,
        dropout: float = 0.0,
        activation: str = "silu",
    ) -> None:
        super().__init__(
            layout,
            orders=[list(order) for order in orders],
            width=width,
            blocks=blocks,
            components=components,
            knots=knots,
            bins=bins,
            ramps=ramps,
            dropout=dropout,
            activation=activation,
        )
        self.orders = orders
        self.components = components
        self.ramps = ramps
        self.per_column = 3 * components + 1 + knots
        members = len(orders)
        numbers = len(layout.numeric)
        rank = torch.tensor(orders).argsort(1)
        number_rank = rank[:, layout.numeric]
        level_rank = rank[:, layout.categorical[layout.level_owner]]
        degree = torch.arange(width) * max(len(layout) - 1, 1) // width
        self.register_buffer("degree", degree, persistent=False)
        inputs = torch.cat([number_rank.repeat(1, ramps + 2), level_rank], 1)
        self.trunk = MaskedTrunk(inputs, degree, blocks, dropout, activation)
        tiles = [
            (slice(member, member + 1), slice(column, None, numbers), slice(units))
            for member, seen in enumerate(torch.searchsorted(degree, number_rank).tolist())
            for column, units in enumerate(seen)
            if units
        ]
        self.numbers = MaskedLinear(
            (number_rank.repeat(1, self.per_column)[..., None] > degree) / self.trunk.scale, tiles
        )
        self.levels = MaskedLinear((level_rank[..., None] > degree) / self.trunk.scale)
        self.skip = MaskedLinear(number_rank[..., None] > number_rank[:, None])
        self.register_buffer("edges", torch.zeros(numbers, bins + 1))
        self.register_buffer("mean", torch.zeros(numbers, 1))
        self.register_buffer("slopes", torch.zeros(members, numbers, numbers))
        self.register_buffer("spread", torch.ones(members, numbers, 1))

    @torch.no_grad()
    def initialise(self, x: Tensor, generator: torch.Generator) -> None:
        """Start from the rows' histograms, level frequencies and linear regressions."""
        layout = self.layout
        k = self.components
        self.trunk.reset(generator)
        self.levels.bias.copy_((layout.one_hot(x).sum(0) + 0.5).div(len(x)).log()[:, None])
        if not len(layout.numeric):
            return
        step = layout.step[layout.numeric]
        values = layout.numbers(layout.jitter(x, self.rand(generator, *x.shape)))
        spread_out = layout.numbers(x) + step * (self.rand(generator, *values.shape) - 0.5)
        Histogram(self.edges).fit(spread_out.where(layout.active(x)[:, layout.numeric], torch.nan))
        rank = torch.tensor(self.orders).argsort(1)[:, layout.numeric]
        self.mean, self.slopes, self.spread = sequential_regression(values, rank.argsort(1), step)
        starting_outputs(self.numbers.bias.view(len(self.orders), self.per_column, -1), k)

    def _inputs(self, values: Tensor, residual: Tensor, columns: slice = slice(None)) -> Tensor:
        """Network inputs (members, ramps + 2, columns, rows) from values (columns, rows)."""
        ramps = Histogram(self.edges[columns]).ramps(values, self.ramps)
        shared = (part.expand(len(residual), -1, -1, -1) for part in (_asinh(values)[None], ramps))
        return torch.cat([_asinh(residual)[:, None], *shared], 1)

    def column_log_probs(self, x: Tensor) -> Tensor:
        """log p(x_j | earlier) for every member and feature, (members, d, n)."""
        layout = self.layout
        members = len(self.orders)
        values = layout.numbers(x).T.contiguous()
        with torch.autocast(x.device.type, enabled=False):
            centre = self.mean + self.slopes @ (values - self.mean)
        residual = ((values - centre) / self.spread).clamp(-30, 30)
        inputs = self._inputs(values, residual).flatten(1, 2)
        if layout.total_levels:
            inputs = torch.cat([inputs, layout.one_hot(x).T.expand(members, -1, -1)], 1)
        hidden = self.trunk(inputs)
        by_column = x.new_zeros(members, len(layout), x.shape[0])
        if len(layout.numeric):
            outputs = self.numbers(hidden).float().unflatten(1, (self.per_column, -1))
            centre = centre + self.spread * self.skip(residual).float()
            by_column[:, layout.numeric] = self._number_log_probs(x, values, outputs, centre)
        if layout.total_levels:
            f = self.levels(hidden).float().clamp(-LOGIT_LIMIT, LOGIT_LIMIT).exp()
            total = f.new_zeros(members, len(layout.categorical), x.shape[0])
            total = total.index_add(1, layout.level_owner, f)
            chosen = f.gather(1, layout.level_index(x).T.expand(members, -1, -1))
            by_column[:, layout.categorical] = (chosen / total).log().to(x.dtype)
        return by_column * layout.active(x).T

    def _number_log_probs(
        self, x: Tensor, values: Tensor, outputs: Tensor, centre: Tensor
    ) -> Tensor:
        layout = self.layout
        step, whole = layout.grid
        if whole is not None:
            # A count's cell is a difference of two nearly equal numbers, so scoring uses float64.
            outputs = outputs.to(x.dtype)
            values = values.to(x.dtype)
        head = ColumnHead(outputs, centre, self.spread, Histogram(self.edges), self.components)
        density = head.likelihood(head.histogram.cell_ends(values, step, whole), step, whole)
        floor = tails.log_prob(layout.exact_numbers(x).T.contiguous(), step, whole)
        floor += math.log(FLOOR_SHARE)
        mixed = floor.to(density.dtype).exp().add(density, alpha=1 - FLOOR_SHARE).clamp_min(1e-30)
        # Where the network's density has underflowed, only the floor counts.
        return mixed.log().to(x.dtype).where(density > 1e-12, floor)

    def decompose(self, x: Tensor) -> tuple[Tensor, Tensor]:
        by_column = self.column_log_probs(x)
        return log_mean(by_column.sum(1)), by_column

    def sample(self, count: int, generator: torch.Generator) -> Tensor:
        members = torch.randint(len(self.orders), (count,), generator=generator)
        blocks = [
            rows
            for member in members.unique()
            for rows in (members == member).nonzero()[:, 0].split(SAMPLE_BLOCK)
        ]
        # A generator for each block, so that the draws do not depend on which thread runs first.
        seed = int(torch.randint(2**62, (), generator=generator))

        def draw(rows: Tensor) -> Tensor:
            own = torch.Generator().manual_seed(seed + int(rows[0]))
            return self._sample_member(int(members[rows[0]]), len(rows), own)

        x = torch.empty(count, len(self.layout), device=self.device)
        x[torch.cat(blocks)] = torch.cat(side_by_side(draw, blocks, self.device))
        return x

    def _sample_member(self, member: int, count: int, generator: torch.Generator) -> Tensor:
        layout = self.layout
        numbers = len(self.layout.numeric)
        x = self.mean.new_zeros(len(layout), count)
        inputs = x.new_zeros(self.trunk.first.mask.shape[2], count)
        number_inputs = inputs[: (self.ramps + 2) * numbers].view(self.ramps + 2, numbers, count)
        centred, residual = x.new_zeros(2, numbers, count)
        cache = x.new_zeros(len(self.trunk.layers) + 1, len(self.degree), count)
        ready = 0
        for rank, index in enumerate(self.orders[member]):
            units = slice(ready, ready := int((self.degree < rank).sum()))
            self.trunk.extend(member, inputs, units, cache)
            hidden = cache[-1, :ready]
            if layout.features[index].levels:
                levels = (layout.categorical[layout.level_owner] == index).nonzero()[:, 0]
                logits = self.levels.part(member, levels, hidden).clamp(-LOGIT_LIMIT, LOGIT_LIMIT)
                level = (logits.softmax(0).cumsum(0)[:-1] < self.rand(generator, count)).sum(0)
                inputs[(self.ramps + 2) * numbers :].scatter_(0, levels[level][None], 1.0)
                x[index] = level
                continue
            j = int((layout.numeric == index).nonzero())
            column = slice(j, j + 1)
            outputs = self.numbers.part(member, slice(j, None, numbers), hidden)
            linear = self.mean[j] + self.slopes[member, column] @ centred
            spread = self.spread[member, column]
            centre = linear + spread * self.skip.part(member, column, residual)
            histogram = Histogram(self.edges[column])
            head = ColumnHead(
                outputs[None, :, None], centre[None], spread[None], histogram, self.components
            )
            from_floor, place = self.rand(generator, 2, count)
            drawn = head.sample(generator).where(from_floor > FLOOR_SHARE, tails.quantile(place))
            x[index] = layout.settle(index, drawn, x.T)
            centred[j] = x[index] - self.mean[j]
            residual[column] = ((x[index] - linear) / spread).clamp(-30, 30)
            seen = self._inputs(x[index][None], residual[None, column], column)
            number_inputs[:, column] = seen[0]
        return x.T
