"""The report that sets drawn rows beside real ones."""

from collections.abc import Iterator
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
LABEL_LENGTH = 32
REAL = "#8792a5"
DRAWN = "#d1652b"


def _name(fidelity: Fidelity, index: int) -> str:
    variable = fidelity.model.schema.variables[index]
    part = {
        "value": "",
        "since": f", {variable.shown_unit[1]} since {fidelity.model.schema.anchor}",
    }
    return variable.column + part.get(variable.part, f", {variable.part}")


def _binned(fidelity: Fidelity, index: int, count: int) -> tuple[list[Array], list[str]]:
    """Each real and each drawn row's bin, or -1; and the bins' names."""
    variable = fidelity.model.schema.variables[index]
    both = [rows[:, index] / variable.shown_unit[0] for rows in (fidelity.real, fidelity.drawn)]
    known = both[0][np.isfinite(both[0])]
    is_category = isinstance(variable, Category)
    if is_category or len(np.unique(known)) <= count:
        top = pd.Series(known[known >= 0] if is_category else known).value_counts().index
        top = top[:LEVELS] if is_category and variable.part == "value" else top[:24].sort_values()
        labels = [
            variable.labels[int(v)] if isinstance(variable, Category) else f"{v:g}" for v in top
        ]
        names = ["blank" if label is None else str(label) for label in labels]
        return [top.get_indexer(each) for each in both], names
    low, high = np.quantile(known, [0.005, 0.995])
    edges = np.linspace(low, high, count + 1)
    bins = [np.where(np.isnan(each), -1, np.searchsorted(edges[1:-1], each)) for each in both]
    # The outer bins are named by their outer edges, so that an axis starts at a spike such as 0.
    return bins, [f"{place:.4g}" for place in (low, *(edges[2:-1] + edges[1:-2]) / 2, high)]


def _shortened(name: str) -> str:
    """Keep both ends of a very long name, since like names often differ only at one."""
    half = LABEL_LENGTH // 2
    return name if len(name) <= LABEL_LENGTH else f"{name[:half]}…{name[-half:]}"


def _label(axis: Any, names: list[str], most: int) -> None:
    places = range(0, len(names), -(-len(names) // most) or 1)
    axis.set_ticks(
        places, [figures.literal(_shortened(names[place])) for place in places], fontsize=9
    )


def _shares(bins: list[Array], count: int) -> Array:
    """Return the real and the drawn rows' share of each bin, (2, 1 + bins). The first is that of -1."""
    return np.array([np.bincount(each + 1, minlength=count + 1) / len(each) for each in bins])


def _column(fidelity: Fidelity, index: int) -> dict[str, Any]:
    """Return one column's bars, and the total variation distance between its real and drawn shares."""
    bins, names = _binned(fidelity, index, BINS)
    real, drawn = _shares(bins, len(names))[:, 1:]
    highest = max(real.max(initial=0), drawn.max(initial=0)) or 1
    heights = [(100 * shares / highest).round(1).tolist() for shares in (real, drawn)]
    if fidelity.categories[index]:
        # Every level counts, though only the commonest are shown.
        codes = pd.factorize(np.concatenate([fidelity.real[:, index], fidelity.drawn[:, index]]))[0]
        bins = np.split(codes, [len(fidelity.real)])
    real, drawn = _shares(bins, max(each.max() for each in bins) + 1)
    pooled = np.average([real, drawn], axis=0, weights=[*map(len, bins)])
    variance = pooled * (1 - pooled) * sum(1 / len(each) for each in bins)
    return {
        "name": _name(fidelity, index),
        "distance": np.abs(real - drawn).sum() / 2,
        "by_chance": np.sqrt(2 / np.pi * variance).sum() / 2,
        "is_histogram": len(names) > LEVELS,
        "bars": list(zip(names, *heights, strict=True)),
    }


def _pairs(fidelity: Fidelity, shown: list[int]) -> Iterator[tuple[str, str]]:
    """Yield the name and the picture of the most strongly related pairs, and the two whose drawn rows differ most."""
    binned = {index: _binned(fidelity, index, 12) for index in shown}
    tables = {}
    for a, b in combinations(shown, 2):
        first, rows = binned[a]
        second, columns = binned[b]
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
    for a, b in chosen:
        up, across = (min(max(map(len, binned[i][1]), default=0), LABEL_LENGTH) for i in (a, b))
        figure, axes = figures.grid(1, 2, (2 + up / 25, 2 + across / 13))
        highest = np.sqrt(tables[a, b][0].max()) or 1
        for axis, table, title in zip(axes.flat, tables[a, b], ("real", "drawn"), strict=True):
            axis.imshow(
                np.sqrt(table), origin="lower", aspect="auto", cmap="Blues", vmin=0, vmax=highest
            )
            axis.set(title=title)
            _label(axis.yaxis, binned[a][1], LEVELS)
            _label(axis.xaxis, binned[b][1], LEVELS if fidelity.categories[b] else 4)
            axis.tick_params("x", rotation=90)
            axis.label_outer()
        yield f"{_name(fidelity, a)} (up) against {_name(fidelity, b)}", figures.data_uri(figure)


def _closeness(distances: tuple[Array, Array]) -> Figure:
    figure, [[axes]] = figures.grid(1, 1, (4.4, 2.6))
    drawn, real = distances
    edges = np.histogram_bin_edges(np.concatenate(distances), BINS)
    axes.hist(real, edges, density=True, color=REAL, label="other training rows")
    axes.hist(
        drawn, edges, density=True, color=DRAWN, label="drawn rows", histtype="step", linewidth=2
    )
    axes.set(xlabel="distance to the nearest training row", yticks=[])
    axes.legend()
    return figure


def write(path: Path, title: str, fidelity: Fidelity) -> None:
    varying = [i for i, span in enumerate(fidelity.model.schema.spans) if span.stop > span.start]
    columns = [_column(fidelity, index) for index in varying]
    pages.write(
        path,
        "sample.html.jinja",
        title=f"Drawn rows beside {title}",
        lines=fidelity.summary(),
        rules=fidelity.rules(),
        columns=sorted(columns, key=lambda each: each["by_chance"] - each["distance"]),
        pairs=list(_pairs(fidelity, varying[:MAX_COLUMNS])),
        closeness=fidelity.distances and figures.data_uri(_closeness(fidelity.distances)),
    )
