"""Calibrating the conditionals on held-out rows."""

import math

import torch
from torch import Tensor

from ddde.density.conditionals import Conditionals

COVERAGE = 0.9
# A stretch of 1 has the weight of this many rows, which steadies a column that few rows fill.
PRIOR_ROWS = 5
STRAYS = torch.logspace(-3, -0.5, 11)


@torch.no_grad()
def calibrate(network: Conditionals, x: Tensor, uniform: Tensor) -> None:
    """``stretch`` (see :mod:`ddde.density.calibrated_head`) makes the central 90% interval hold 90% of x.

    That is split conformal prediction. ``stray`` is the likeliest share to give a cell's levels by
    their overall frequencies.

    Args:
        uniform: Like x, to spread the values over their resolution.
    """
    layout = network.layout
    known = network.known(x)
    outputs = network(x, known)
    right, wrong = network.log_probs(outputs, layout.jitter(x, uniform))
    strays = STRAYS.to(x.device)[:, None, None]
    mixed = torch.logaddexp(right + (-strays).log1p(), wrong + strays.log())
    network.stray.copy_(strays.flatten()[mixed.where(known, 0).sum(1).argmax(0)])
    if not len(layout.numeric):
        return
    values = layout.numbers(x + (uniform - 0.5) * layout.step).T.contiguous()
    head = network.head(outputs)
    reach = head.cdf(values)[0].logit(1e-7).abs() / math.log((1 + COVERAGE) / (1 - COVERAGE))
    reach = reach.where(layout.active(x).T[layout.numeric], torch.nan).log()
    count = (~reach.isnan()).sum(1)
    # Of n rows, the 0.9 (n + 1)-th covers 90% of new ones.
    levels = ((COVERAGE * (count + 1) - 1) / (count - 1).clamp_min(1)).clamp(0, 1).to(reach)
    own = torch.stack([each.nanquantile(level) for each, level in zip(reach, levels, strict=True)])
    stretch = (own.nan_to_num() * count / (count + PRIOR_ROWS)).exp().clamp(0.5, 3)
    network.stretch[network.order[: len(stretch)]] = stretch.to(network.stretch)
