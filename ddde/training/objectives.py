"""What training maximises."""

from typing import Any

import torch
from torch import Tensor

from ddde.density import bound
from ddde.density.base import Density
from ddde.density.joint import JointDensity


class Objective:
    """Subclass this for an objective of your own."""

    def __call__(
        self, module: Any, density: Any, rows: Tensor, uniform: Tensor
    ) -> dict[str, Tensor]:
        """Values to log under ``train/``, the first of which is maximised.

        Args:
            module: The :class:`~ddde.DDDEModule`, with its ``log_ema`` buffer.
            rows, uniform: Standardised rows (N_D, d), and uniforms (N_U, d + 1) for a joint critic.
        """
        raise NotImplementedError


class Likelihood(Objective):
    """mean(log p), for a density that is normalised as it stands. A chain's members each count."""

    def __call__(
        self, module: Any, density: Density, rows: Tensor, uniform: Tensor
    ) -> dict[str, Tensor]:
        return {"standardised_likelihood": density.column_log_probs(rows).sum(1).mean()}


class Bound(Objective):
    """Eq. 6, mean(log f) - mean_q(f) / a - log a + 1, after Eq. 7 has moved the average a.

    Args:
        beta: The average's memory.
        nwj: Keep a at 1, which gives the f-divergence bound.
    """

    def __init__(self, beta: float, nwj: bool = False) -> None:
        self.beta, self.nwj = beta, nwj

    def __call__(
        self, module: Any, density: JointDensity, rows: Tensor, uniform: Tensor
    ) -> dict[str, Tensor]:
        on_rows, on_reference = density.on_both(rows, density.reference.from_uniform(uniform))
        log_mean_f = bound.log_mean(on_reference)
        shared = log_mean_f.detach()
        if module.trainer.world_size > 1:
            shared = bound.log_mean(module.trainer.strategy.all_gather(shared))
        module.log_ema.copy_(bound.moving_average(module.log_ema, shared, self.beta))
        log_a = torch.zeros_like(shared) if self.nwj else module.log_ema
        if density.heads > 1:
            head = density.head(rows)
            on_rows, log_mean_f, log_a = (
                on_rows.gather(1, head[:, None])[:, 0],
                log_mean_f[head],
                log_a[head],
            )
        return {
            "bound": bound.linearised_bound(on_rows, log_mean_f, log_a),
            "log_ema": module.log_ema,
        }
