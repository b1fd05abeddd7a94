"""The Donsker-Varadhan bound and its moving average (Eqs. 6 and 7), in log space.

For any positive f, KL(p || q) >= E_p[log f] - log E_q[f]. A batch estimate of the last term is
biased, so the paper replaces the logarithm by its tangent at a, log z <= z / a + log a - 1, and
lets a be a moving average of E_q[f]. The paper prints a where this needs log a. With a fixed at 1
the same expression is the f-divergence bound of Nguyen, Wainwright and Jordan (NWJ).
"""

import math

import torch
from torch import Tensor


def log_elu_plus_one(y: Tensor, epsilon: float) -> Tensor:
    """log(ELU(y) + 1 + epsilon), keeping its gradient where ELU(y) + 1 would round to zero."""
    log_f = torch.where(y <= 0, y, y.clamp_min(0).log1p())
    return torch.logaddexp(log_f, log_f.new_full((), math.log(epsilon)))


def log_mean(log_f: Tensor) -> Tensor:
    """log of the mean of f over the first dimension."""
    return log_f.logsumexp(0) - math.log(len(log_f))


def log_mix(first: Tensor, second: Tensor, share: float) -> Tensor:
    """Return log(share * exp(first) + (1 - share) * exp(second))."""
    return torch.logaddexp(first + math.log(share), second + math.log1p(-share))


def moving_average(log_a: Tensor, log_batch_mean: Tensor, beta: float) -> Tensor:
    """Eq. 7, log(beta * a + (1 - beta) * mean). An a of zero, not yet set, starts at the mean."""
    return torch.where(log_a.isneginf(), log_batch_mean, log_mix(log_a, log_batch_mean, beta))


def linearised_bound(log_f_data: Tensor, log_reference_mean: Tensor, log_a: Tensor) -> Tensor:
    """Eq. 6, mean(log f) - mean_q(f) / a - log a + 1; the last two arguments may be one a row."""
    return (log_f_data - (log_reference_mean - log_a).exp() - log_a + 1).mean()
