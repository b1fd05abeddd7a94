"""Support, counted in individuals: what fewer than five of them share is neither stored nor drawn.

The rule is applied to a column's values by :func:`~ddde.schema.quantiles.smoothed`, and every stored number is
taken from what that returns. The networks train on true values, without the ``exposed`` ones.

``owners`` has a key for each row, equal for the rows of one individual.
"""

from dataclasses import replace

import numpy as np
import pandas as pd

from ddde.arrays import Array
from ddde.schema.quantiles import (
    COMMON,
    exposed,
    once_each,
    ranked,
    repeats,
    smoothed,
    standing_apart,
)
from ddde.schema.schema import Schema
from ddde.schema.variable_fitting import fit_number
from ddde.schema.variables import Category, Constant, Number, Variable

# If more rows than this share have an exposed value, as in a wide table, they cannot all be left out.
MOST_LEFT_OUT = 0.1
# An attribute is fixed if this share of an individual's later rows repeat its first value.
FIXED = 0.9


def support(values: Array, owners: Array) -> Array:
    """Count, for each row, the individuals that have its value, (n,)."""
    counts = pd.Series(once_each(values, owners)).value_counts()
    return np.asarray(counts.reindex(values, fill_value=0))


def own_repeats(values: Array, owners: Array) -> Array:
    """Say which rows only repeat, for one individual, a value that too few individuals share, (n,)."""
    again = repeats(values, owners)
    return np.asarray(again & (support(values, owners) < COMMON)) if again.any() else again


def level_counts(variable: Category, values: Array, owners: Array) -> Array:
    """Count the individuals that have each level, (levels,)."""
    seen = np.where(values >= 0, values, np.nan)
    return np.bincount(once_each(seen, owners).astype(int), minlength=len(variable.levels))


def _category(variable: Category, values: Array, owners: Array) -> Category | None:
    """Levels of too few individuals count as unseen. Without any other, the column is not modelled."""
    counts = level_counts(variable, values, owners)
    kept = [i for i, key in enumerate(variable.levels) if counts[i] >= COMMON or not key]
    if len(kept) == len(variable.levels):
        return variable
    if not any(variable.levels[i] for i in kept):
        return None
    unseen = np.mean(~np.isnan(values) & ~np.isin(values, kept))
    return replace(
        variable,
        levels=[variable.levels[i] for i in kept],
        labels=[variable.labels[i] for i in kept],
        unseen=float(np.clip(unseen, variable.unseen, 0.9)),
    )


def shared_values(values: Array, owners: Array) -> Array:
    """Return, for each row, a value that is no one's own, (n,). With too few individuals all are missing."""
    ordered = ranked(values, owners)
    found = np.where(np.isinf(values), values, np.nan)
    if not exposed(ordered).all():
        known = np.isfinite(values)
        places = np.searchsorted(ordered, values[known]).clip(max=len(ordered) - 1)
        found[known] = smoothed(ordered)[places]
    return found


def _are_exposed(values: Array, owners: Array) -> Array:
    apart = standing_apart(values, owners)
    ordered = np.sort(once_each(values[~apart], owners[~apart]))
    return np.asarray(apart | np.isin(values, ordered[exposed(ordered)]))


def fit_shared(variable: Variable, values: Array, owners: Array) -> Number | Constant | None:
    """Fit a number or a constant to its shared values; or nothing, if too few individuals have any."""
    shared = shared_values(values, owners)[~own_repeats(values, owners)]
    known = shared[np.isfinite(shared)]
    if not len(known):
        return None if np.isfinite(values).any() else variable  # type: ignore[return-value]
    hidden = np.unique(values[np.isfinite(values) & ~_are_exposed(values, owners)])
    if len(hidden) == 1 and variable.part == "value":
        return Constant(
            variable.column, value=float(known[0]), has_missing=len(known) < len(shared)
        )
    number = fit_number(variable.column, shared, getattr(variable, "whole", False), True, hidden)
    return replace(number, part=variable.part)


def shared(schema: Schema, values: Array, owners: Array) -> Schema:
    """Return the schema without any level or number that too few of these rows' individuals share."""
    variables: list[Variable | None] = []
    for variable, own in zip(schema.variables, values.T, strict=True):
        if not isinstance(variable, Category):
            variables.append(fit_shared(variable, own, owners))
        elif variable.part == "value":
            variables.append(_category(variable, own, owners))
        else:
            variables.append(variable)
    return replace(schema, variables=[each for each in variables if each is not None])


def _exposed_cells(schema: Schema, values: Array, owners: Array) -> Array:
    found = np.zeros(values.shape, bool)
    for index, variable in enumerate(schema.variables):
        if isinstance(variable, Number):
            found[:, index] = _are_exposed(values[:, index], owners)
    return found


def fittable(schema: Schema, values: Array, owners: Array) -> Array:
    """Say which rows to fit, (n,): those without an exposed number, unless that leaves out too many."""
    found = _exposed_cells(schema, values, owners).any(1)
    return np.asarray(~found | (found.mean() >= MOST_LEFT_OUT))


def covered(schema: Schema, values: Array, owners: Array) -> Array:
    """Return the rows with a shared value in the place of each exposed number."""
    cells = _exposed_cells(schema, values, owners)
    values = values.copy()
    for index in np.flatnonzero(cells.any(0)):
        shared = schema.variables[index].on_grid(shared_values(values[:, index], owners))
        values[cells[:, index], index] = shared[cells[:, index]]
    return values


def is_fixed(values: Array, owners: Array) -> bool:
    """Say whether a column is an attribute of each individual, and not of each row."""
    rows = pd.DataFrame({"value": values, "owner": owners})[np.isfinite(values)]
    later = rows["owner"].duplicated()
    same = rows["value"] == rows.groupby("owner")["value"].transform("first")
    return bool(later.sum() >= 2 * COMMON and same[later].mean() >= FIXED)


def redrawn(schema: Schema, values: Array, owners: Array, rng: np.random.Generator) -> Array:
    """Return rows to train on, in which each individual's own numbers are drawn afresh in every row.

    A number is drawn from among those of the five individuals nearest in rank, so that the rows of one
    individual make no spike in the density.
    """
    if len(np.unique(owners)) == len(owners):
        return values
    values = values.copy()
    for variable, own in zip(schema.variables, values.T, strict=True):
        if isinstance(variable, Number) and is_fixed(own, owners):
            ordered = np.sort(once_each(own, owners))
            rows = np.flatnonzero(np.isfinite(own) & (support(own, owners) < COMMON))
            ranks = np.searchsorted(ordered, own[rows]) + COMMON * (rng.random(len(rows)) - 0.5)
            last = len(ordered) - 1
            ranks = last - np.abs(last - np.abs(ranks))
            own[rows] = variable.on_grid(np.interp(ranks, np.arange(last + 1), smoothed(ordered)))
    return values
