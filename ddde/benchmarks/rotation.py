"""``ddde benchmark rotation``: the paper's Fig. 3, scores of digits as they turn."""

from pathlib import Path

import numpy as np
import pandas as pd
from scipy import ndimage

from ddde.benchmarks.bench import Bench, recipe
from ddde.io.images import image_sets
from ddde.model import folder
from ddde.reports import figures

# Each model's digit, and the digits that it scores.
SHOWN = {1: (1,), 8: (8,), 6: (6, 9)}
ANGLES = range(0, 361, 15)
QUICK_EPOCHS = 12


def _curves(run: Path, digit: int, test: image_sets.Labelled) -> pd.DataFrame:
    """Return a model's mean score of each digit that it is shown, at each angle."""
    model = folder.load(run)
    curves = {}
    for shown in SHOWN[digit]:
        images = test.images[test.labels == shown]
        turned = (ndimage.rotate(images, angle, (2, 3), reshape=False, order=1) for angle in ANGLES)
        curves[f"model of {digit}s on {shown}s"] = [
            model.log_density_up_to_constant(image_sets.unit_pixels(each)).mean() for each in turned
        ]
    return pd.DataFrame(curves, ANGLES)


def run(bench: Bench) -> None:
    _, toy, trainer = recipe("paper/gmm")
    epochs = QUICK_EPOCHS if bench.quick else trainer["max_epochs"]
    settings = {
        "data": "ddde.training.image_data.OneClassDataModule",
        "data.name": "mnist",
        "data.root": bench.data_root,
        "data.batch_size": toy["batch_size"],
        "data.uniform_size": toy["uniform_size"],
        "model.decay_epochs": epochs // 4,
        "trainer.max_epochs": epochs,
        "trainer.limit_val_batches": 0,
    }
    varied = {"data.normal_class": list(SHOWN)}
    fits = bench.sweep("digits", ["-c", "paper/gmm"], settings, varied, bench.seeds(1))
    test = image_sets.load("mnist", bench.data_root)[1]
    runs = zip(fits["folder"], fits["data.normal_class"], strict=True)
    curves = [_curves(run, digit, test) for run, digit in runs]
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
