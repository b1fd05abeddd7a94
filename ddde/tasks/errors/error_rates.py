"""Fitting, by expectation-maximisation, how often each hypothesis about a column's cells holds."""

from collections.abc import Sequence

import numpy as np

from ddde import priors
from ddde.arrays import Array
from ddde.tasks.errors.finding import Finding

ROUNDS = 20
TEMPER = 0.72
TEMPERED_FROM = 0.1


def fitted(likelihoods: Array, prior: Array) -> Array:
    """Return rates (hypotheses, 1, cells), with each step taken half way from the prior to what the rows say.

    Where the rows cannot tell two hypotheses apart, they keep the prior's proportion.

    Args:
        likelihoods: (hypotheses, rows, cells), up to a factor for each cell.
        prior: (hypotheses, 1, 1).
    """
    rates = prior
    for _ in range(ROUNDS):
        joint = rates * likelihoods
        rates = (prior + (joint / joint.sum(0)).mean(1, keepdims=True)) / 2
    return np.asarray(rates)


def mixture_weights(likelihoods: Array) -> Array:
    """Return the weights of a mixture, from likelihoods (components, rows), with one pseudo-row for each."""
    count, rows = likelihoods.shape
    weights = np.full(count, 1 / count)
    for _ in range(ROUNDS):
        shares = weights * (likelihoods @ (1 / (weights @ likelihoods)))
        weights = (shares + 1) / (rows + count)
    return weights


def calibrate(findings: Sequence[Finding], rows: int) -> None:
    """Scale each column's odds by the rate of errors that is expected over the rate that is found, in place.

    Errors fall on all columns alike, so a column with many suspects mostly has a heavy tail or true
    exceptions of its own. High odds are tempered too, since the conditionals and the neighbours see
    much of the same evidence. A finding with evidence from a spelling or a key is left as it is.
    """
    estimated = [
        each for each in findings if not (each.proposal.exact or each.proposal.corroborates)
    ]
    found = np.bincount(
        [each.column for each in estimated], [each.probability for each in estimated]
    )
    for finding in estimated:
        others = (found[finding.column] - finding.probability) / rows
        odds = priors.AMONG_SUSPECTS / (priors.USUAL_SUSPECTS + others)
        odds *= finding.probability / (1 - finding.probability)
        odds = min(odds, TEMPERED_FROM * (odds / TEMPERED_FROM) ** TEMPER)
        finding.probability = odds / (1 + odds)
