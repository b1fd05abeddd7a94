"""p(x_j | whichever other cells are known), for every j in one pass.

Each cell is embedded, an unknown one by a vector of its own. Cell j's network sees a weighted sum
of the *other* embeddings, so the cost is linear in the number of columns. Its output drives the head of
:mod:`ddde.density.column_head`, centred and scaled by :mod:`ddde.density.linear`, so every
conditional is the paper's bound in one dimension and is exactly normalised.

A *cell* is a category, or a number together with its gate. A missing cell counts as unknown.
"""

import math
from collections.abc import Sequence
from functools import reduce
from itertools import groupby
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import hardswish, pad

from ddde.density import column_association, tails
from ddde.density.bound import log_mix
from ddde.density.calibrated_head import CalibratedHead
from ddde.density.category_effects import LevelEffects
from ddde.density.column_head import ColumnHead, Histogram, Points, over_cells, starting_outputs
from ddde.density.features import Layout
from ddde.density.linear import LinearConditionals
from ddde.density.made import UNIT

ABSENT = -1e4
# Training takes this share of cells to be wrong, so that errors do not pull on the fit.
ERROR_RATE = 0.02
# Up to this many cells, weighing each against each costs less than the layers that follow.
MAX_HEEDED = 256
# A critic as quick as its reference would cut modes out of the histogram, which it can do only roughly.
CRITIC_PACE = 0.25
# A number's embedding is about as flexible as a category's with this many levels.
NUMBER_LEVELS = 6


def robust(right: Tensor, wrong: Tensor) -> Tensor:
    """log((1 - π) p + π g), from :meth:`Conditionals.log_probs`."""
    return log_mix(wrong, right, ERROR_RATE)


def _read_out(weight: Tensor, hidden: Tensor) -> Tensor:
    """Outputs (cells, k, n) from each cell's own weights (cells, k, width) and units (cells, n, width)."""
    # With the units as the first factor, their gradient comes out in their own memory order.
    return torch.bmm(hidden, weight.mT / UNIT).mT.float()


class Inputs(NamedTuple):
    """What the network is given of n rows. None of it depends on the weights.

    Attributes:
        numbers: Each number's features, which say so if it is unknown, (numbers, n, features).
        levels: Each category's row in the table of embeddings, (categories, n).
        linear: Each cell's Gaussian prediction and a one, (cells, n, 3).
        centre, spread: That prediction of each number, (numbers, n).
    """

    numbers: Tensor
    levels: Tensor
    linear: Tensor
    centre: Tensor
    spread: Tensor


class Targets(NamedTuple):
    """The cells whose likelihood is asked for, in n rows. None of it depends on the weights.

    Attributes:
        ends: Of the numbers, from :meth:`Histogram.cell_ends`.
        levels: The row in ``log_levels`` of each number's gate and of each category, (cells, n).
        has_level, has_number: Whether the level, and the number, add a term, (cells, n).
        wrong: log g, the likelihood of each cell if it is wrong, (cells, n).
    """

    ends: Points
    levels: Tensor
    has_level: Tensor
    has_number: Tensor
    wrong: Tensor


class Outputs(NamedTuple):
    """The network's verdict on n rows. Rows come last.

    Attributes:
        head: (1, parameters, numbers, n), for a :class:`ColumnHead`.
        centre, spread: (1, numbers, n), likewise.
        log_levels: The log-probability of each level of each gate and category, (padded levels, n).
    """

    head: Tensor
    centre: Tensor
    spread: Tensor
    log_levels: Tensor


class Conditionals(nn.Module):
    """Cells are numbered as the layout has them. Inside, numbers come first, then categories by size.

    Args:
        missing_levels: For each feature, the level that stands for a missing value, or -1.
        knots, components, bins, ramps: As for :class:`~ddde.density.chain.ChainDensity`.
        by_level: Whether there are :mod:`~ddde.density.category_effects` effects; from format 5 on.
    """

    cell_of: Tensor
    order: Tensor
    missing_level: Tensor
    level_start: Tensor
    with_levels: Tensor
    absent: Tensor
    pace: Tensor
    sizes: Tensor
    edges: Tensor
    counts: Tensor
    log_share: Tensor
    stretch: Tensor
    stray: Tensor

    def __init__(
        self,
        layout: Layout,
        missing_levels: Sequence[int],
        width: int = 64,
        blocks: int = 2,
        components: int = 3,
        knots: int = 12,
        bins: int = 64,
        ramps: int = 8,
        by_level: bool = False,
    ) -> None:
        super().__init__()
        self.settings: dict[str, Any] = {
            "missing_levels": list(missing_levels),
            "width": width,
            "blocks": blocks,
        }
        self.settings |= {"components": components, "knots": knots, "bins": bins, "ramps": ramps}
        self.settings["by_level"] = by_level
        self.layout = layout
        self.components = components
        self.ramps = ramps
        features = layout.features
        numbers = len(layout.numeric)
        self.gates = [features[i].gate for i in layout.numeric.tolist()]
        plain = set(layout.categorical.tolist()) - layout.gates
        self.categories = sorted(plain, key=lambda i: (features[i].levels, i))
        self.states = max((features[gate].levels for gate in layout.gates), default=0)
        # Categories of like size are padded to one size, and share a batched product.
        self.batches = []
        for _, batch in groupby(self.categories, lambda i: features[i].levels.bit_length() // 3):
            sizes = [features[i].levels for i in batch]
            self.batches.append((len(sizes), max(sizes)))
        padded = [self.states] * numbers + [n for count, n in self.batches for _ in range(count)]
        starts = torch.tensor([0, *padded]).cumsum(0)
        level_start = torch.zeros(len(layout) + 1).long()
        absent = torch.full((sum(padded),), ABSENT)
        for index, start in zip([*self.gates, *self.categories], starts.tolist(), strict=False):
            level_start[index] = start
            absent[start : start + (features[index].levels if index >= 0 else 0)] = 0
        cell_of = torch.tensor([feature.gate < 0 for feature in features]).cumsum(0) - 1
        pace = torch.tensor([1.0] * (3 * components + 1) + [CRITIC_PACE] * knots)
        for name, value in {
            "cell_of": cell_of,
            "order": cell_of[[*layout.numeric.tolist(), *self.categories]],
            "missing_level": torch.tensor(
                [math.nan if level < 0 else level for level in missing_levels]
            ),
            "level_start": level_start[:-1],
            # A list as an index would be copied to a GPU at every use.
            "with_levels": torch.tensor([*self.gates, *self.categories], dtype=torch.long),
            "absent": absent,
            "pace": pace[:, None, None],
            "sizes": torch.tensor([0] * numbers + [features[i].levels for i in self.categories]),
        }.items():
            self.register_buffer(name, value, persistent=False)
        self.places = self.order.argsort().tolist()
        self.cells = len(self.order)
        self.per_column = len(pace)
        self.register_buffer("edges", torch.zeros(numbers, bins + 1))
        self.register_buffer("counts", torch.zeros(len(absent)))
        self.register_buffer("log_share", torch.zeros(len(absent)))
        self.register_buffer("stretch", torch.ones(self.cells))
        self.register_buffer("stray", torch.full((self.cells,), ERROR_RATE))
        self.linear = LinearConditionals(numbers)
        self.effects = LevelEffects(numbers) if by_level and numbers and plain else None
        levels = len(absent) - numbers * self.states
        shapes = {
            "number_in": (numbers * (ramps + 2 + self.states), width),
            "level_in": (levels + len(self.categories), width),
            "own": (4 * self.cells, width),
            "heed": (self.cells**2 * (self.cells <= MAX_HEEDED),),
            "trunk": (2 * blocks, width, width),
            "number_out": (numbers * (self.per_column + self.states), width),
            "level_out": (levels, width),
        }
        # Few tensors, because the optimiser's cost is mostly by the tensor.
        self.biases = [2 * blocks * width, numbers * self.per_column, len(absent)]
        self.weights = nn.ParameterDict(
            {
                # DDP waits for a gradient from every trainable parameter, even an empty one.
                name: nn.Parameter(torch.zeros(shape), requires_grad=shape[0] > 0)
                for name, shape in (shapes | {"bias": (sum(self.biases),)}).items()
            }
        )

    @property
    def device(self) -> torch.device:
        return self.edges.device

    def known(self, x: Tensor) -> Tensor:
        """Which cells of rows (n, d) are neither missing nor novel, (n, cells)."""
        return self.by_cell((x.isnan() | (x == self.missing_level)).float()) == 0

    def by_cell(self, by_feature: Tensor) -> Tensor:
        total = by_feature.new_zeros(len(by_feature), self.cells)
        return total.index_add(1, self.cell_of, by_feature)

    def level_index(self, x: Tensor, features: Tensor) -> Tensor:
        return x[:, features].nan_to_num(0.0).long() + self.level_start[features]

    @torch.no_grad()
    def initialise(self, x: Tensor, generator: torch.Generator) -> None:
        """Start from the rows' level frequencies, Gaussian regressions and mutual information."""
        layout = self.layout
        weights = self.weights
        numbers = len(self.gates)
        width = weights["trunk"].shape[1]
        share = UNIT * self.cells**-0.5
        for name, size in {
            "number_in": share / math.sqrt(self.ramps / 4 + 1),
            "level_in": share / 2,
            "own": 0.3,
            "trunk": (3 * width) ** -0.5,
        }.items():
            weights[name].normal_(0, size, generator=generator)
        _, head_bias, level_bias = weights["bias"].split(self.biases)
        for index in layout.categorical.tolist():
            levels = layout.features[index].levels
            start = int(self.level_start[index])
            counts = x[~x[:, index].isnan(), index].long().bincount(minlength=levels)
            self.counts[start : start + levels] = counts
            self.log_share[start : start + levels] = ((counts + 0.5) / (counts + 0.5).sum()).log()
        level_bias.copy_(self.log_share)
        self._initialise_links(x[: column_association.MAX_ROWS], generator)
        if numbers:
            values = layout.numbers(x)
            step = layout.step[layout.numeric]
            ordinary = layout.active(x)[:, layout.numeric]
            spread_out = values + step * (torch.rand(values.shape, generator=generator) - 0.5)
            Histogram(self.edges).fit(spread_out.where(ordinary, torch.nan))
            known = self.known(x)[:, self.order]
            self.linear.fit(values, known[:, :numbers], ordinary, step)
            starting_outputs(head_bias.view(1, -1, numbers), self.components)
            if self.effects:
                centre, spread = self.linear(values, known[:, :numbers])
                counted = values.where(ordinary, torch.nan)
                levels = self._levels(x, known)
                explained = self.effects.fit(counted, centre, spread, step, levels)
                # The histogram pools all levels, so it starts with less weight the more they differ.
                head_bias.view(-1, numbers)[self.components] += (-explained.clamp_max(0.99)).log1p()

    def _initialise_links(self, x: Tensor, generator: torch.Generator) -> None:
        if self.cells > MAX_HEEDED:
            return
        known = self.known(x)[:, self.order]
        codes = column_association.discretised(self.layout.numbers(x), x[:, self.categories], known)
        links = column_association.starting_links(codes, generator)
        self.weights["heed"].copy_((links.flatten() - 1) / 2)

    def _levels(self, x: Tensor, known: Tensor) -> Tensor:
        count = len(self.gates)
        return x[:, self.with_levels[count:]].where(known[:, count:], torch.nan)

    def inputs(self, x: Tensor, known: Tensor) -> Inputs:
        """Encode rows (n, d) for the network, and hide the cells (n, cells) that are not ``known``."""
        count = len(self.gates)
        known = known[:, self.order]
        values = self.layout.numbers(x).to(self.edges.dtype)
        with torch.autocast(x.device.type, enabled=False):
            centre, spread = self.linear(values, known[:, :count])
            if self.effects:
                centre, spread = self.effects(centre, spread, self._levels(x, known))
        centre = centre.T.contiguous()
        spread = spread.T.contiguous()
        linear = values.new_zeros(self.cells, len(x), 3)
        linear[:count, :, 0] = centre.asinh()
        linear[:count, :, 1] = spread.log() / 2
        linear[:, :, 2] = 1

        ramps = Histogram(self.edges).ramps(values.T, self.ramps).permute(1, 2, 0)
        features = [ramps, values.T.asinh()[..., None]]
        if self.states:
            state = pad(x, (0, 1))[:, self.with_levels[:count]].T.nan_to_num(0.0).long()
            features.append(state[..., None] == torch.arange(self.states, device=x.device))
        seen = known.T[:count, :, None]
        numbers = torch.cat([torch.cat(features, 2) * seen, ~seen], 2)

        # The last rows of the table of embeddings stand for each category being unknown.
        rows = len(self.weights["level_in"])
        unknown = torch.arange(rows - len(self.categories), rows, device=x.device)
        levels = self.level_index(x, self.with_levels[count:]).T - count * self.states
        levels = levels.where(known.T[count:], unknown[:, None])
        return Inputs(numbers, levels, linear, centre, spread)

    def _embedded(self, inputs: Inputs) -> Tensor:
        """Each cell's embedding, (cells, n, width)."""
        parts = []
        if self.gates:
            weight = self.weights["number_in"].unflatten(0, (len(self.gates), -1))
            parts.append(torch.bmm(inputs.numbers, weight))
        if self.categories:
            table = self.weights["level_in"]
            chosen = table.index_select(0, inputs.levels.flatten())
            parts.append(chosen.view(*inputs.levels.shape, -1))
        return torch.cat(parts) if len(parts) > 1 else parts[0]

    def _heed(self) -> Tensor:
        """How much each cell's network takes of each other cell's embedding, (cells, cells)."""
        heed: Tensor = 1 + 2 * self.weights["heed"].view(self.cells, -1)
        return heed.mul(1 - torch.eye(self.cells, device=heed.device))

    def complexity(self) -> Tensor:
        """The sum of |heed|, weighted by the two cells' sizes. Its price makes unrelated columns drop out."""
        if self.cells > MAX_HEEDED:
            return self.edges.new_zeros(())
        size = (self.sizes / NUMBER_LEVELS).clamp_min(1).sqrt()
        return (size[:, None] * (self._heed().square() + 1e-3).sqrt() * size).sum()

    def _hidden(self, inputs: Inputs, bias: Tensor, place: int | None = None) -> Tensor:
        """The last hidden layer of every cell, or of the one at ``place``, (cells, n, width)."""

        def chosen(by_cell: Tensor) -> Tensor:
            return by_cell if place is None else by_cell[place, None]

        embedded = self._embedded(inputs)
        linear = chosen(inputs.linear)
        gain, own = chosen(self.weights["own"].unflatten(0, (self.cells, 4))).split([1, 3], 1)
        if self.cells <= MAX_HEEDED:
            others = (chosen(self._heed()) @ embedded.flatten(1)).view(-1, *embedded.shape[1:])
        else:
            others = embedded.sum(0) - chosen(embedded)
        # Scoring is a tenth faster in place, which neither autograd nor autocast allows.
        in_place = not (torch.is_grad_enabled() or torch.is_autocast_enabled(own.device.type))
        if in_place:
            hidden = others.mul_(1 + gain).baddbmm_(linear, own, alpha=UNIT).flatten(0, 1)
        else:
            hidden = torch.baddbmm(others * (1 + gain), linear, own * UNIT).flatten(0, 1)
        layers = [*zip(self.weights["trunk"], bias.view(-1, hidden.shape[1]), strict=True)]
        for (inner, inner_bias), (outer, outer_bias) in zip(layers[::2], layers[1::2], strict=True):
            within = hardswish(torch.addmm(inner_bias, hardswish(hidden), inner.T), in_place)
            if in_place:
                hidden.addmm_(within, outer.T).add_(outer_bias)
            else:
                hidden = hidden + torch.addmm(outer_bias, within, outer.T)
        return hardswish(hidden, in_place).view_as(others)

    def forward(self, x: Tensor, known: Tensor) -> Outputs:
        """Every cell's conditional, given the other cells of its row that are ``known``, (n, cells)."""
        return self.outputs(self.inputs(x, known))

    def outputs(self, inputs: Inputs) -> Outputs:
        numbers = len(self.gates)
        trunk_bias, head_bias, level_bias = self.weights["bias"].split(self.biases)
        hidden = self._hidden(inputs, trunk_bias)
        width = hidden.shape[2]
        of_numbers, *of_batches = hidden.split([numbers, *(count for count, _ in self.batches)])
        weight = self.weights["number_out"].view(numbers, self.per_column + self.states, width)
        head, gates = _read_out(weight, of_numbers).split([self.per_column, self.states], 1)
        head = (head_bias.view(self.per_column, numbers, 1) + head.transpose(0, 1)) * self.pace

        sizes = [count * levels for count, levels in self.batches]
        logits = [gates] + [
            _read_out(weight.view(len(part), -1, width), part)
            for weight, part in zip(self.weights["level_out"].split(sizes), of_batches, strict=True)
        ]
        biases = (level_bias + self.absent).split([numbers * self.states, *sizes])
        log_levels = [
            (part + bias.view(*part.shape[:2], 1)).log_softmax(1).flatten(0, 1)
            for part, bias in zip(logits, biases, strict=True)
        ]
        centre = inputs.centre[None]
        spread = inputs.spread[None]
        return Outputs(head.contiguous()[None], centre, spread, torch.cat(log_levels))

    def of_cell(self, x: Tensor, known: Tensor, cell: int) -> Tensor:
        """Return all that describes one cell, (parameters, n): its levels, then any head, centre and spread.

        The layers of the other cells are not computed.
        """
        numbers = len(self.gates)
        place = self.places[cell]
        inputs = self.inputs(x, known)
        levels = self.levels_of(cell)
        trunk_bias, head_bias, level_bias = self.weights["bias"].split(self.biases)
        hidden = self._hidden(inputs, trunk_bias, place)[0].T / UNIT
        if place >= numbers:
            first = levels.start - numbers * self.states
            weight = self.weights["level_out"][first : first + levels.stop - levels.start]
            return torch.log_softmax(weight @ hidden + level_bias[levels, None], 0)
        weight = self.weights["number_out"].unflatten(0, (numbers, -1))[place]
        head, gates = (weight @ hidden).split([self.per_column, self.states])
        head = (head + head_bias.view(-1, numbers)[:, place, None]) * self.pace[:, 0]
        gates = (gates[: levels.stop - levels.start] + level_bias[levels, None]).log_softmax(0)
        return torch.cat([gates, head, inputs.centre[place, None], inputs.spread[place, None]])

    def of_all_cells(self, x: Tensor, known: Tensor) -> Tensor:
        """Return what describes every cell, (parameters of all, n). :meth:`part_of` picks one cell's out."""
        outputs = self(x, known)
        numbers = torch.cat([outputs.head[0], outputs.centre, outputs.spread]).transpose(0, 1)
        return torch.cat([outputs.log_levels, numbers.flatten(0, 1)])

    def part_of(self, all_cells: Tensor, cell: int) -> Tensor:
        """Return what :meth:`of_cell` would. For a category, the second slice is empty."""
        size = self.per_column + 2
        start = len(self.absent) + self.places[cell] * size
        return torch.cat([all_cells[self.levels_of(cell)], all_cells[start : start + size]])

    def head(self, outputs: Outputs) -> ColumnHead:
        # A head overwrites its outputs unless they need a gradient.
        own = outputs.head if outputs.head.requires_grad else outputs.head.clone()
        return ColumnHead(
            own, outputs.centre, outputs.spread, Histogram(self.edges), self.components
        )

    def _number_targets(self, x: Tensor, dtype: torch.dtype) -> tuple[Points, Tensor]:
        """The ends of the numbers' cells, and log g of the numbers, (numbers, n)."""
        step, whole = self.layout.grid
        values = self.layout.numbers(x).T.contiguous().to(dtype)
        ends = Histogram(self.edges).cell_ends(values, step, whole)
        usual = over_cells(ends.cdf, ends.pdf, step, whole)[0]
        broad = tails.log_prob(self.layout.exact_numbers(x).T, step, None)
        return ends, torch.logaddexp(usual.log(), broad) - math.log(2)

    def _number_log_likelihood(self, head: ColumnHead, ends: Points) -> Tensor:
        return head.likelihood(ends, *self.layout.grid).squeeze(0).clamp_min(1e-30).log()

    def number_log_probs(self, head: ColumnHead, x: Tensor) -> tuple[Tensor, Tensor]:
        """:meth:`log_probs` of the numbers without their gates, (numbers, n)."""
        ends, wrong = self._number_targets(x, head.offset.dtype)
        return self._number_log_likelihood(head, ends), wrong

    def targets(self, x: Tensor) -> Targets:
        """Prepare rows (n, d) as targets. g is the column's own distribution, half heavy tails for a number."""
        active = self.layout.active(x)
        # A number without a gate has -1 for it, which picks the column of padding.
        features = self.with_levels
        has_level = pad(active, (0, 1))[:, features].T
        has_number = pad(active[:, self.layout.numeric], (0, len(self.categories))).T
        levels = self.level_index(x, features).T.where(has_level, 0)
        ends, of_numbers = self._number_targets(x, x.dtype)
        wrong = pad(of_numbers, (0, 0, 0, len(self.categories))) * has_number
        if self.layout.total_levels:
            wrong = wrong + self.log_share[levels] * has_level
        return Targets(ends, levels, has_level, has_number, wrong)

    def log_likelihood(self, outputs: Outputs, targets: Targets) -> Tensor:
        """log p of each target, (cells, n), with the cells in the network's own order."""
        dtype = targets.wrong.dtype
        terms = []
        if self.gates:
            head = self.head(outputs._replace(head=outputs.head.to(dtype)))
            of_numbers = self._number_log_likelihood(head, targets.ends)
            terms.append(pad(of_numbers, (0, 0, 0, len(self.categories))) * targets.has_number)
        if self.layout.total_levels:
            of_levels = outputs.log_levels.gather(0, targets.levels).to(dtype)
            terms.append(of_levels * targets.has_level)
        return reduce(torch.add, terms)

    def log_probs(self, outputs: Outputs, x: Tensor) -> tuple[Tensor, Tensor]:
        """Return log p under the outputs, and log g for a wrong cell, for each cell of x, (n, cells)."""
        targets = self.targets(x)
        right = self.log_likelihood(outputs, targets)
        return right[self.places].T, targets.wrong[self.places].T

    def levels_of(self, cell: int) -> slice:
        """The rows of ``log_levels`` that belong to a cell's gate or category."""
        index = [*self.gates, *self.categories][self.places[cell]]
        start = int(self.level_start[index])
        return slice(start, start + (self.layout.features[index].levels if index >= 0 else 0))

    def chances(self, cell: int, parameters: Tensor) -> Tensor:
        """The calibrated probability of each level or gate state, (levels, n)."""
        broad = self.log_share[self.levels_of(cell), None].cpu().double().exp()
        if not len(broad):
            return broad.new_ones(1, parameters.shape[1])
        return parameters[: len(broad)].double().exp().lerp(broad, float(self.stray[cell]))

    def number(self, cell: int, parameters: Tensor) -> CalibratedHead:
        return CalibratedHead(
            parameters[-self.per_column - 2 :],
            self.edges[self.places[cell], None].cpu().float(),
            self.components,
            float(self.stretch[cell]),
        )
