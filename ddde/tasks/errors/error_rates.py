"""Fitting, by expectation-maximisation, how often each hypothesis about a column's cells holds."""

from collections.abc import Sequence
from itertools import chain

import numpy as np
from scipy import special

from ddde import priors
from ddde.arrays import Array
from ddde.tasks.errors.cell_table import CellTable
from ddde.tasks.errors.finding import Finding

ROUNDS = 20
PSEUDO_ERRORS = 5
TEMPER = 0.72
TEMPERED_FROM = 0.1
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


def _cleanness(odds: Array, shares: Array, certain: float, cells: int) -> float:
    """Return the table's error rate as a share, at most 1, of the rate that the priors assume.

    Args:
        odds, shares: Those of each finding's contest, under the priors.
        certain: The expected number of further errors, whose evidence is of another sort.
    """
    factor = 1.0
    for _ in range(ROUNDS):
        found = certain + float(shares @ (factor * odds / (1 + factor * odds)))
        factor = min((found + PSEUDO_ERRORS) / (priors.WRONG_CELLS * cells + PSEUDO_ERRORS), 1.0)
    return factor


def calibrate(findings: Sequence[Finding], table: CellTable) -> None:
    """Scale each finding's odds by the rate of errors that is expected over the rate that is found, in place.

    Errors fall on all columns alike, so a column with many suspects mostly has a heavy tail or true
    exceptions of its own. High odds are tempered too, since the conditionals and the neighbours see
    much of the same evidence. A finding with evidence from a spelling or a key is left as it is.
    """
    estimated = [
        each for each in findings if not (each.proposal.exact or each.proposal.corroborates)
    ]
    columns = np.array([each.column for each in estimated], int)
    probabilities = np.array([each.probability for each in estimated])
    shares = np.array([each.share for each in estimated])
    others = (np.bincount(columns, probabilities)[columns] - probabilities) / len(table)
    # It is the chance that some cell of a contest is wrong that is calibrated.
    conflict = probabilities / shares
    odds = conflict / (1 - conflict) * priors.AMONG_SUSPECTS / (priors.USUAL_SUSPECTS + others)
    odds = np.minimum(odds, TEMPERED_FROM * (odds / TEMPERED_FROM) ** TEMPER)

    certain = sum(each.probability for each in findings) - probabilities.sum()
    odds *= _cleanness(odds, shares, certain, table.masked.size)
    for finding, probability in zip(estimated, shares * odds / (1 + odds), strict=True):
        finding.probability = float(probability)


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
