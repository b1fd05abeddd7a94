"""Sampling-importance-resampling: of several times as many draws as are wanted, keep those that a critic favours."""

from collections.abc import Callable

import numpy as np

from ddde.arrays import Array
from ddde.model.sample_critic import SampleCritic
from ddde.schema.schema import Schema
from ddde.schema.variables import Category

# This many rows are drawn for each one that is kept.
POOL = 4
# The critic is fitted on about this many draws, and on as many real rows at most.
ROWS = 4000
MOST_CELLS = 100_000
HELD_OUT_DRAWS = 1000
# In nats a row. A smaller gain does not make up for the noise that resampling adds.
LEAST_GAIN = 0.03


def fitted_critic(
    schema: Schema, train: Array, owners: Array, held_out: Array, draw: Callable[[int], Array]
) -> SampleCritic | None:
    """Fit a critic between the training rows, with their individuals' keys, and plain draws.

    Returns:
        None, unless its Donsker-Varadhan bound between ``held_out`` rows and fresh draws shows a gain.
    """
    count = min(ROWS, MOST_CELLS // train.shape[1])
    if len(held_out) < 2:
        return None
    drawn = draw(count + HELD_OUT_DRAWS)
    categories = [isinstance(variable, Category) for variable in schema.variables]
    some = slice(None, None, 1 + len(train) // (2 * count))
    critic = SampleCritic.fit(train[some], owners[some], drawn[:count], categories)
    real = critic.log_ratio(held_out[:count])
    fresh = critic.log_ratio(drawn[count:])
    # Half the ratio is tested, since a few rows with a large one would decide the whole bound.
    bound = real.mean() / 2 - np.log(np.mean(np.exp(fresh / 2)))
    return critic if bound > LEAST_GAIN else None


def resampled(log_ratio: Array, count: int, rng: np.random.Generator) -> Array:
    """Choose ``count`` positions without replacement, by the weights exp(log_ratio), in a random order."""
    return rng.permutation(np.argsort(-log_ratio - rng.gumbel(size=len(log_ratio)))[:count])
