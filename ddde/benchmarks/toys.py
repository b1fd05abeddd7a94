"""``ddde benchmark toys``: the paper's Figs. 1 and 2, and test NLL beside the truth and KDE."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd

from ddde.arrays import Array
from ddde.baselines import KDE
from ddde.benchmarks.bench import Bench, by_method, recipe
from ddde.model import folder
from ddde.reports import figures
from ddde.reports.density_plots import contours
from ddde.training.paired import ToyDataModule

FIGURE_1 = ("correlated", "moons", "circles")
FIGURE_2 = ("gaussian", "gmm")
GRIDS = {
    "KDE, the paper's grid": 2.0 ** np.arange(-5, 6),
    "KDE, finer grid": 2.0 ** np.arange(-7, -2, 0.25),
}


def _estimators(
    name: str, seed: int, run: Path
) -> tuple[ToyDataModule, dict[str, Callable[[Array], Array]]]:
    """Return a run's rows, and the log-densities of the truth, of KDE on those rows and of its model."""
    data = ToyDataModule(**recipe(f"paper/{name}")[1], seed=seed)
    kernels = {
        label: KDE(grid.tolist(), scaled=False).fit(data.prepared.train.numpy()).score_samples
        for label, grid in GRIDS.items()
    }
    return data, {
        "truth": data.truth.score_samples,
        **kernels,
        "DDDE": folder.load(run).log_density,
    }


def _draw(runs: dict[str, Path], seed: int, path: Path) -> None:
    figure, axes = figures.grid(len(runs), 5, (3, 3))
    for (name, run), (scatter, *panels) in zip(runs.items(), axes, strict=True):
        data, estimators = _estimators(name, seed, run)
        scatter.plot(*data.prepared.train.T, ".", ms=1.5)
        scatter.set(xlim=(0, 1), ylim=(0, 1), title=name)
        top = float(data.truth.score_samples(data.prepared.test_values).max())
        for panel, (label, log_density) in zip(panels, estimators.items(), strict=True):
            contours(panel, log_density, [(0, 1), (0, 1)], top, size=100)
            nll = -log_density(data.prepared.test_values).mean()
            panel.set(title=f"{label}\nNLL {nll:.3f}", xticks=[], yticks=[])
    figures.save(figure, path)


def run(bench: Bench) -> None:
    seeds = bench.seeds(5)
    cells = []
    drawn = {}
    for name in bench.sets(FIGURE_2 + FIGURE_1):
        used = seeds if name in FIGURE_2 else seeds[:1]
        fits = bench.sweep(
            name, ["-c", f"paper/{name}"], {"trainer.limit_val_batches": 0}, {}, used
        )
        drawn[name] = fits["folder"][0]
        for seed, run in zip(fits["seed"], fits["folder"], strict=True):
            data, estimators = _estimators(name, seed, run)
            for method, log_density in estimators.items():
                nll = -log_density(data.prepared.test_values).mean()
                cells.append({"set": name, "method": method, "nll": nll})
    bench.show("Test NLL, nats", by_method(pd.DataFrame(cells), "set", "nll", 3))
    for file, group in (("figure-1.png", FIGURE_1), ("figure-2.png", FIGURE_2)):
        if runs := {name: drawn[name] for name in group if name in drawn}:
            _draw(runs, seeds[0], bench.folder / file)
