"""How often each account of a column's cells holds."""

import numpy as np

from ddde.arrays import Array

ROUNDS = 20


def fitted(likelihoods: Array, prior: Array) -> Array:
    """Expectation-maximisation, with each step taken half way from the prior to what the rows say.

    Where the rows cannot tell two accounts apart, they keep the prior's proportion.

    Args:
        likelihoods: (accounts, rows, ...), up to a factor for each row.
        prior: (accounts,).

    Returns:
        Rates of shape (accounts, 1, ...).
    """
    prior = prior.reshape(-1, *[1] * (likelihoods.ndim - 1))
    rates = prior
    for _ in range(ROUNDS if likelihoods.shape[1] else 0):
        joint = rates * likelihoods
        rates = (prior + (joint / joint.sum(0)).mean(1, keepdims=True)) / 2
    return np.asarray(rates)
