"""Which rows train, which stop the training, and which calibrate."""

import numpy as np
import pandas as pd

from ddde.arrays import Array
from ddde.errors import InputError

MIN_ROWS = 5
MAX_VALIDATION = 4096
MAX_CALIBRATION = 50_000


def calibration_size(rows: int) -> int:
    """A fifth of the rows; up to a third where that reaches the 99 which a 1% rate needs."""
    return min(max(rows // 5, 99 if rows >= 297 else 0), MAX_CALIBRATION)


def hold_out(
    count: int, size: int, rng: np.random.Generator, times: Array | None = None
) -> tuple[Array, Array]:
    """The rows to fit and ``size`` rows to hold out: at random, or the latest by ``times``."""
    if count < MIN_ROWS:
        raise InputError(f"There are {count} rows; fitting needs at least {MIN_ROWS}.")
    order = rng.permutation(count)
    if times is not None:
        order = order[np.argsort(np.nan_to_num(times[order], nan=-np.inf), kind="stable")]
    return np.sort(order[: count - size]), np.sort(order[count - size :])


def tickets(x: Array, rng: np.random.Generator) -> Array:
    """A random number a row, by which to split them.

    Copies of a row share theirs, so that memorising earns nothing. A row so common that it is a
    feature of the distribution is split like any other rows.
    """
    hashes = pd.util.hash_pandas_object(pd.DataFrame(x), index=False)
    group = pd.factorize(hashes)[0]
    common = np.bincount(group)[group] > max(5, len(x) / 200)
    return np.where(common, rng.random(len(x)), rng.random(len(x))[group])


def stopping_rows(x: Array, rng: np.random.Generator) -> tuple[Array, Array]:
    """Training and validation rows (about a tenth) of x."""
    size = min(max(len(x) // 10, min(20, len(x) // 5), 1), MAX_VALIDATION)
    order = np.argsort(tickets(x, rng), kind="stable")
    return np.sort(order[size:]), rng.permutation(order[:size])
