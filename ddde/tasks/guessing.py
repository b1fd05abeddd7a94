"""The cell to blame in each row, from the odds that scored it, and what was expected there."""

import math
from functools import partial

import numpy as np
import torch
from torch import Tensor

from ddde.arrays import Array
from ddde.density import slips
from ddde.density.blocks import in_blocks
from ddde.density.column_head import ColumnHead, Histogram
from ddde.density.conditionals import Conditionals
from ddde.model.asking import Asking
from ddde.schema.variables import Category, Constant, Number
from ddde.tasks.check.wording import NARROW

BLOCK_CELLS, LEAST_BLOCK = 25_000, 256
# The distribution function is read at these scales from each logistic's centre, and these of the column's quantiles.
REACHES, LEVELS = (-5.0, -1.0, 0.0, 1.0, 5.0), (0.0, 0.25, 0.5, 0.75, 1.0)
WANTED = (0.01, 0.5, 0.99)


def unslipped(variable: Number, own: Array, guess: Array, low: Array, high: Array) -> Array:
    """A slipped decimal point or sign leaves the exact value in sight, if the row pins it down."""
    true = own / np.array(slips.FACTORS)[::-1, None]
    with np.errstate(invalid="ignore"):
        exact = np.isclose(variable.on_grid(true), true) & (high - low < NARROW * np.abs(true))
    fits = exact & (low <= true) & (true <= high) & (variable.part == "value")
    return np.where(fits.any(0), true[fits.argmax(0), np.arange(len(own))], guess)


def _quantiles(head: ColumnHead) -> Tensor:
    """The ``WANTED`` ones of a single column's head, (3, n), between the points where it was read."""
    new, count = head.centre.new_tensor, head.centre.shape[-1]
    standard = head.offset[0] + new(REACHES)[:, None] / head.precision[0]
    usual = head.histogram.quantile(new([LEVELS])).T.expand(-1, count)
    points = (
        torch.cat([(head.centre[0] + head.spread[0] * standard).flatten(0, 1), usual])
        .sort(0)
        .values
    )
    below, wanted = head.cdf(points)[0], new(WANTED)[:, None]
    right = (below < wanted[..., None]).sum(1).clamp(1, len(points) - 1)
    (low, high), (start, end) = (
        [each.gather(0, right - 1), each.gather(0, right)] for each in (points, below)
    )
    return low.lerp(high, ((wanted - start) / (end - start).clamp_min(1e-9)).clamp(0, 1))


def _summary(network: Conditionals, cell: int, blank: int, x: Tensor) -> Tensor:
    """(n, 4): the likeliest level or gate state other than a blank, then any number's quantiles."""
    parameters, levels = network.of_cell(x, network.known(x), cell), network.levels_of(cell)
    chances = parameters[: levels.stop - levels.start].exp()
    found = x.new_zeros(1 + len(WANTED), len(x))
    if blank >= 0:
        chances[blank] = 0
    if len(chances):
        found[0] = chances.argmax(0)
    if (place := network.places[cell]) < len(network.gates):
        outputs, centre, spread = parameters[None, len(chances) :].split(
            [network.per_column, 1, 1], 1
        )
        histogram = Histogram(network.edges[place, None])
        found[1:] = _quantiles(
            ColumnHead(outputs[:, :, None], centre, spread, histogram, network.components)
        )
    return found.T


def blame(
    asking: Asking, values: Array, forced: Array, log_odds: Array
) -> tuple[Array, Array, Array]:
    """Each row's variable, its median or likeliest level, and whether the cell is in fact as likely right as any.

    Args:
        forced: The cells among which the blame must fall, if a row has any.
    """
    schema, network, expected = asking.schema, asking.network, np.full(len(values), np.nan)
    blamed = np.where(forced | ~forced.any(1, keepdims=True), log_odds, -np.inf).argmax(1)
    x = (
        torch.as_tensor(schema.encode(np.where(schema.judged, values, np.nan)).x)
        .clamp(-1e6, 1e6)
        .float()
    )
    size = max(BLOCK_CELLS // network.cells, LEAST_BLOCK)
    for index in np.unique(blamed).tolist():
        variable, rows = schema.variables[index], np.flatnonzero(blamed == index)
        if isinstance(variable, Constant) or index not in asking.cell_of:
            expected[rows] = variable.value if isinstance(variable, Constant) else 0
            continue
        summary = partial(_summary, network, asking.cell_of[index], variable.blank_levels[0])
        state, *ends = in_blocks(summary, x[rows], network.device, size, padded=False).numpy().T
        if isinstance(variable, Category):
            expected[rows] = state
        elif isinstance(variable, Number):
            low, middle, high = variable.centre + variable.scale * np.array(ends)
            guess = np.where(
                state == 0,
                variable.on_grid(middle),
                np.array([0, *variable.atoms], float)[state.astype(int)],
            )
            expected[rows] = unslipped(variable, values[rows, index], guess, low, high)
    fits = log_odds[np.arange(len(values)), blamed] < math.log(3 * slips.RATES[slips.ARBITRARY])
    return blamed, expected, fits
