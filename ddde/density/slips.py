"""How well each account of a cell explains it: that it is right, or that it went wrong in some way.

With p the cell's conditional and each account's rate π, the odds that a cell y is wrong are

    sum over wrong accounts of π q(y) / sum over right accounts of π q(y).

Unlike surprise, -log p(y), this is small for a value that is rare but fits its row.
"""

import math

import numpy as np
import torch
from torch import Tensor

from ddde.arrays import Array
from ddde.density.column_head import ColumnHead
from ddde.density.conditionals import Conditionals, Outputs

# What a recorded value would be the true one times.
FACTORS = (-1.0, 10.0, 100.0, 1000.0, 0.1, 0.01, 0.001)
# p itself; a heavy tail around it, for odd but real values; any value at all; then the factors.
RATES = torch.tensor([0.97, 0.02, 0.01, 1e-3, *[3e-4] * 6])
RIGHT, ARBITRARY, FIRST_FACTOR = 2, 2, 3
NEVER, SUSPECT = -200.0, math.log(0.04)
# The shares of arbitrary errors that make a new level and a blank.
NEW_LEVEL, BLANK = 0.2, 0.03
MOST_FOR_RARITY = 45
# A histogram's last bin counts as at most this many times the one before it.
WILD_BIN = 30
# For a level, the heavy tail is this share of the column's overall frequencies.
OUT_OF_PLACE = 0.1


def log_odds(explained: Tensor, rates: Tensor) -> Tensor:
    """From log q (accounts, n, cells) and π (accounts, 1, cells or 1)."""
    joint = explained + rates.log()
    return joint[RIGHT:].logsumexp(0) - joint[:RIGHT].logsumexp(0)


def novel_log_odds(novelty: Array) -> Array:
    """Of cells that the schema prices, because training never showed their kind."""
    return np.where(novelty > 0, novelty + math.log(RATES[ARBITRARY] * NEW_LEVEL), NEVER)


def _levels(network: Conditionals, outputs: Outputs, x: Tensor) -> Tensor:
    """log q of gates and categories under the first three accounts, (3, categorical features, n).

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
    seen, share = network.counts[index], network.log_share[index].exp()
    right = (seen * outputs.log_levels.gather(0, index).exp() + share) / (seen + 1)
    right = right.where(seen > 0, (once + 0.5) / (rows + 1))
    # Slips seldom repeat one value, so a level that recurs is never likely wrong for being rare.
    arbitrary = (
        ((share + 1 / sizes[:, None]) / 2)
        .minimum(MOST_FOR_RARITY * share)
        .where(seen > 0, NEW_LEVEL)
    )
    blank = (x == network.blank)[:, layout.categorical].T
    arbitrary = arbitrary.where(~blank, BLANK)
    return torch.stack([right, right.lerp(share, OUT_OF_PLACE), arbitrary]).log()


def _heavy_tail(head: ColumnHead, values: Tensor, step: Tensor) -> Tensor:
    """log of a Cauchy density about as wide as the head's reference, fading past the column's range."""
    weight, usual = head.logistic_weight[0], head.histogram_weight[0, 0]
    places = head.centre[0] + head.spread[0] * head.offset[0]
    centre = (weight * places).sum(0)
    width = (weight * ((places - centre).abs() + head.spread[0] / head.precision[0])).sum(0)
    width = width + usual * (1 + centre.abs()) + step / 2
    one, edges = torch.ones_like(values), head.histogram.edges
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
    steps, stretch = true / grid.clamp_min(1e-30), 1 / factor.abs()
    on_grid = torch.where((steps - steps.round()).abs() < 1e-4, 1.0, stretch / 50)
    stretch = on_grid.where((grid != 0) & (factor > 1), stretch)
    # Zero is the same whatever the factor.
    return (density + stretch.log()).where(
        (true.abs() > 1e-12) & ((decimal > 0) | (factor < 0)), NEVER
    )


def _plain_accounts(network: Conditionals, outputs: Outputs, head: ColumnHead, x: Tensor) -> Tensor:
    """log q of each feature under the accounts before the factors, (3, features, n)."""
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
    """(accounts, n, cells), from (accounts, features, n). A cell that the schema prices says nothing here."""
    found, priced = found.mT.where(network.layout.active(x), 0), x.isnan()
    if network.states:
        found = network.by_cell(found.flatten(0, 1)).unflatten(0, (len(found), -1))
        priced = network.by_cell(priced.float()) > 0
    found[RIGHT:] = found[RIGHT:].where(~priced, NEVER)
    return found


def explanations(network: Conditionals, outputs: Outputs, x: Tensor, scaling: Tensor) -> Tensor:
    """log q of each account, (accounts, n, cells).

    Args:
        scaling: For each number, in standardised units: how far its zero lies below 0, and its grid
            or 0; and 1 if it has a decimal point to slip, as a span of time has not. (3, numbers, 1).
    """
    layout, head = network.layout, network.head(outputs)
    plain = _plain_accounts(network, outputs, head, x)
    found = torch.cat([plain, plain[:1].expand(len(FACTORS), -1, -1)])
    for place, factor in enumerate(
        scaling.new_tensor(FACTORS) if len(layout.numeric) else (), FIRST_FACTOR
    ):
        found[place, layout.numeric] = _scaled(head, layout.exact_numbers(x).T, scaling, factor).to(
            x.dtype
        )
    found = _by_cell(network, found, x)
    is_number = network.by_cell(layout.active(x).float().index_fill(1, layout.categorical, 0)) > 0
    found[FIRST_FACTOR:] = found[FIRST_FACTOR:].where(is_number, NEVER)
    return found


def screened_log_odds(
    network: Conditionals, outputs: Outputs, x: Tensor, scaling: Tensor
) -> Tensor:
    """:func:`log_odds` at the prior rates, (n, cells), with the factors tried only on numbers that look wrong.

    They cost most of the time, and hardly matter to a number that fits its row.
    """
    layout, head, rates = network.layout, network.head(outputs), RATES.to(x).log()
    plain = _plain_accounts(network, outputs, head, x)
    right, wide, wrong = _by_cell(network, plain, x) + rates[:FIRST_FACTOR, None, None]
    right = right.logaddexp(wide)
    cells = network.order[: len(layout.numeric)]
    row, number = (
        (((wrong - right)[:, cells] > SUSPECT) & layout.active(x)[:, layout.numeric]).nonzero().T
    )
    if len(row):
        values, gate = (
            layout.exact_numbers(x)[row, number, None],
            layout.gate[layout.numeric[number]],
        )
        scaled = _scaled(
            head.cells(number, row), values, scaling[:, number], scaling.new_tensor(FACTORS)
        )
        scaled = (scaled + rates[FIRST_FACTOR:]).logsumexp(1) + plain[0, gate, row] * (gate >= 0)
        wrong[row, cells[number]] = wrong[row, cells[number]].logaddexp(scaled)
    return torch.sub(wrong, right)
