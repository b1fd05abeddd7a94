"""Support, counted in individuals: what fewer than five of them share is neither stored nor drawn.

``owners`` has a key for each row, equal for the rows of one individual.
"""

from dataclasses import replace

import numpy as np
import pandas as pd

from ddde.arrays import Array
from ddde.schema.quantiles import COMMON, once_each, shared_quantiles, smoothed
from ddde.schema.schema import Schema
from ddde.schema.variable_fitting import fit_number
from ddde.schema.variables import Category, Constant, Number, Variable

# A tail's scale is the mean excess of this many individuals, and a value this many scales past them is isolated.
TAIL = 15
ISOLATED = 10
# An attribute is fixed if this share of an individual's later rows repeat its first value.
FIXED = 0.9


def support(values: Array, owners: Array) -> Array:
    """Count, for each row, the individuals that have its value, (n,)."""
    counts = pd.Series(once_each(values, owners)).value_counts()
    return np.asarray(counts.reindex(values, fill_value=0))


def own_repeats(values: Array, owners: Array) -> Array:
    """Say which rows only repeat, for one individual, a value that too few individuals share, (n,)."""
    again = pd.DataFrame({"value": values, "owner": owners}).duplicated().to_numpy()
    return np.asarray(again & (support(values, owners) < COMMON)) if again.any() else again


def _category(variable: Category, values: Array, owners: Array) -> Category | None:
    """Levels of too few individuals count as unseen. Without any other, the column is not modelled."""
    levels = np.where(values >= 0, values, np.nan)
    counts = np.bincount(once_each(levels, owners).astype(int), minlength=len(variable.levels))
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


def _number(variable: Number, values: Array, owners: Array) -> Number:
    once = once_each(values, owners)
    if not len(once):
        return variable
    if any(np.sum(once == atom) < COMMON for atom in filter(None, variable.atoms)):
        with_missing = np.append(once, values[np.isnan(values)][:1])
        refitted = fit_number(variable.column, with_missing, variable.whole, True)
        variable = replace(refitted, part=variable.part)
    low, high = shared_quantiles(once, [0.001, 0.999]).tolist()
    centre = variable.centre
    if not variable.exact_mass:
        centre = float(shared_quantiles(once, np.mean(once < centre)))
    if variable.whole:
        low, high = float(round(low)), float(round(high))
    return replace(variable, centre=centre, low=low, high=high)


def shared(schema: Schema, values: Array, owners: Array) -> Schema:
    """Return the schema without any level or number that too few of these rows' individuals share."""
    variables: list[Variable | None] = []
    for variable, own in zip(schema.variables, values.T, strict=True):
        if isinstance(variable, Number):
            variables.append(_number(variable, own, owners))
        elif isinstance(variable, Category) and variable.part == "value":
            variables.append(_category(variable, own, owners))
        elif not (isinstance(variable, Constant) and 0 < len(once_each(own, owners)) < COMMON):
            variables.append(variable)
    return replace(schema, variables=[each for each in variables if each is not None])


def isolated(values: Array, owners: Array) -> Array:
    """Say which rows lie so far beyond all others that a density would have to mark their very place, (n,)."""
    found = np.zeros(len(values), bool)
    for side in (values, -values):
        highest = pd.Series(side).groupby(owners, sort=False).max().dropna().to_numpy()
        if len(highest) >= 2 * (COMMON + TAIL):
            top = np.sort(np.partition(highest, -COMMON - TAIL)[-COMMON - TAIL :])[: TAIL + 1]
            # Ties, as of a count, show no tail; the distance from the middle then stands in.
            scale = max((top - top[0]).mean(), (top[-1] - np.median(highest)) / ISOLATED)
            found |= (side > top[-1] + ISOLATED * scale) & (scale > 0)
    return found


def is_fixed(values: Array, owners: Array) -> bool:
    """Say whether a column is an attribute of each individual, and not of each row."""
    rows = pd.DataFrame({"value": values, "owner": owners})[np.isfinite(values)]
    later = rows["owner"].duplicated()
    repeats = rows["value"] == rows.groupby("owner")["value"].transform("first")
    return bool(later.sum() >= 2 * COMMON and repeats[later].mean() >= FIXED)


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
