"""The blame of a model of format 4: the suspect cells contest it, each hidden in turn."""

import numpy as np

from ddde.arrays import Array
from ddde.density import slips
from ddde.model.asking import Asking
from ddde.schema.variables import Number
from ddde.tasks.check import blame
from ddde.tasks.guessing import unslipped


def contested(asking: Asking, values: Array, forced: Array) -> tuple[Array, Array, Array]:
    """As :func:`ddde.tasks.guessing.blame`."""

    def judge(rows: Array, hidden: Array) -> Array:
        seen = np.where(hidden, np.nan, values[rows])
        return np.asarray(np.exp(asking.log_odds(seen, hidden).clip(-30, 30)))

    rows, hidden = np.arange(len(values)), np.zeros(values.shape, bool)
    odds = judge(rows, hidden)
    blamed = np.where(forced.any(1, keepdims=True), odds * forced, odds).argmax(1)
    open_rows = rows[~forced.any(1)]
    for winner, _ in blame.contests(
        judge, open_rows, hidden[open_rows], odds[open_rows], 0.05, rounds=1
    ):
        blamed[winner.row] = winner.column
    wanted, expected = blamed[:, None] == np.arange(values.shape[1]), np.full(len(values), np.nan)
    wanted &= [variable.has_values for variable in asking.schema.variables]
    for index, answer in asking.distributions(values, wanted):
        guess, own = answer.best_guess(), values[wanted[:, index], index]
        if isinstance(variable := asking.schema.variables[index], Number):
            guess = unslipped(variable, own, guess, *answer.quantile([0.01, 0.99]))
        expected[wanted[:, index]] = guess
    return blamed, expected, odds[rows, blamed] < 3 * float(slips.RATES[slips.ARBITRARY])
