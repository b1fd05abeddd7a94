"""The probability that a suspect cell is wrong: a logistic model of its evidence, fitted across many files.

``ddde benchmark calibration`` fits the coefficients in ``calibration.json``.
"""

import json
from collections.abc import Mapping
from functools import cache
from importlib import resources

import pandas as pd
from scipy import special

from ddde import priors
from ddde.arrays import Array

INTERCEPT = "intercept"


@cache
def shipped() -> dict[str, float]:
    return dict(json.loads(resources.files(__package__).joinpath("calibration.json").read_text()))


def probabilities(evidence: pd.DataFrame, coefficients: Mapping[str, float]) -> Array:
    """Return expit(intercept + evidence · coefficients), (n,)."""
    log_odds = evidence.assign(**{INTERCEPT: 1.0}) @ pd.Series(coefficients)
    most = priors.MOST / (1 + priors.MOST)
    return special.expit(log_odds.to_numpy()).clip(max=most)  # type: ignore[no-any-return]
