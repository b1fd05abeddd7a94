"""The error model: how well each hypothesis explains a cell, that it is right or went wrong in some way.

With q each hypothesis's likelihood and π its prior rate, the odds that a cell y is wrong are

    sum over wrong hypotheses of π q(y) / sum over right hypotheses of π q(y).

Unlike surprise, -log p(y), this is small for a value that is rare but fits its row.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ddde import priors
from ddde.arrays import Array
from ddde.density.column_head import ColumnHead
from ddde.density.conditionals import Conditionals, Outputs

# What a recorded value would be the true one times.
FACTORS = (-1.0, 10.0, 100.0, 1000.0, 0.1, 0.01, 0.001)
RATES = torch.tensor(
    [
        priors.TYPICAL,
        priors.HEAVY_TAIL,
        priors.ARBITRARY,
        priors.FLIPPED_SIGN,
        *[priors.SHIFTED_DECIMAL] * (len(FACTORS) - 1),
    ]
)
# The hypotheses before FIRST_WRONG say that a cell is right. One for each factor follows ARBITRARY.
FIRST_WRONG = ARBITRARY = 2
FIRST_FACTOR = 3
NEVER = -200.0
# The factors cost most of the time, so the anomaly score tries them only on numbers with these odds.
SUSPECT = math.log(0.04)
MOST_TIMES_ITS_SHARE = 45
# A histogram's last bin counts as at most this many times the one before it.
WILD_BIN = 30
# For a level, the heavy tail is this share of the column's overall frequencies.
OUT_OF_PLACE = 0.1


def log_odds(log_likelihoods: Tensor, rates: Tensor) -> Tensor:
    """Return the log-odds of an error from log q (hypotheses, n, cells) and π (hypotheses, 1, cells or 1)."""
    joint = log_likelihoods + rates.log()
    return joint[FIRST_WRONG:].logsumexp(0) - joint[:FIRST_WRONG].logsumexp(0)


def novel_log_odds(novelty: Array) -> Array:
    """Return the log-odds of an error in cells of a kind that training never showed."""
    return np.where(novelty > 0, novelty + math.log(priors.ARBITRARY * priors.NEW_LEVEL), NEVER)


def _levels(network: Conditionals, outputs: Outputs, x: Tensor) -> Tensor:
    """log q of gates and categories under the first three hypotheses, (3, categorical features, n).

    A level seen c times could suit a new kind of row with chance 1 / (c + 1). One never seen is as
    likely as those seen once (Good and Turing).
    """
    layout = network.layout
    index = network.level_index(x, layout.categorical).T
    sizes = layout.level_owner.bincount()
    every = (
        torch.arange(layout.total_levels, device=x.device) - layout.level_start[layout.level_owner]
    )
    counts = network.counts[every + network.level_start[layout.categorical][layout.level_owner]]
    rows, once = (
        counts.new_zeros(len(sizes)).index_add(0, layout.level_owner, part.float())[:, None]
        for part in (counts, counts == 1)
    )
    seen = network.counts[index]
    share = network.log_share[index].exp()
    right = (seen * outputs.log_levels.gather(0, index).exp() + share) / (seen + 1)
    right = right.where(seen > 0, (once + 0.5) / (rows + 1))
    # Slips seldom repeat one value, so a level that recurs is never likely wrong for being rare.
    arbitrary = (
        ((share + 1 / sizes[:, None]) / 2)
        .minimum(MOST_TIMES_ITS_SHARE * share)
        .where(seen > 0, priors.NEW_LEVEL)
    )
    is_missing = (x == network.missing_level)[:, layout.categorical].T
    arbitrary = arbitrary.where(~is_missing, priors.DROPPED)
    return torch.stack([right, right.lerp(share, OUT_OF_PLACE), arbitrary]).log()


def _heavy_tail(head: ColumnHead, values: Tensor, step: Tensor) -> Tensor:
    """log of a Cauchy density about as wide as the head's reference, fading past the column's range."""
    weight = head.logistic_weight[0]
    usual = head.histogram_weight[0, 0]
    places = head.centre[0] + head.spread[0] * head.offset[0]
    centre = (weight * places).sum(0)
    width = (weight * ((places - centre).abs() + head.spread[0] / head.precision[0])).sum(0)
    width = width + usual * (1 + centre.abs()) + step / 2
    one = torch.ones_like(values)
    edges = head.histogram.edges
    log_density = -2 * torch.hypot((values - centre) / width, one).log() - (math.pi * width).log()
    for side, (inner, last, end) in (
        (1, edges[:, -3:].T[..., None]),
        (-1, -edges[:, :3].flip(1).T[..., None]),
    ):
        # A wild value among the fitted rows must not stretch the range.
        reach = (end - last).minimum(WILD_BIN * (last - inner + step))
        beyond = (side * values - last - reach).clamp_min(0)
        log_density = log_density - 2 * (beyond / (reach + step + 1e-3)).log1p()
    return log_density  # type: ignore[no-any-return]


def _scaled(head: ColumnHead, values: Tensor, scaling: Tensor, factor: Tensor) -> Tensor:
    """log q of a value that is ``factor`` times the true one, which must lie on the column's grid."""
    origin, grid, decimal = scaling
    true = (values + origin) / factor
    density = head.density((true - origin).clamp(-1e6, 1e6).float())[0].clamp_min(1e-30).log()
    steps = true / grid.clamp_min(1e-30)
    stretch = 1 / factor.abs()
    on_grid = torch.where((steps - steps.round()).abs() < 1e-4, 1.0, stretch / 50)
    stretch = on_grid.where((grid != 0) & (factor > 1), stretch)
    # Zero is the same whatever the factor.
    return (density + stretch.log()).where(
        (true.abs() > 1e-12) & ((decimal > 0) | (factor < 0)), NEVER
    )


def _without_factors(
    network: Conditionals, outputs: Outputs, head: ColumnHead, x: Tensor
) -> Tensor:
    """log q of each feature under the hypotheses before the factors, (3, features, n)."""
    layout = network.layout
    found: Tensor = x.new_zeros(FIRST_FACTOR, len(layout), len(x))
    if layout.total_levels:
        found[:, layout.categorical] = _levels(network, outputs, x).to(x.dtype)
    if len(layout.numeric):
        right, arbitrary = network.number_log_probs(head, x)
        if network.states:
            # A number may be as expected of its state, and the state wrong: a usual tip on a cash ride.
            arbitrary = arbitrary.where(
                layout.gate[layout.numeric, None] < 0, arbitrary.logaddexp(right)
            )
        wide = _heavy_tail(head, layout.exact_numbers(x).T, layout.step[layout.numeric, None])
        found[:, layout.numeric] = torch.stack([right, wide, arbitrary]).to(x.dtype)
    return found


def _by_cell(network: Conditionals, found: Tensor, x: Tensor) -> Tensor:
    """(hypotheses, n, cells), from (hypotheses, features, n). A cell that the schema prices says nothing here."""
    found = found.mT.where(network.layout.active(x), 0)
    priced = x.isnan()
    if network.states:
        found = network.by_cell(found.flatten(0, 1)).unflatten(0, (len(found), -1))
        priced = network.by_cell(priced.float()) > 0
    found[FIRST_WRONG:] = found[FIRST_WRONG:].where(~priced, NEVER)
    return found


class Hypotheses(NamedTuple):
    """log q of each cell of n rows under each hypothesis.

    Attributes:
        plain: Under those before the factors, (3, n, cells).
        rows, cells: The positions of the m numbers on which the factors were tried.
        scaled: Under each factor, (m, factors).
    """

    plain: Tensor
    rows: Tensor
    cells: Tensor
    scaled: Tensor

    def dense(self) -> Tensor:
        """Return all of them, (hypotheses, n, cells)."""
        scaled = self.plain.new_full((len(FACTORS), *self.plain.shape[1:]), NEVER)
        scaled[:, self.rows, self.cells] = self.scaled.T
        return torch.cat([self.plain, scaled])

    def log_odds(self) -> Tensor:
        """Return :func:`log_odds` at the prior rates, (n, cells), without making the dense form."""
        rates = RATES.to(self.plain).log()
        typical, heavy_tail, wrong = self.plain + rates[:FIRST_FACTOR, None, None]
        scaled = (self.scaled + rates[FIRST_FACTOR:]).logsumexp(1)
        wrong[self.rows, self.cells] = wrong[self.rows, self.cells].logaddexp(scaled)
        return torch.sub(wrong, typical.logaddexp(heavy_tail))


def hypotheses(
    network: Conditionals,
    outputs: Outputs,
    x: Tensor,
    scaling: Tensor,
    exempt: Tensor,
    screen: float,
) -> Hypotheses:
    """Evaluate every hypothesis on standardised rows (n, d).

    Args:
        scaling: For each number, in standardised units: how far its zero lies below 0; its grid, or
            0; and 1 if it has a decimal point to shift, as a span of time has not. (3, numbers, 1).
        exempt: The cells that are never wrong, (cells,).
        screen: The factors are tried only on numbers with more than these log-odds without them.
    """
    layout = network.layout
    head = network.head(outputs)
    by_feature = _without_factors(network, outputs, head, x)
    plain = _by_cell(network, by_feature, x)
    plain[:FIRST_WRONG, :, exempt] = 0
    plain[FIRST_WRONG:, :, exempt] = NEVER

    cells = network.order[: len(layout.numeric)]
    odds = log_odds(plain[..., cells], RATES[:FIRST_FACTOR, None, None].to(x))
    row, number = ((odds > screen) & layout.active(x)[:, layout.numeric]).nonzero().T
    scaled = x.new_zeros(0, len(FACTORS))
    if len(row):
        values = layout.exact_numbers(x)[row, number, None]
        gate = layout.gate[layout.numeric[number]]
        scaled = _scaled(
            head.cells(number, row), values, scaling[:, number], scaling.new_tensor(FACTORS)
        )
        scaled = (scaled + (by_feature[0, gate, row] * (gate >= 0))[:, None]).to(x.dtype)
    return Hypotheses(plain, row, cells[number], scaled)
