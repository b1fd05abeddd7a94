"""Rows that would count too often: duplicates of one record, and the rows of one very busy person."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from ddde.arrays import Array
from ddde.structure.row_index import NO_KEY

# In nats: by how much chance must fail to explain a repeat, where few rows repeat and where most do.
UNLIKELY = 4.0
IMPOSSIBLE = 15.0
SURVEYED_COLUMNS = 40


def marks_of(columns: Sequence[Array]) -> Array:
    """A hash of each row."""
    return np.asarray(
        pd.util.hash_pandas_object(pd.DataFrame(dict(enumerate(columns))), index=False)
    )


def groups_of(columns: Sequence[Array]) -> Array:
    """A number for each row, counted from 0 as they first come, and equal for equal rows."""
    return np.asarray(pd.factorize(marks_of(columns))[0])


def copied(columns: Sequence[Array], ids: Sequence[Array] | None) -> Array:
    """Which rows repeat an earlier one, where its values are too rare to meet by chance.

    Rows must agree in their ``ids`` too. With None for those, only the rarest rows count as duplicates.
    A price list repeats its rows by nature, and so do rows of zeros, caps and missing values.
    """
    group = groups_of([*columns, *(ids or ())])
    _, first, counts = np.unique(group, return_index=True, return_counts=True)
    if counts.max(initial=0) <= 1:
        return np.zeros(len(group), bool)
    rarity = np.full(len(first), -np.log(len(first)))
    for column in columns[:: 1 + len(columns) // SURVEYED_COLUMNS]:
        values = pd.Series(column[first])
        plain = values.isin([0, values.min(), values.max(), np.nan])
        rarity -= np.log(values.map(values.value_counts(normalize=True)).mask(plain, 1.0))
    single = ids is not None and (counts == counts.min()).mean() > 0.5
    later = np.arange(len(group)) != first[group]
    return np.asarray(later & (np.asarray(rarity) > (UNLIKELY if single else IMPOSSIBLE))[group])


def surplus(entities: Array, rng: np.random.Generator) -> Array:
    """Which rows are over twice what all but a twentieth of the entities have."""
    keys = pd.Series(entities).iloc[rng.permutation(len(entities))]
    keys = keys[keys != NO_KEY]
    most = 2 * keys.value_counts().quantile(0.95, interpolation="lower")
    over = keys.groupby(keys).cumcount() >= most
    return np.asarray(over.reindex(range(len(entities)), fill_value=False))
