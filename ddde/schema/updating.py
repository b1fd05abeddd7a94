"""A schema that takes in what later rows show, and keeps the meaning of every earlier value."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from ddde.arrays import Array
from ddde.schema import personal_data, support
from ddde.schema.cells import Parsed
from ddde.schema.columns import CategoricalColumn
from ddde.schema.quantiles import COMMON, ranked, smoothed
from ddde.schema.schema import Schema
from ddde.schema.variable_fitting import MAX_LEVELS
from ddde.schema.variables import Category, Constant, Number, Variable

# What comes less often than this stays an anomaly.
RECURRING = 3


def _category(old: Category, column: CategoricalColumn, parsed: Parsed, owners: Array) -> Category:
    [new] = column.learn(parsed, None, True)
    assert isinstance(new, Category)
    values = column.values(new, parsed, None)
    counts = support.level_counts(new, values, owners)
    counts += np.isnan(values).sum() * (np.array(new.levels) == "")
    known = set(old.levels)
    added = [
        i
        for i, key in enumerate(new.levels)
        if key not in known and counts[i] >= (COMMON if key else RECURRING)
    ]
    if personal_data.in_text(old.column, pd.Series([new.levels[i] for i in added], dtype="str")):
        return old
    added = added[: MAX_LEVELS - len(old.levels)]
    levels = [new.levels[i] for i in added]
    labels = [new.labels[i] for i in added]
    return replace(old, levels=[*old.levels, *levels], labels=[*old.labels, *labels])


def _number(old: Number, values: Array, owners: Array) -> Number:
    known = ranked(values, owners)
    new = replace(old)
    if np.isnan(values).sum() >= RECURRING and None not in old.atoms:
        new.atoms = [*old.atoms, None]
    if len(known) < 2 * RECURRING:
        return new
    low, high = smoothed(known)[[RECURRING - 1, -RECURRING]].tolist()
    new.low = min(old.low, low)
    new.high = max(old.high, high)
    new.floor = None if old.floor is None or low < old.floor else old.floor
    new.cap = None if old.cap is None or high > old.cap else old.cap
    if old.negative_below is not None and low < 0:
        new.negative_below = None
    if old.whole and np.count_nonzero(known % 1) >= RECURRING:
        new.whole = False
        new.exact_mass = False
        new.grid = 0.0
    return new


def _constant(old: Constant, values: Array, owners: Array) -> Variable:
    has_missing = old.has_missing or bool(np.isnan(values).sum() >= RECURRING)
    new = support.fit_shared(old, values, owners)
    if isinstance(new, Constant):
        return replace(new, has_missing=has_missing)
    if new is None:
        return replace(old, has_missing=has_missing)
    earlier = np.append(np.full(len(values), old.value), [np.nan] * has_missing)
    individuals = np.append(pd.factorize(owners)[0], -1 - np.arange(len(earlier)))
    return support.fit_shared(old, np.append(values, earlier), individuals) or old


def revised(schema: Schema, parsed_columns: Mapping[str, Parsed], owners: Array) -> Schema:
    """Levels are only ever added at the end. Those of a column that advances are not worth adding."""
    variables = []
    for variable, values, stationary in zip(
        schema.variables, schema.values(parsed_columns).T, schema.stationary, strict=True
    ):
        column = schema.by_name[variable.column]
        if isinstance(variable, Number):
            variable = _number(variable, values, owners)
        elif isinstance(variable, Constant):
            variable = _constant(variable, values, owners)
        elif (
            isinstance(variable, Category) and isinstance(column, CategoricalColumn) and stationary
        ):
            variable = _category(variable, column, parsed_columns[column.name], owners)
        variables.append(variable)
    return replace(schema, variables=variables)
