"""The anomaly score of a table's rows: high if one cell is wrong, or if the row is far from the data.

    score = log(sum of the cells' odds / its median + exp(asinh(z))) + the whole row's score

The odds are those of :mod:`ddde.density.error_model`. z is -log q for mixtures with extra variance, scaled
to 0 at its median and 1 at its 90th percentile. A sum of the two lets neither hide the other. The last
term is that of :mod:`ddde.model.whole_row_score`.
"""

import math
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from ddde import priors
from ddde.arrays import Array
from ddde.density.base import Density
from ddde.density.row_blocks import in_blocks
from ddde.model.conditional_model import ConditionalModel
from ddde.model.smoothed_mixtures import SmoothedMixtures
from ddde.model.whole_row_score import WholeRowScore, median_and_unit

SCALED_CELLS = 50_000
# In nats. Rows of a few repeated values can all be at one distance.
LEAST_SPREAD = 0.5
LEAST_ODDS = -30.0


class AnomalyScore(nn.Module):
    """``usual`` holds the median log of the summed odds, the median distance, and the distance's unit."""

    usual: Tensor

    def __init__(
        self,
        smoothed: SmoothedMixtures,
        by_density: bool,
        whole_row: WholeRowScore | None = None,
        violation_prior: float = priors.VIOLATION_IN_SCORE,
    ) -> None:
        """``by_density`` lets -log p stand in for the distance, where the mixtures have no column."""
        super().__init__()
        self.smoothed = smoothed
        self.by_density = by_density
        self.whole_row = whole_row
        self.violation_prior = violation_prior
        self.register_buffer("usual", torch.zeros(3, dtype=torch.float64))

    @classmethod
    def fit(
        cls, density: Density, conditional_model: ConditionalModel, x: Tensor, seed: int
    ) -> Self:
        spans = np.array(conditional_model.schema.spans)[~conditional_model.schema.stationary]
        moving = [index for span in spans for index in range(span.start, span.stop)]
        scorer = cls(SmoothedMixtures.fit(density.layout, x, seed, without=moving), not moving)
        some = x[:: 1 + x.numel() // max(SCALED_CELLS, 200 * x.shape[1])].double()
        measures = in_blocks(
            lambda block: torch.stack(scorer(density, block, block), 1), some, density.device
        )
        log_prob, distance, _ = measures.T
        scorer.whole_row = WholeRowScore.fit(scorer.smoothed.columns, x, log_prob, not moving, seed)
        evidence = conditional_model.cell_log_odds(some).logsumexp(1).median().clamp_min(LEAST_ODDS)
        scorer.usual[0] = evidence
        scorer.usual[1:] = median_and_unit(distance, LEAST_SPREAD)
        return scorer

    @property
    def settings(self) -> dict[str, Any]:
        return {
            "kind": "cells",
            "smoothed": self.smoothed.settings,
            "by_density": self.by_density,
            "violation_prior": self.violation_prior,
            "whole_row": self.whole_row and self.whole_row.settings,
        }

    def forward(
        self, density: Density, x: Tensor, novelty: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return the density's log_prob, the distance and the whole row's score, each (n,)."""
        log_prob = density.log_prob(x)
        distance = self.smoothed(x) if self.smoothed.columns or not self.by_density else -log_prob
        whole = self.whole_row(x, log_prob) if self.whole_row else torch.zeros_like(log_prob)
        return log_prob, distance, whole

    def score(self, distance: Array, whole: Array, log_odds: Array) -> Array:
        """Combine :meth:`forward`'s last two results with the log of each row's summed odds, (n,)."""
        evidence, middle, spread = self.usual.tolist()
        return np.asarray(
            np.logaddexp(log_odds - evidence, np.arcsinh((distance - middle) / spread)) + whole
        )

    def errors(self, log_odds: Array) -> Array:
        """Which of some rows are likely wrong, if they show that the training data has errors at all.

        Among normal rows the odds average about their prior, so the k-th highest of n seldom reaches
        2n / k times it (the e-value procedure of Wang and Ramdas).
        """
        ranked = np.sort(log_odds)[::-1]
        usual = float(self.usual[0])
        bounds = np.log(2 * len(ranked) / np.arange(1, len(ranked) + 1))
        dirty = (ranked - usual >= bounds)[1:].any()
        return np.asarray(dirty & (log_odds > max(usual + math.log(10), 0.0)))
