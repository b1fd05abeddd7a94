"""Which rows train, which stop the training, and which calibrate."""

import numpy as np
import pandas as pd

from ddde.arrays import Array
from ddde.errors import InputError
from ddde.history.copies import groups_of
from ddde.history.places import NO_KEY, Places

MIN_ROWS = 5
MAX_VALIDATION = 4096
MAX_CALIBRATION = 50_000


def calibration_size(rows: int) -> int:
    """A fifth of the rows; up to a third where that reaches the 99 which a 1% rate needs."""
    return min(max(rows // 5, 99 if rows >= 297 else 0), MAX_CALIBRATION)


def _check(count: int) -> None:
    if count < MIN_ROWS:
        raise InputError(f"There are {count} rows; fitting needs at least {MIN_ROWS}.")


def hold_out(
    count: int, size: int, rng: np.random.Generator, times: Array | None = None
) -> tuple[Array, Array]:
    """The rows to fit and ``size`` rows to hold out: at random, or the latest by ``times``."""
    _check(count)
    order = rng.permutation(count)
    if times is not None:
        order = order[np.argsort(np.nan_to_num(times[order], nan=-np.inf), kind="stable")]
    return np.sort(order[: count - size]), np.sort(order[count - size :])


def _uncommon(group: Array) -> Array:
    """A row so common that it is a feature of the distribution is split like any other rows."""
    return np.asarray(np.bincount(group)[group] <= max(5, len(group) / 200))


def _by_entity(entities: Array, size: int, rng: np.random.Generator) -> Array:
    """A random number an entity. One that would fill most of ``size`` rows is split by row."""
    group = pd.factorize(entities)[0]
    whole = (entities != NO_KEY) & (np.bincount(group)[group] <= max(0.75 * size, 1))
    return np.where(whole, rng.random(len(group))[group], rng.random(len(group)))


def as_used(
    split: str, places: Places, copies: Array, size: int, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Like :func:`hold_out`, so that the held-out rows stand to the others as new rows will.

    Args:
        split: As in :class:`~ddde.schema.structure.Structure`.
        copies: A number a row, equal for equal rows, which stay together.
    """
    count = len(copies)
    _check(count)
    shuffled = rng.permutation(count).argsort() / count
    later = np.lexsort((shuffled, np.nan_to_num(places.times, nan=-np.inf))).argsort() / count
    ticket = shuffled if split == "random" else later
    if split in ("entities", "both"):
        ticket = np.maximum(_by_entity(places.entities, size, rng), later * (split == "both"))
    first = np.unique(copies, return_index=True)[1][copies]
    ticket = np.where(_uncommon(copies), ticket[first], ticket)
    held_out = ticket >= np.append(np.sort(ticket), np.inf)[count - size]
    return np.flatnonzero(~held_out), np.flatnonzero(held_out)


def tickets(x: Array, rng: np.random.Generator) -> Array:
    """A random number a row, by which to split them. Copies share theirs, so that memorising earns nothing."""
    group = groups_of([*x.T])
    return np.where(~_uncommon(group), rng.random(len(x)), rng.random(len(x))[group])


def stopping_rows(
    x: Array, rng: np.random.Generator, entities: Array | None = None
) -> tuple[Array, Array]:
    """Training and validation rows (about a tenth) of x. An entity's rows stay together."""
    size = min(max(len(x) // 10, min(20, len(x) // 5), 1), MAX_VALIDATION)
    ticket = tickets(x, rng) if entities is None else _by_entity(entities, 2 * size, rng)
    order = np.argsort(ticket, kind="stable")
    if entities is not None:
        size = int((ticket <= ticket[order[size - 1]]).sum())
    return np.sort(order[size:]), rng.permutation(order[:size])
