"""p-values from calibration scores that depend on each other, and so count for fewer.

Beyond a threshold u, scores are taken to be exponential. With k independent excesses of mean b, and
the scale integrated out, a new score passes u + x with chance P(u) (1 + x / (k b))^-k. The fewer
the independent rows, the heavier that tail.
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from ddde.arrays import Array

# The threshold leaves this many independent rows above it, if that is at most half of them.
EXCESSES = 10
MIN_SCORES = 2
LEAST_EXCESS = 0.05
MAX_SCORES = 50_000
# Equal rows can score this far apart, when one is scored alone or on another machine.
ROUNDING = 2e-5


def independent_rows(scores: Array) -> float:
    """n over the integrated autocorrelation time of the scores' ranks, taken in the rows' order."""
    ranks = pd.Series(scores).rank().to_numpy() - (len(scores) + 1) / 2
    if not ranks.any():
        return len(scores)
    spectrum = np.abs(np.fft.rfft(ranks, 2 * len(ranks))) ** 2
    autocorrelation = np.fft.irfft(spectrum)[1 : len(ranks)] / (ranks**2).sum()
    # The sum stops at the first lag that chance could explain.
    reach = np.argmax(np.append(autocorrelation, 0) < 2 / np.sqrt(len(ranks)))
    return float(len(scores) / (1 + 2 * autocorrelation[:reach].sum()))


@dataclass
class Tail:
    """``scores`` ascend, and are worth ``independent`` rows."""

    scores: Array
    independent: float

    @classmethod
    def of(cls, in_order: Array, contamination: float = 0.0) -> Self:
        """Make the tail of scores in order, without the highest ``contamination`` share, which are anomalies."""
        known = in_order[np.isfinite(in_order)]
        kept = np.sort(known)[: len(known) - math.ceil(round(contamination * len(known), 9))]
        stride = 1 + len(kept) // MAX_SCORES
        return cls(kept[::-stride][::-1], min(independent_rows(known), len(kept) / stride))

    @classmethod
    def plain(cls, scores: Array) -> Self:
        """Make the tail of the scores of independent rows."""
        return cls(np.sort(scores), len(scores))

    def surprise(self, scores: Array) -> Array:
        """-log p, or NaN where a score is."""
        count = len(self.scores)
        if count < MIN_SCORES:
            return np.full(len(scores), np.nan)
        share = float(np.clip(EXCESSES / self.independent, 0.05, 0.5))
        start = int(count * (1 - share))
        threshold = self.scores[start - 1]
        k = max(share * self.independent, 1.0)
        excess = max(float((self.scores[start:] - threshold).mean()), LEAST_EXCESS)
        beyond = k * np.log1p((scores - threshold).clip(0) / (k * excess)) - np.log(share)
        with np.errstate(divide="ignore"):
            seen = -np.log1p(-np.searchsorted(self.scores, scores - ROUNDING) / count)
        return np.asarray(np.minimum(seen, beyond))

    def topped_up(self, earlier: Self, wanted: int) -> Self:
        """Add a spread of the earlier scores, until there are ``wanted``."""
        count = int(np.clip(wanted - len(self.scores), 0, len(earlier.scores)))
        places = (np.arange(count) + 0.5) * len(earlier.scores) / max(count, 1)
        return type(self)(
            np.sort(np.concatenate([self.scores, earlier.scores[places.astype(int)]])),
            self.independent + earlier.independent * count / max(len(earlier.scores), 1),
        )
