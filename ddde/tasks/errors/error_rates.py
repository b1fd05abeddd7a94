"""Fitting, by expectation-maximisation, how often each hypothesis about a column's cells holds."""

from collections.abc import Sequence
from itertools import chain

import numpy as np
from scipy import special

from ddde.arrays import Array
from ddde.tasks.errors.finding import Finding

ROUNDS = 20
# The prior standard deviations of the shifts in log-odds that verdicts teach:
# for a cause, a column, and the two together.
SHIFT_SCALES = (1.5, 0.75, 1.0)

# A judged finding's column, cause and probability, and whether the cell was wrong.
Example = tuple[int, str, float, bool]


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


def _groups(column: int, cause: str) -> list[tuple[int, object]]:
    return list(enumerate((cause, column, (column, cause))))


def learn(examples: Sequence[Example], findings: Sequence[Finding]) -> None:
    """Move the findings' probabilities, in place, by what verdicts say of their column and their cause.

    The model is logit P(wrong) = logit p + a[cause] + b[column] + c[column, cause], with Gaussian
    priors on the shifts. They are set to their posterior mode.
    """
    if not examples:
        return
    # It takes a while to import, and most checks have no verdicts.
    from scipy import optimize

    groups = [_groups(column, cause) for column, cause, *_ in examples]
    places = {group: i for i, group in enumerate(dict.fromkeys(chain(*groups)))}
    design = np.zeros((len(examples), len(places)))
    np.put_along_axis(design, np.array([[*map(places.get, own)] for own in groups]), 1, 1)
    precision = np.diag([SHIFT_SCALES[level] ** -2 for level, _ in places])
    before = special.logit(np.clip([each[2] for each in examples], 0.01, 0.99))
    is_wrong = np.array([each[3] for each in examples])

    def cost(shifts: Array) -> tuple[float, Array]:
        log_odds = before + design @ shifts
        value = (
            np.sum(np.logaddexp(0, log_odds) - is_wrong * log_odds)
            + shifts @ precision @ shifts / 2
        )
        return value, design.T @ (special.expit(log_odds) - is_wrong) + precision @ shifts

    shifts = optimize.minimize(cost, np.zeros(len(places)), jac=True, method="L-BFGS-B").x
    for finding in findings:
        own = _groups(finding.column, finding.proposal.cause)
        if shift := sum(shifts[places[group]] for group in own if group in places):
            log_odds = special.logit(min(finding.probability, 0.999))
            finding.probability = float(special.expit(log_odds + shift))
