"""The report that sets drawn rows beside real ones."""

from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from ddde.arrays import Array
from ddde.reports import figures, pages
from ddde.schema.variables import Category
from ddde.tasks.sampling.fidelity import Fidelity

MAX_COLUMNS = 40
MAX_PAIRS = 6
BINS = 30
LEVELS = 10
ACROSS = 4
REAL = "#8792a5"
DRAWN = "#d1652b"


def _name(fidelity: Fidelity, index: int) -> str:
    variable = fidelity.model.schema.variables[index]
    part = {"value": "", "since": f", seconds since {fidelity.model.schema.anchor}"}
    return figures.literal(variable.column + part.get(variable.part, f", {variable.part}"))


def _binned(fidelity: Fidelity, index: int, count: int) -> tuple[list[Array], list[str]]:
    """Each real and each drawn row's bin, or -1; and the bins' names."""
    variable = fidelity.model.schema.variables[index]
    both = [rows[:, index] for rows in (fidelity.real, fidelity.drawn)]
    known = both[0][np.isfinite(both[0])]
    if isinstance(variable, Category) or len(np.unique(known)) <= count:
        ordered = not isinstance(variable, Category) or variable.part != "value"
        top = (
            pd.Series(known[known >= 0] if isinstance(variable, Category) else known)
            .value_counts()
            .index
        )
        top = top[: 24 if ordered else LEVELS]
        top = top.sort_values() if ordered else top
        names = [
            variable.labels[int(v)] if isinstance(variable, Category) else f"{v:g}" for v in top
        ]
        return [top.get_indexer(each) for each in both], [
            figures.literal("blank" if n is None else n)[:14] for n in names
        ]
    low, high = np.quantile(known, [0.005, 0.995])
    edges = np.linspace(low, high, count + 1)
    bins = [np.where(np.isnan(each), -1, np.searchsorted(edges[1:-1], each)) for each in both]
    return bins, [f"{edge:.4g}" for edge in (edges[1:] + edges[:-1]) / 2]


def _label(axis: Any, names: list[str], most: int) -> None:
    places = range(0, len(names), -(-len(names) // most) or 1)
    axis.set_ticks(places, [names[place] for place in places], fontsize=7)


def _columns(fidelity: Fidelity, shown: list[int]) -> Figure:
    figure, axes = figures.grid(-(-len(shown) // ACROSS), ACROSS, (3, 2.2))
    for axis, index in zip(axes.flat, shown, strict=False):
        bins, names = _binned(fidelity, index, BINS)
        real, drawn = (
            np.bincount(each[each >= 0], minlength=len(names)) / len(each) for each in bins
        )
        axis.bar(range(len(names)), real, color=REAL, label="real")
        axis.plot(
            drawn,
            "_",
            color=DRAWN,
            markeredgewidth=2,
            markersize=min(14, 140 / max(len(names), 1)),
            label="drawn",
        )
        _label(axis.xaxis, names, LEVELS if fidelity.categories[index] else 5)
        axis.tick_params("x", rotation=40 * fidelity.categories[index])
        axis.tick_params("y", labelsize=7)
        axis.set_title(_name(fidelity, index), fontsize=9)
    for axis in axes.flat[len(shown) :]:
        axis.remove()
    axes[0, 0].legend(fontsize=7)
    return figure


def _pairs(fidelity: Fidelity, shown: list[int]) -> Figure:
    """The most strongly related pairs, and the two whose drawn rows differ most."""
    binned = {index: _binned(fidelity, index, 12) for index in shown}
    tables = {}
    for a, b in combinations(shown, 2):
        (first, rows) = binned[a]
        (second, columns) = binned[b]
        ranges = [np.arange(len(names) + 1) - 0.5 for names in (rows or [""], columns or [""])]
        tables[a, b] = [
            np.histogram2d(x, y, ranges)[0] / len(x) for x, y in zip(first, second, strict=True)
        ]
    related = {
        pair: np.abs(real - np.outer(real.sum(1), real.sum(0))).sum()
        for pair, (real, _) in tables.items()
    }
    apart = {pair: np.abs(real - drawn).sum() for pair, (real, drawn) in tables.items()}
    chosen = sorted(related, key=related.__getitem__, reverse=True)[: MAX_PAIRS - 2]
    chosen += sorted(apart.keys() - {*chosen}, key=lambda pair: (-apart[pair], pair))[:2]
    figure, axes = figures.grid(-(-len(chosen) // 2), 4, (3, 2.7))
    for place, (a, b) in enumerate(chosen):
        for axis, table, title in zip(
            axes.flat[2 * place :], tables[a, b], ("real", "drawn"), strict=False
        ):
            axis.imshow(
                np.sqrt(table),
                origin="lower",
                aspect="auto",
                cmap="Blues",
                vmin=0,
                vmax=np.sqrt(tables[a, b][0].max()) or 1,
            )
            axis.set(title=title, ylabel=_name(fidelity, a), xlabel=_name(fidelity, b))
            _label(axis.yaxis, binned[a][1], LEVELS)
            _label(axis.xaxis, binned[b][1], LEVELS)
            axis.tick_params("x", rotation=60)
    for axis in axes.flat[2 * len(chosen) :]:
        axis.remove()
    return figure


def _closeness(distances: tuple[Array, Array]) -> Figure:
    figure, axes = figures.grid(1, 1, (6, 2.8))
    edges = np.histogram_bin_edges(np.concatenate(distances), BINS)
    axes[0, 0].hist(distances[1], edges, color=REAL, label="to the nearest held-out row")
    axes[0, 0].hist(
        distances[0],
        edges,
        color=DRAWN,
        histtype="step",
        linewidth=2,
        label="to the nearest training row",
    )
    axes[0, 0].set(xlabel="distance from a drawn row", yticks=[])
    axes[0, 0].legend()
    return figure


def write(path: Path, title: str, fidelity: Fidelity) -> None:
    shown = [i for i, span in enumerate(fidelity.model.schema.spans) if span.stop > span.start][
        :MAX_COLUMNS
    ]
    pages.write(
        path,
        "sample.html.jinja",
        title=f"Drawn rows beside {title}",
        lines=fidelity.summary(),
        rules=fidelity.rules(),
        columns=figures.data_uri(_columns(fidelity, shown)),
        pairs=len(shown) > 1 and figures.data_uri(_pairs(fidelity, shown)),
        closeness=fidelity.distances and figures.data_uri(_closeness(fidelity.distances)),
    )
