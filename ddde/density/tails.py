"""The heavy-tailed floor under every fitted density: Student's t with two degrees of freedom.

Its density falls as |x|^-3, so every finite value has a finite log-density that keeps falling,
and a wild training value has no pull on the parts above the floor.
"""

import math

import torch
from torch import Tensor

SCALE = 2.0


def log_prob(x: Tensor, step: Tensor, whole: Tensor | None) -> Tensor:
    """log of (2 + z²)^(-3/2) / s at z = x / s; where ``whole``, of its mean over a cell of ``step``."""
    z = x / SCALE
    density = -3 * torch.hypot(z, z.new_full((), math.sqrt(2))).log() - math.log(SCALE)
    if whole is None:
        return density
    # Far out the cell's mean equals the density at its centre, and the difference would cancel.
    near = -z.abs().double().clamp_max(1e3)
    half = (step / (2 * SCALE)).double().clamp_min(1e-9)
    mean = ((_cdf(near + half) - _cdf(near - half)) / (2 * SCALE * half)).log().to(x.dtype)
    return torch.where(whole & (z.abs() < 1e3), mean, density)


def cdf(x: Tensor) -> Tensor:
    below = _cdf(-x.abs() / SCALE)
    return below.where(x < 0, 1 - below)


def _cdf(z: Tensor) -> Tensor:
    root = (2 + z * z).sqrt()
    return 1 / (root * (root - z))


def quantile(u: Tensor) -> Tensor:
    """The inverse of the distribution function."""
    return SCALE * (2 * u - 1) / (2 * u * (1 - u)).sqrt()
