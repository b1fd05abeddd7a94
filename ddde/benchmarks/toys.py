"""``ddde benchmark toys``: the paper's Figs. 1 and 2, and test NLL beside the truth and KDE."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ddde.api.fitting import fit_quietly
from ddde.arrays import Array
from ddde.baselines import KDE
from ddde.benchmarks.bench import Bench, recipe, with_error
from ddde.model import folder
from ddde.reports import figures
from ddde.reports.density_plots import contours
from ddde.training.module import DDDEModule
from ddde.training.paired import ToyDataModule

FIGURE_1 = ("correlated", "moons", "circles")
FIGURE_2 = ("gaussian", "gmm")
GRIDS = {
    "KDE, the paper's grid": 2.0 ** np.arange(-5, 6),
    "KDE, finer grid": 2.0 ** np.arange(-7, -2, 0.25),
}


def _estimators(
    bench: Bench, name: str, seed: int
) -> tuple[ToyDataModule, dict[str, Callable[[Array], Array]]]:
    model, arguments, trainer = recipe(f"paper/{name}")
    data = ToyDataModule(**arguments, seed=seed)
    saved = bench.folder / "models" / f"{name}-{seed}"

    def train(**_: Any) -> dict[str, Any]:
        folder.save(
            fit_quietly(DDDEModule(**model), data, trainer["max_epochs"], limit_val_batches=0),
            saved,
        )
        return {}

    bench.cell(train, set=name, seed=seed)
    kernels = {
        label: KDE(grid.tolist(), scaled=False).fit(data.prepared.train.numpy()).score_samples
        for label, grid in GRIDS.items()
    }
    return data, {
        "truth": data.truth.score_samples,
        **kernels,
        "DDDE": folder.load(saved).log_density,
    }


def _draw(bench: Bench, names: Sequence[str], seed: int, file: str) -> None:
    figure, axes = figures.grid(len(names), 5, (3, 3))
    for name, (scatter, *panels) in zip(names, axes, strict=True):
        data, estimators = _estimators(bench, name, seed)
        scatter.plot(*data.prepared.train.T, ".", ms=1.5)
        scatter.set(xlim=(0, 1), ylim=(0, 1), title=name)
        top = float(data.truth.score_samples(data.prepared.test_values).max())
        for panel, (label, log_density) in zip(panels, estimators.items(), strict=True):
            contours(panel, log_density, [(0, 1), (0, 1)], top, size=100)
            panel.set(
                title=f"{label}\nNLL {-log_density(data.prepared.test_values).mean():.3f}",
                xticks=[],
                yticks=[],
            )
    figures.save(figure, bench.folder / file)


def run(bench: Bench) -> None:
    names = bench.sets(FIGURE_2 + FIGURE_1)
    seeds = bench.seeds(5)
    cells = []
    for name in names:
        for seed in seeds if name in FIGURE_2 else seeds[:1]:
            data, estimators = _estimators(bench, name, seed)
            for method, log_density in estimators.items():
                cells.append(
                    {
                        "set": name,
                        "method": method,
                        "nll": -log_density(data.prepared.test_values).mean(),
                    }
                )
    table = with_error(cells, ["set", "method"], "nll", 3).unstack(sort=False)
    bench.show("Test NLL, nats", table)
    for file, group in (("figure-1.png", FIGURE_1), ("figure-2.png", FIGURE_2)):
        if chosen := [name for name in group if name in names]:
            _draw(bench, chosen, seeds[0], file)
