"""The joint critic with samples as its reference, which estimates a log-ratio of two densities."""

import torch
from torch import Tensor, nn

from ddde.density import em
from ddde.density.base import Reference
from ddde.density.bound import log_mean
from ddde.density.features import Layout
from ddde.density.joint import JointDensity
from ddde.density.row_blocks import in_blocks

LOG_RATIO_BOUND = 12.0


class Samples(Reference):
    """A distribution known only through its rows."""

    rows: Tensor

    def __init__(self, layout: Layout, rows: Tensor) -> None:
        super().__init__(layout)
        self.register_buffer("rows", rows, persistent=False)

    def from_uniform(self, uniform: Tensor) -> Tensor:
        return self.rows[(uniform[:, -1] * len(self.rows)).long().clamp_max(len(self.rows) - 1)]


class LogRatio(JointDensity):
    """log f starts at a multiple of the log-ratio of two Gaussians; the critic learns the remainder.

    :meth:`log_prob` is log f - log E_Q[f] over held-out rows of Q, so that its mean over held-out
    rows of P, which training stops on, is the Donsker-Varadhan bound.
    """

    held_out: Tensor

    def __init__(
        self, layout: Layout, p: Tensor, q: Tensor, p_held_out: Tensor, q_held_out: Tensor
    ) -> None:
        super().__init__(layout, Samples(layout, q), hidden=(64, 64))
        self.gaussians = nn.ModuleList(
            em.Clusters(layout, rows, 1, 0).mixture(1e-4) for rows in (p, q)
        )
        self.register_buffer("held_out", q_held_out, persistent=False)
        self.log_mean_f = 0.0
        self.share = 1.0
        on_p = self._offset(p_held_out)
        on_q = self._offset(q_held_out)
        self.share = max((0.0, 0.5, 1.0), key=lambda s: float(s * on_p.mean() - log_mean(s * on_q)))

    @property
    def caveat(self) -> None:
        return None

    @torch.no_grad()
    def _offset(self, x: Tensor) -> Tensor:
        first, second = (gaussian.log_prob(x) for gaussian in self.gaussians)  # type: ignore[operator]
        return self.share * (first - second).clamp(-LOG_RATIO_BOUND, LOG_RATIO_BOUND)  # type: ignore[no-any-return]

    def log_critics(self, x: Tensor) -> Tensor:
        return self._offset(x)[:, None] + super().log_critics(x)

    def normalise(self, on_data: Tensor, max_points: int | None = None) -> None:
        self.log_mean_f = float(log_mean(in_blocks(self.log_f, self.held_out, self.device)))

    def log_prob(self, x: Tensor) -> Tensor:
        return self.log_f(x) - self.log_mean_f
