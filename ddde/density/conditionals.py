"""p(x_j | whichever other cells are known), for every j in one pass.

Each cell is embedded, an unknown one by a vector of its own. Cell j's network sees a weighted sum
of the *other* embeddings, so the cost is linear in the number of columns. Its output drives the head of
:mod:`ddde.density.column_head`, centred and scaled by :mod:`ddde.density.linear`, so every
conditional is the paper's bound in one dimension and is exactly normalised.

A *cell* is a category, or a number together with its gate. A blank cell counts as unknown.
"""

import math
from collections.abc import Sequence
from itertools import groupby
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding, hardswish, one_hot, pad

from ddde.density import tails
from ddde.density.by_level import LevelEffects
from ddde.density.cell import NumberCell
from ddde.density.column_head import ColumnHead, Histogram, starting_outputs
from ddde.density.features import Layout
from ddde.density.linear import LinearConditionals

ABSENT = -1e4
# Training takes this share of cells to be wrong, so that errors do not pull on the fit.
SLIPS = 0.02
# hardswish bends at ±3, so hidden units are kept about that large.
UNIT = 3.0
# Up to this many cells, weighing each against each costs less than the layers that follow.
MAX_HEEDED = 256
# A critic as quick as its reference would cut modes out of the histogram, which it can do only roughly.
CRITIC_PACE = 0.25
# A number's embedding is about as flexible as a category's with this many levels.
NUMBER_LEVELS = 6


def robust(right: Tensor, wrong: Tensor) -> Tensor:
    """log((1 - π) p + π g), from :meth:`Conditionals.log_probs`."""
    return torch.logaddexp(right + math.log1p(-SLIPS), wrong + math.log(SLIPS))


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
        blanks: For each feature, the level that stands for a blank, or -1.
        knots, components, bins, ramps: As for :class:`~ddde.density.chain.ChainDensity`.
        by_level: Whether there are :mod:`~ddde.density.by_level` effects; from format 5 on.
    """

    cell_of: Tensor
    order: Tensor
    blank: Tensor
    level_start: Tensor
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
        blanks: Sequence[int],
        width: int = 64,
        blocks: int = 2,
        components: int = 3,
        knots: int = 12,
        bins: int = 64,
        ramps: int = 8,
        by_level: bool = False,
    ) -> None:
        super().__init__()
        self.settings: dict[str, Any] = {"blanks": list(blanks), "width": width, "blocks": blocks}
        self.settings |= {"components": components, "knots": knots, "bins": bins, "ramps": ramps}
        self.settings["by_level"] = by_level
        self.layout, self.components, self.ramps = layout, components, ramps
        features, numbers = layout.features, len(layout.numeric)
        self.gates = [features[i].gate for i in layout.numeric.tolist()]
        plain = set(layout.categorical.tolist()) - set(self.gates)
        self.categories = sorted(plain, key=lambda i: (features[i].levels, i))
        self.states = max((features[gate].levels for gate in self.gates if gate >= 0), default=0)
        # Categories of like size are padded to one size, and share a batched product.
        self.batches = []
        for _, batch in groupby(self.categories, lambda i: features[i].levels.bit_length() // 3):
            sizes = [features[i].levels for i in batch]
            self.batches.append((len(sizes), max(sizes)))
        padded = [self.states] * numbers + [n for count, n in self.batches for _ in range(count)]
        starts = torch.tensor([0, *padded]).cumsum(0)
        level_start, absent = (
            torch.zeros(len(layout) + 1).long(),
            torch.full((sum(padded),), ABSENT),
        )
        for index, start in zip([*self.gates, *self.categories], starts.tolist(), strict=False):
            level_start[index] = start
            absent[start : start + (features[index].levels if index >= 0 else 0)] = 0
        cell_of = torch.tensor([feature.gate < 0 for feature in features]).cumsum(0) - 1
        for name, value in {
            "cell_of": cell_of,
            "order": cell_of[[*layout.numeric.tolist(), *self.categories]],
            "blank": torch.tensor([math.nan if level < 0 else level for level in blanks]),
            "level_start": level_start[:-1],
            "absent": absent,
            "pace": torch.tensor([1.0] * (3 * components + 1) + [CRITIC_PACE] * knots)[
                :, None, None
            ],
            "sizes": torch.tensor([0] * numbers + [features[i].levels for i in self.categories]),
        }.items():
            self.register_buffer(name, value, persistent=False)
        self.places = self.order.argsort().tolist()
        self.cells, self.per_column = len(self.order), 3 * components + 1 + knots
        self.register_buffer("edges", torch.zeros(numbers, bins + 1))
        self.register_buffer("counts", torch.zeros(len(absent)))
        self.register_buffer("log_share", torch.zeros(len(absent)))
        self.register_buffer("stretch", torch.ones(self.cells))
        self.register_buffer("stray", torch.full((self.cells,), SLIPS))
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
        """Which cells of rows (n, d) are neither blank nor novel, (n, cells)."""
        return self.by_cell((x.isnan() | (x == self.blank)).float()) == 0

    def by_cell(self, by_feature: Tensor) -> Tensor:
        total = by_feature.new_zeros(len(by_feature), self.cells)
        return total.index_add(1, self.cell_of, by_feature)

    def level_index(self, x: Tensor, features: Tensor | list[int]) -> Tensor:
        return x[:, features].nan_to_num(0.0).long() + self.level_start[features]

    @torch.no_grad()
    def initialise(self, x: Tensor, generator: torch.Generator) -> None:
        """Start from the rows' level frequencies and Gaussian regressions."""
        layout, weights, numbers = self.layout, self.weights, len(self.gates)
        width, share = weights["trunk"].shape[1], UNIT * self.cells**-0.5
        for name, size in {
            "number_in": share / math.sqrt(self.ramps / 4 + 1),
            "level_in": share / 2,
            "own": 0.3,
            "trunk": (3 * width) ** -0.5,
        }.items():
            weights[name].normal_(0, size, generator=generator)
        _, head_bias, level_bias = weights["bias"].split(self.biases)
        for index in layout.categorical.tolist():
            levels, start = layout.features[index].levels, int(self.level_start[index])
            counts = x[~x[:, index].isnan(), index].long().bincount(minlength=levels)
            self.counts[start : start + levels] = counts
            self.log_share[start : start + levels] = ((counts + 0.5) / (counts + 0.5).sum()).log()
        level_bias.copy_(self.log_share)
        if numbers:
            values, step = layout.numbers(x), layout.step[layout.numeric]
            ordinary = layout.active(x)[:, layout.numeric]
            spread_out = values + step * (torch.rand(values.shape, generator=generator) - 0.5)
            Histogram(self.edges).fit(spread_out.where(ordinary, torch.nan))
            known = self.known(x)[:, self.order]
            self.linear.fit(values, known[:, :numbers], ordinary, step)
            starting_outputs(head_bias.view(1, -1, numbers), self.components)
            if self.effects:
                centre, spread = self.linear(values, known[:, :numbers])
                counted, levels = values.where(ordinary, torch.nan), self._levels(x, known)
                explained = self.effects.fit(counted, centre, spread, step, levels)
                # The histogram pools all levels, so it starts with less weight the more they differ.
                head_bias.view(-1, numbers)[self.components] += (-explained.clamp_max(0.99)).log1p()

    def _levels(self, x: Tensor, known: Tensor) -> Tensor:
        return x[:, self.categories].where(known[:, len(self.gates) :], torch.nan)

    def _predicted(self, x: Tensor, values: Tensor, known: Tensor) -> tuple[Tensor, Tensor]:
        """Each number's centre and spread, (n, numbers)."""
        with torch.autocast(x.device.type, enabled=False):
            centre, spread = self.linear(values, known[:, : len(self.gates)])
            if self.effects:
                centre, spread = self.effects(centre, spread, self._levels(x, known))
        return centre, spread

    def _embedded(self, x: Tensor, values: Tensor, known: Tensor) -> Tensor:
        """(cells, n, width), from values (numbers, n) and known (cells, n)."""
        numbers, parts = len(self.gates), []
        if numbers:
            ramps = Histogram(self.edges).ramps(values, self.ramps).permute(1, 2, 0)
            inputs = [ramps, values.asinh()[..., None]]
            if self.states:
                state = pad(x, (0, 1))[:, self.gates].T.nan_to_num(0.0).long()
                inputs.append(one_hot(state, self.states))
            seen = known[:numbers, :, None]
            weight = self.weights["number_in"].unflatten(0, (numbers, -1))
            parts.append(torch.cat([torch.cat(inputs, 2) * seen, ~seen], 2) @ weight)
        if self.categories:
            table = self.weights["level_in"]
            level = self.level_index(x, self.categories).T - numbers * self.states
            unknown = torch.arange(len(table) - len(level), len(table), device=x.device)
            parts.append(embedding(level.where(known[numbers:], unknown[:, None]), table))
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

    def _hidden(
        self, embedded: Tensor, linear: Tensor, bias: Tensor, places: slice = slice(None)
    ) -> Tensor:
        """(cells, n, width), of the cells at ``places``.

        ``linear`` is each one's Gaussian prediction and a one, (cells, n, 3).
        """
        gain, own = self.weights["own"].unflatten(0, (self.cells, 4))[places].split([1, 3], 1)
        if self.cells <= MAX_HEEDED:
            others = (self._heed()[places] @ embedded.flatten(1)).view_as(embedded[places])
        else:
            others = embedded.sum(0) - embedded[places]
        # Scoring is a tenth faster in place, which neither autograd nor autocast allows.
        in_place = not (torch.is_grad_enabled() or torch.is_autocast_enabled(own.device.type))
        if in_place:
            hidden = others.mul_(1 + gain).baddbmm_(linear, own, alpha=UNIT).flatten(0, 1)
        else:
            hidden = torch.baddbmm(others * (1 + gain), linear, own, alpha=UNIT).flatten(0, 1)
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
        numbers, known = len(self.gates), known[:, self.order]
        values = self.layout.numbers(x).to(self.edges.dtype)
        centre, spread = (part.T for part in self._predicted(x, values, known))
        linear = torch.stack([centre.asinh(), spread.log() / 2], 2)
        linear = pad(pad(linear, (0, 0, 0, 0, 0, len(self.categories))), (0, 1), value=1.0)
        trunk_bias, head_bias, level_bias = self.weights["bias"].split(self.biases)
        hidden = self._hidden(self._embedded(x, values.T, known.T), linear, trunk_bias).mT
        hidden_by_batch = hidden.split([numbers, *(count for count, _ in self.batches)])
        width = hidden.shape[1]
        weight = self.weights["number_out"].view(numbers, self.per_column + self.states, width)
        head, gates = (
            (weight / UNIT @ hidden_by_batch[0]).float().split([self.per_column, self.states], 1)
        )
        sizes = [count * levels for count, levels in self.batches]
        logits = [gates] + [
            (weight.view(len(part), -1, width) / UNIT @ part).float()
            for weight, part in zip(
                self.weights["level_out"].split(sizes), hidden_by_batch[1:], strict=True
            )
        ]
        biases = (level_bias + self.absent).split([numbers * self.states, *sizes])
        log_levels = [
            (part + bias.view(*part.shape[:2], 1)).log_softmax(1).flatten(0, 1)
            for part, bias in zip(logits, biases, strict=True)
        ]
        head = (head_bias.view(self.per_column, numbers, 1) + head.transpose(0, 1)) * self.pace
        head = head.contiguous()
        return Outputs(head[None], centre[None], spread[None], torch.cat(log_levels))

    def of_cell(self, x: Tensor, known: Tensor, cell: int) -> Tensor:
        """:meth:`parameters_of` one cell, without the work for the others."""
        numbers, place, known = len(self.gates), self.places[cell], known[:, self.order]
        values = self.layout.numbers(x).to(self.edges.dtype)
        linear, ends = pad(values.new_zeros(len(x), 2), (0, 1), value=1.0), []
        if place < numbers:
            ends = [part[None, :, place] for part in self._predicted(x, values, known)]
            linear[:, 0], linear[:, 1] = ends[0][0].asinh(), ends[1][0].log() / 2
        trunk_bias, head_bias, level_bias = self.weights["bias"].split(self.biases)
        embedded, one = self._embedded(x, values.T, known.T), slice(place, place + 1)
        hidden, levels = (
            self._hidden(embedded, linear[None], trunk_bias, one)[0].T / UNIT,
            self.levels_of(cell),
        )
        if place >= numbers:
            weight = self.weights["level_out"][levels.start - numbers * self.states :][
                : levels.stop - levels.start
            ]
            return torch.log_softmax(weight @ hidden + level_bias[levels, None], 0)
        weight = self.weights["number_out"].unflatten(0, (numbers, -1))[place]
        head, gates = (weight @ hidden).split([self.per_column, self.states])
        head = (head + head_bias.view(-1, numbers)[:, place, None]) * self.pace[:, 0]
        gates = (gates[: levels.stop - levels.start] + level_bias[levels, None]).log_softmax(0)
        return torch.cat([gates, head, *ends])

    def head(self, outputs: Outputs) -> ColumnHead:
        # A head overwrites its outputs unless they need a gradient.
        own = outputs.head if outputs.head.requires_grad else outputs.head.clone()
        return ColumnHead(
            own, outputs.centre, outputs.spread, Histogram(self.edges), self.components
        )

    def number_log_probs(self, head: ColumnHead, x: Tensor) -> tuple[Tensor, Tensor]:
        """:meth:`log_probs` of the numbers without their gates, (numbers, n)."""
        layout, histogram = self.layout, head.histogram
        values = layout.numbers(x).T.contiguous().to(head.offset.dtype)
        step, whole = layout.step[layout.numeric, None], layout.whole[layout.numeric, None]
        density, usual = head.density(values)[0], histogram.at(values)[1]
        if layout.has_counts:
            above, below = values + step / 2, values - step / 2
            density = ((head.cdf(above) - head.cdf(below))[0] / step).where(whole, density)
            usual = ((histogram.at(above)[0] - histogram.at(below)[0]) / step).where(whole, usual)
        broad = tails.log_prob(layout.exact_numbers(x).T, step, None)
        return density.clamp_min(1e-30).log(), torch.logaddexp(usual.log(), broad) - math.log(2)

    def log_probs(self, outputs: Outputs, x: Tensor) -> tuple[Tensor, Tensor]:
        """Of each cell of x, (n, cells): log p under the outputs, and log g for a wrong cell.

        g is the column's own distribution; for a number, half of it is heavy tails.
        """
        layout = self.layout
        right, wrong = (x.new_zeros(len(layout), len(x)) for _ in range(2))
        if len(layout.numeric):
            head = self.head(outputs._replace(head=outputs.head.to(x.dtype)))
            right[layout.numeric], wrong[layout.numeric] = self.number_log_probs(head, x)
        if layout.total_levels:
            index = self.level_index(x, layout.categorical).T
            right[layout.categorical] = outputs.log_levels.gather(0, index).to(x.dtype)
            wrong[layout.categorical] = self.log_share[index].to(x.dtype)
        active = layout.active(x)
        return self.by_cell(right.T * active), self.by_cell(wrong.T * active)

    def levels_of(self, cell: int) -> slice:
        """The rows of ``log_levels`` that belong to a cell's gate or category."""
        index = [*self.gates, *self.categories][self.places[cell]]
        start = int(self.level_start[index])
        return slice(start, start + (self.layout.features[index].levels if index >= 0 else 0))

    def parameters_of(self, outputs: Outputs, cell: int, rows: Any) -> Tensor:
        """All that describes one cell on some rows: its levels, then any head, centre and spread."""
        parts, place = [outputs.log_levels[self.levels_of(cell)]], self.places[cell]
        if place < len(self.gates):
            parts += [outputs.head[0, :, place], outputs.centre[:, place], outputs.spread[:, place]]
        return torch.cat(parts)[:, rows]

    def chances(self, cell: int, parameters: Tensor) -> Tensor:
        """The calibrated probability of each level or gate state, (levels, n)."""
        broad = self.log_share[self.levels_of(cell), None].cpu().double().exp()
        if not len(broad):
            return broad.new_ones(1, parameters.shape[1])
        return parameters[: len(broad)].double().exp().lerp(broad, float(self.stray[cell]))

    def number(self, cell: int, parameters: Tensor) -> NumberCell:
        return NumberCell(
            parameters[-self.per_column - 2 :],
            self.edges[self.places[cell], None].cpu().float(),
            self.components,
            float(self.stretch[cell]),
        )
