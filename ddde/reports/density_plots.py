"""Pictures of a density: a curve, contours, or marginals and pairs."""

from collections.abc import Callable, Mapping
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import FixedLocator, MaxNLocator

from ddde.arrays import Array
from ddde.model.fitted import FittedModel
from ddde.reports.figures import grid, literal
from ddde.schema.schema import Schema
from ddde.schema.variables import Category, Constant, Number, Variable
from ddde.tasks.sampling.sampler import Sampler

MAX_PAIRED = 5
MAX_MARGINALS = 15
SHOWN_LEVELS = 8
SAMPLES = 20_000
DEPTH = 9.0
Extent = list[tuple[float, float]]


def _all_numbers(schema: Schema) -> bool:
    return all(isinstance(variable, Number) for variable in schema.variables)


def is_planar(schema: Schema) -> bool:
    return len(schema.variables) == 2 and _all_numbers(schema)


def padded(low: float, high: float) -> tuple[float, float]:
    margin = 0.06 * (high - low) or 0.5
    return low - margin, high + margin


def extent_of(variable: Any) -> tuple[float, float]:
    return padded(variable.low, variable.high)


def label_axis(axis: Any, variable: Variable) -> None:
    """Name an axis, and show a distance in time in days, hours or minutes."""
    name = literal(variable.column)
    if isinstance(variable, Number) and variable.part == "since":
        size, unit = variable.shown_unit
        ticks = MaxNLocator(5).tick_values(variable.low / size, variable.high / size)
        axis.set_major_locator(FixedLocator([tick * size for tick in ticks]))
        axis.set_major_formatter(lambda seconds, _: f"{seconds / size:g}")
        name += f" ({unit} later)"
    elif variable.part != "value":
        name += f" ({variable.part})"
    axis.set_label_text(name)


def _frame(axes: Any, across: Variable, up: Variable, extent: Extent) -> None:
    axes.set(xlim=extent[0], ylim=extent[1])
    label_axis(axes.xaxis, across)
    label_axis(axes.yaxis, up)


def contours(
    axes: Any,
    log_density: Callable[[Array], Array],
    extent: Extent,
    top: float | None = None,
    size: int = 100,
) -> Any:
    """Fill contours down to ``DEPTH`` nats below ``top``, by default near the highest value."""
    xs, ys = (low + (high - low) * (np.arange(size) + 0.5) / size for low, high in extent)
    heights = log_density(np.stack(np.meshgrid(xs, ys), -1).reshape(-1, 2)).reshape(size, size)
    top = float(np.quantile(heights.clip(-1e9), 0.999)) if top is None else top
    levels = np.linspace(top - DEPTH, top, 19)
    return axes.contourf(xs, ys, heights.clip(top - DEPTH, top), levels, cmap="magma")


def plane(model: FittedModel, values: Array | None, unit_square: bool = False) -> Figure:
    """Contours over two numbers. Longitude goes across, so that a map looks like one."""
    variables = model.schema.variables
    order = [1, 0] if variables[0].column.lower().startswith("lat") else [0, 1]
    figure, [[axes]] = grid(1, 1, (5.4, 4.5) if unit_square else (9, 5))
    extent = [(0.0, 1.0) if unit_square else extent_of(variables[i]) for i in order]
    filled = contours(
        axes,
        lambda rows: model.log_density_up_to_constant(rows[:, order]),
        extent,
        size=100 if unit_square else 220,
    )
    figure.colorbar(filled, label=model.density_column.replace("_", " "), format="{x:z.1f}")
    if values is not None and not unit_square:
        axes.plot(*values[:: 1 + len(values) // 3000, order].T, ".", color="cyan", ms=1, alpha=0.5)
    _frame(axes, variables[order[0]], variables[order[1]], extent)
    return figure


def beside_truth(model: FittedModel, truth: Callable[[Array], Array]) -> Figure:
    """A toy's learned and true contours on the unit square, with one scale if the density is normalised."""
    figure, [[left, right]] = grid(1, 2, (4.8, 4.5))
    extent = [(0.0, 1.0)] * 2
    true = contours(right, truth, extent)
    top = None if model.density.caveat else true.levels[-1]
    contours(left, model.log_density_up_to_constant, extent, top)
    learned = "Learned, unnormalised" if model.density.caveat else "Learned"
    for axes, title in ((left, learned), (right, "True")):
        axes.set(title=title, xlabel="x₁", ylabel="x₂", xlim=extent[0], ylim=extent[1])
    figure.colorbar(true, label="log density", format="{x:z.1f}")
    return figure


def _curve(model: FittedModel, values: Array | None) -> Figure:
    figure, [[axes]] = grid(1, 1, (7, 4))
    extent = extent_of(model.schema.variables[0])
    xs = np.linspace(*extent, 600)
    if values is not None:
        axes.hist(
            values[np.isfinite(values)], 60, range=extent, density=True, color="0.8", label="data"
        )
    axes.plot(xs, np.exp(model.log_density_up_to_constant(xs[:, None])), label="model")
    label_axis(axes.xaxis, model.schema.variables[0])
    axes.set(ylabel="density")
    axes.legend()
    return figure


def _marginal(axes: Any, variable: Variable, sampled: Array, observed: Array | None) -> None:
    if isinstance(variable, Category):
        labels = variable.labels if variable.part != "value" else variable.labels[:SHOWN_LEVELS]
        bins = np.arange(len(labels) + 1) - 0.5
        ticks = range(0, len(labels), 1 + len(labels) // 10)
        names = ["blank" if labels[i] is None else literal(labels[i])[:18] for i in ticks]
        axes.set_xticks(ticks, names, rotation=40, ha="right", fontsize=7)
    else:
        assert isinstance(variable, Number)
        low, high = extent_of(variable)
        step = variable.step
        width = max(np.ceil((high - low) / 40 / step), 1) * step if step else 0.025
        bins = np.arange(variable.low - step / 2 - width, high + width, width)
    for column, style in (
        (observed, {"color": "0.8"}),
        (sampled, {"histtype": "step", "color": "C3"}),
    ):
        if column is not None:
            known = column[~np.isnan(column)]
            axes.hist(known, bins, weights=np.full(len(known), 1 / len(column)), **style)
    label_axis(axes.xaxis, variable)
    axes.set(yticks=[])


def _scatter(axes: Any, rows: Array, variables: list[Any], pair: list[int], **style: Any) -> None:
    """Points are spread a little over each column's grid, or they would hide each other."""
    steps = [variables[i].grid or float(variables[i].whole) for i in pair]
    spread = np.random.default_rng(len(rows)).uniform(-0.3, 0.3, (len(rows), 2)) * steps
    axes.plot(*(rows[:, pair] + spread).T, ".", ms=3, mew=0, **style)


def _marginals_and_pairs(model: FittedModel, values: Array | None) -> Figure:
    variables = model.schema.variables
    sampled = Sampler(model).values(SAMPLES, np.random.default_rng(0))
    varying = [i for i, variable in enumerate(variables) if not isinstance(variable, Constant)]
    shown = varying[:MAX_MARGINALS]
    numbers = [i for i in shown if isinstance(variables[i], Number)][:MAX_PAIRED]
    pairs = list(combinations(numbers, 2))
    across = min(5, len(shown) + len(pairs))
    figure, axes = grid(-(-(len(shown) + len(pairs)) // across), across, (3, 2.5))
    panels = list(axes.flat)
    for i in shown:
        observed = None if values is None else values[:, i]
        _marginal(panels.pop(0), variables[i], sampled[:, i], observed)
    for i, j in pairs:
        panel = panels.pop(0)
        extent = [extent_of(variables[i]), extent_of(variables[j])]
        _scatter(panel, sampled[:1500], variables, [i, j], color="C3", alpha=0.4)
        if values is not None:
            _scatter(panel, values[:: 1 + len(values) // 600], variables, [i, j], color="0.25")
        _frame(panel, variables[i], variables[j], extent)
    for panel in panels:
        panel.remove()
    figure.suptitle("The model's samples in red" + ("" if values is None else ", the data in grey"))
    return figure


def draw(model: FittedModel, values: Array | None = None) -> Figure:
    """The picture that suits the model, with the rows ``values`` over it if given."""
    if is_planar(model.schema):
        return plane(model, values)
    if len(model.schema.variables) == 1 and _all_numbers(model.schema):
        return _curve(model, values)
    return _marginals_and_pairs(model, values)


def side_by_side(estimators: Mapping[str, Any], rows: pd.DataFrame) -> Figure:
    """One panel an estimator, on one scale, for rows of one or two columns."""
    values = rows.to_numpy()
    extent = [padded(*np.quantile(column, [0.001, 0.999])) for column in values.T]
    figure, axes = grid(-(-len(estimators) // 4), min(len(estimators), 4), (3.6, 3))
    top = float(next(iter(estimators.values())).score_samples(values[:2000]).max())
    for panel, (name, estimator) in zip(axes.flat, estimators.items(), strict=False):
        if len(extent) == 1:
            xs = np.linspace(*extent[0], 400)
            panel.hist(values, 50, range=extent[0], density=True, color="0.8")
            panel.plot(xs, np.exp(estimator.score_samples(xs[:, None])))
        else:
            contours(panel, estimator.score_samples, extent, top)
            panel.plot(*values[:1000].T, ".", color="cyan", ms=1.5)
            panel.set(xlim=extent[0], ylim=extent[1], ylabel=literal(rows.columns[1]))
        panel.set(title=name, xlabel=literal(rows.columns[0]))
    for panel in axes.flat[len(estimators) :]:
        panel.remove()
    return figure
