"""Least-squares regressions of each column on the earlier ones, from one Cholesky factor."""

import torch
from torch import Tensor

# In robust standard deviations. Rows beyond this would dominate a covariance on their own.
WILD = 50.0


def tame(values: Tensor) -> Tensor:
    """Which rows may enter a covariance, (n,). Wide, heavy-tailed tables keep most of theirs."""
    reach = values.abs().amax(1) if values.shape[1] else values.new_zeros(len(values))
    return reach <= max(WILD, float(reach.quantile(0.9, interpolation="lower")))


def sequential_regression(values: Tensor, orders: Tensor, step: Tensor) -> tuple[Tensor, ...]:
    """Fit x_j = mean_j + sum_i slopes_ji (x_i - mean_i) + spread_j * noise, i earlier than j.

    Args:
        values: (n, d).
        orders: (members, d).
        step: Each column's resolution, a floor under its spread, (d,).

    Returns:
        mean (d, 1), slopes (members, d, d) and spread (members, d, 1).
    """
    rows = values[tame(values)].double()
    count, width = rows.shape
    mean = rows.mean(0)
    covariance = (rows - mean).T @ (rows - mean) / count
    # Shrinkage vanishes quickly with many rows, so that exact relations between columns survive.
    shrink = min(1.0, (2 * width / count) ** 3)
    diagonal = shrink * covariance.diag() + step.double() ** 2 / 12 + 1e-9
    covariance = (1 - shrink) * covariance + diagonal.diag()
    slopes = []
    spreads = []
    for order in orders:
        factor = torch.linalg.cholesky(covariance[order][:, order])
        identity = torch.eye(width, dtype=factor.dtype)
        whiten = torch.linalg.solve_triangular(factor, identity, upper=False)
        back = order.argsort()
        slopes.append((-factor.diag()[:, None] * whiten).tril(-1)[back][:, back])
        spreads.append(factor.diag()[back, None])
    return mean[:, None].float(), torch.stack(slopes).float(), torch.stack(spreads).float()
