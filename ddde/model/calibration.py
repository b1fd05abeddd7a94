"""Conformal p-values, and the decisions that follow from them."""

import math
from dataclasses import dataclass

import numpy as np

from ddde.arrays import Array
from ddde.errors import InputError
from ddde.structure.tail_probability import ROUNDING

DEFAULT_RATE = 0.01


def rows_needed(rate: float) -> int:
    return math.ceil(round(1 / rate, 9)) - 1


@dataclass(frozen=True)
class Calibration:
    """The ascending scores of normal rows that played no part in fitting."""

    scores: Array

    @classmethod
    def of(cls, scores: Array, contamination: float = 0.0) -> "Calibration":
        """Leave out the highest ``contamination`` share, which are taken to be anomalies."""
        return cls(
            np.sort(scores)[: len(scores) - math.ceil(round(contamination * len(scores), 9))]
        )

    def p_values(self, scores: Array) -> Array:
        """(1 + calibration scores at least as high) / (1 + n). Ties count against flagging."""
        at_least = len(self.scores) - np.searchsorted(self.scores, scores - ROUNDING)
        return np.asarray((1 + at_least) / (1 + len(self.scores)))

    def cut(self, rate: float) -> float:
        """The score above which a p-value is at most the rate; the highest one, if none can be."""
        return float(self.scores[-max(int(round(rate * (len(self.scores) + 1), 9)), 1)]) + ROUNDING

    def shortfall(self, rate: float) -> str | None:
        """Why the rate cannot be supported, or None."""
        if len(self.scores) >= rows_needed(rate):
            return None
        lowest = math.ceil(10_000 / (len(self.scores) + 1)) / 100
        return (
            f"a rate of {100 * rate:g}% needs {rows_needed(rate):,} calibration rows, "
            f"and this model has {len(self.scores):,}, enough for {lowest:g}%"
        )

    def threshold(self, rate: float | None) -> float | None:
        """The p-value at or below which to flag. With no rate given, 1% if that can be supported."""
        if rate is None:
            return None if self.shortfall(DEFAULT_RATE) else DEFAULT_RATE
        check_rate(rate)
        if shortfall := self.shortfall(rate):
            raise InputError(f"Cannot flag rows: {shortfall}. Raise the rate, or fit on more rows.")
        return rate


class ContextCalibration(Calibration):
    """For the scores of :mod:`ddde.structure.context_score`, which are p-values already, on another scale."""

    def p_values(self, scores: Array) -> Array:
        return np.asarray(-np.expm1(-np.exp(-scores.clip(-30, 700))))

    def cut(self, rate: float) -> float:
        return -math.log(-math.log1p(-rate))


def check_rate(rate: float) -> None:
    if not 0 < rate < 1:
        raise InputError(f"A rate lies between 0 and 1, such as 0.01 for 1%; got {rate:g}.")


def discovery_threshold(p_values: Array, rate: float) -> float:
    """Benjamini and Hochberg's cut: the largest p_(k) that is at most rate * k / n, or 0."""
    ordered = np.sort(p_values)
    passing = ordered[ordered <= rate * np.arange(1, len(ordered) + 1) / len(ordered)]
    return float(passing.max(initial=0.0))
