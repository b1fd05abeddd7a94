"""One column given another: quantile bands over the data, or each level's probability."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from ddde.arrays import Array
from ddde.errors import InputError
from ddde.model.distributions import LevelDistribution
from ddde.model.fitted import FittedModel
from ddde.reports.density_plots import SHOWN_LEVELS, extent_of, label_axis, padded
from ddde.reports.figures import grid, literal
from ddde.schema.cells import find_column
from ddde.schema.schema import Schema
from ddde.schema.variables import Category, Number

POINTS = 120
MAX_LEVELS = 24
BANDS = {"90%": (0.05, 0.95), "50%": (0.25, 0.75)}


def _variable(schema: Schema, name: str) -> int:
    name = find_column(name, schema.by_name)
    for index, variable in enumerate(schema.variables):
        varies = schema.spans[index].stop > schema.spans[index].start
        if variable.column == name and varies and isinstance(variable, Number | Category):
            return index
    raise InputError(f"Column {name!r} ({schema.kinds[name]}) is not modelled, or never varies.")


def _places(axes: Any, across: Any) -> Array:
    """The given column's values to ask at."""
    if isinstance(across, Number):
        axes.set(xlim=extent_of(across))
        return np.unique(across.on_grid(np.linspace(across.low, across.high, POINTS)))
    levels = [i for i, level in enumerate(across.levels) if level][:MAX_LEVELS]
    axes.set_xticks(levels, [literal(across.labels[i]) for i in levels], rotation=40, ha="right")
    axes.set(xlim=(levels[0] - 0.6, levels[-1] + 0.6))
    return np.array(levels, float)


def draw(model: FittedModel, column: str, given: str, values: Array | None) -> Figure:
    """All other columns count as unknown."""
    up, across = (_variable(model.schema, name) for name in (column, given))
    if up == across:
        raise InputError("--column and --given must differ.")
    variables = model.schema.variables
    figure, [[axes]] = grid(1, 1, (8, 5))
    xs = _places(axes, variables[across])
    rows = np.full((len(xs), len(variables)), np.nan)
    rows[:, across] = xs
    answer = model.conditional_model.distribution(rows, up)
    stepped = isinstance(variables[across], Category)
    places, each = ((xs[:, None] + [-0.4, 0.4, np.nan]).ravel(), 3) if stepped else (xs, 1)
    if isinstance(answer, LevelDistribution):
        shown = answer.chances[:SHOWN_LEVELS].repeat(each, 1)
        layers = axes.stackplot(places, shown, alpha=0.8)
        # Given outright, a name that starts with an underscore is not hidden.
        labels = [*map(literal, answer.labels[:SHOWN_LEVELS])]
        axes.legend(layers, labels, loc="upper left", bbox_to_anchor=(1, 1))
        axes.set(ylim=(0, 1), ylabel=f"probability of {literal(variables[up].column)}")
    else:
        if values is not None:
            some = values[:: 1 + len(values) // 3000]
            spread = np.random.default_rng(0).uniform(-0.3, 0.3, len(some)) * stepped
            axes.plot(
                some[:, across] + spread, some[:, up], ".", color="0.3", ms=3, mew=0, alpha=0.5
            )
        for (name, levels), alpha in zip(BANDS.items(), (0.2, 0.4), strict=True):
            low, high = answer.quantile(levels).repeat(each, 1)
            axes.fill_between(places, low, high, color="C0", alpha=alpha, lw=0, label=name)
        axes.plot(places, answer.quantile(0.5).repeat(each), color="C0", label="median")
        # Not the column's whole range, which one wild value would set.
        low, high = answer.quantile([0.01, 0.99])
        axes.set(ylim=padded(low.min(), high.max()))
        label_axis(axes.yaxis, variables[up])
        axes.legend()
    label_axis(axes.xaxis, variables[across])
    return figure
