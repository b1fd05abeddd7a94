"""``ddde benchmark rotation``: the paper's Fig. 3, scores of digits as they turn."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import ndimage

from ddde.api.fitting import fit_quietly
from ddde.benchmarks.bench import Bench, recipe
from ddde.io.images import image_sets
from ddde.reports import figures
from ddde.training.image_data import OneClassDataModule
from ddde.training.module import DDDEModule

# Each model's digit, and the digits that it scores.
SHOWN = {1: (1,), 8: (8,), 6: (6, 9)}
ANGLES = range(0, 361, 15)
QUICK_EPOCHS = 12


def run(bench: Bench) -> None:
    def measure(digit: int, seed: int) -> dict[str, Any]:
        settings, toy, trainer = recipe("paper/gmm")
        epochs = QUICK_EPOCHS if bench.quick else trainer["max_epochs"]
        batches = {name: toy[name] for name in ("batch_size", "uniform_size")}
        data = OneClassDataModule("mnist", str(bench.data_root), digit, seed=seed, **batches)
        settings["decay_epochs"] = epochs // 4
        model = fit_quietly(
            DDDEModule(**settings),
            data,
            epochs,
            limit_val_batches=0,
        )
        test = image_sets.load("mnist", bench.data_root)[1]

        def mean_score(shown: int, angle: int) -> float:
            turned = ndimage.rotate(
                test.images[test.labels == shown], angle, (2, 3), reshape=False, order=1
            )
            return float(model.log_density_up_to_constant(image_sets.unit_pixels(turned)).mean())

        return {
            "curves": {
                f"model of {digit}s on {shown}s": [mean_score(shown, a) for a in ANGLES]
                for shown in SHOWN[digit]
            }
        }

    seeds = bench.seeds(1)
    curves = [
        pd.DataFrame(bench.cell(measure, digit=digit, seed=seed)["curves"], ANGLES)
        for seed in seeds
        for digit in SHOWN
    ]
    table = pd.concat(curves).groupby(level=0).mean().rename_axis("degrees")
    bench.show("Unnormalised log score", table.loc[np.arange(0, 360, 45)])
    figure, [axes] = figures.grid(1, 2)
    for panel, names in zip(axes, (table.columns[:2], table.columns[2:]), strict=True):
        panel.plot(table[names], label=list(names))
        panel.set(
            xlabel="rotation, degrees",
            ylabel="mean unnormalised log score",
            xticks=range(0, 361, 90),
        )
        panel.legend()
    figures.save(figure, bench.folder / "figure-3.png")
