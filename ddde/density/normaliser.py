"""A fresh estimate of E_q[f] from randomly shifted Sobol points, and the test of whether to trust it."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.quasirandom import SobolEngine

from ddde.density.bound import log_mean

REPLICATES = 8
FIRST_POINTS = 512
TARGET_ERROR = 0.001
MAX_ERROR = 0.05
MIN_EFFECTIVE = 100
# A region where f is r times its mean holds at most 1 / r of the points; it must get this many.
MIN_HITS = 10


@dataclass(frozen=True)
class Normaliser:
    """log E_q[f] and its diagnostics.

    Attributes:
        stderr: Of ``log_value``, from independent shifts.
        effective_size: (sum f)² / sum f².
        data_ratio: log(f / E_q[f]) at the data's 90th percentile.
        log_peak: The largest log f seen, the envelope for sampling.
    """

    log_value: float
    stderr: float
    effective_size: float
    points: int
    data_ratio: float
    log_peak: float

    @property
    def caveat(self) -> str | None:
        """Why this estimate cannot be trusted, or None."""
        if not self.data_ratio <= math.log(self.points / MIN_HITS):
            return (
                f"the critic is {self.data_ratio:.0f} nats above its mean on the data, "
                f"more than {self.points:,} reference points can resolve"
            )
        if not (self.effective_size >= MIN_EFFECTIVE and self.stderr <= MAX_ERROR):
            return (
                f"the normaliser rests on an effective {self.effective_size:.0f} of "
                f"{self.points:,} reference points (standard error {self.stderr:.2g})"
            )
        return None


def estimate(
    log_f_at: Callable[[Tensor], Tensor], dimension: int, log_f_data: Tensor, max_points: int
) -> Normaliser:
    """Double the points until the error is small, or until no allowed number of them would do.

    Args:
        log_f_at: log f at the reference's image of uniforms (n, dimension).
        log_f_data: log f on data rows. Uniform points can all miss the data and still agree with
            each other, so their own spread is not enough.
    """
    # Scrambling matrices take seconds to draw in thousands of dimensions; a random shift is free.
    engine = SobolEngine(dimension, scramble=dimension <= 64, seed=0)
    shifts = torch.rand(REPLICATES, dimension, generator=torch.Generator().manual_seed(0))
    log_f = torch.empty(0, REPLICATES, dtype=torch.float64)
    on_data = float(log_f_data.quantile(0.9))
    while True:
        for _ in range(max(1, len(log_f) // FIRST_POINTS)):
            points = engine.draw(FIRST_POINTS)
            fresh = log_f_at(((points + shifts[:, None]) % 1).flatten(0, 1))
            log_f = torch.cat([log_f, fresh.view(REPLICATES, -1).T])
        log_value = float(log_mean(log_f.flatten()))
        relative = (log_f - log_value).exp()
        result = Normaliser(
            log_value,
            stderr=float(relative.mean(0).std()) / math.sqrt(REPLICATES),
            effective_size=float(relative.sum() ** 2 / relative.square().sum()),
            points=log_f.numel(),
            data_ratio=on_data - log_value,
            log_peak=float(max(log_f.max(), log_f_data.max())),
        )
        settled = result.caveat is None and result.stderr <= TARGET_ERROR
        hopeless = result.data_ratio > math.log(max_points) + 5
        if settled or hopeless or 2 * result.points > max_points:
            return result
