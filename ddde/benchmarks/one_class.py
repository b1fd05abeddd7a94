"""``ddde benchmark one-class``: the paper's Table 2, with the paper's method."""

from typing import Any

import pandas as pd
from sklearn.neighbors import NearestNeighbors

from ddde.arrays import Array
from ddde.benchmarks.bench import Bench
from ddde.training.callbacks import auroc
from ddde.training.image_data import OneClassDataModule

SUBSET = "cifar10-subset"
# Quoted from Table 2 of Park and Pardalos; their CIFAR-10 is the whole set.
PUBLISHED = pd.DataFrame(
    [
        [75.0, 93.5, 91.2, 90.1, 89.9, 94.7, 88.6],
        [83.2, 91.4, 87.7, 86.9, 87.3, 91.5, 87.1],
        [59.4, 61.7, 57.0, 58.2, 57.1, 64.4, 58.5],
    ],
    ["mnist", "fashion-mnist", "cifar10"],
    ["GPND", "DSVDD", "AE", "VAE", "AAE", "PGN", "DDDE"],
)
QUICK_EPOCHS = 4
# How data and uniform images pass through BatchNorm, which the paper does not say.
BATCHES = {False: "one batch", True: "two batches"}
CLASSES = range(10)
# The side at which a backbone is given these sets' small images, where time is short.
SMALL_SIDE = 112


def source(bench: Bench, name: str) -> str:
    """The name that the image readers know a set by."""
    return str(bench.data_root / f"{SUBSET}.npz") if name == SUBSET else name


def cifar(bench: Bench) -> str:
    """The subset if the data root has it, otherwise the whole of CIFAR-10."""
    return SUBSET if (bench.data_root / f"{SUBSET}.npz").exists() else "cifar10"


def knn_scores(train: Array, test: Array) -> Array:
    """The mean distance to the two nearest training rows."""
    return NearestNeighbors(n_neighbors=2).fit(train).kneighbors(test)[0].mean(1)  # type: ignore[no-any-return]


def _quick_settings(colour: bool) -> dict[str, Any]:
    """Return the changes to a config for fewer, smaller and larger steps."""
    rows, uniform, steps = (16, 32, 200) if colour else (50, 125, 1500)
    return {
        "data.batch_size": rows,
        "data.uniform_size": uniform,
        "data.steps_per_epoch": steps // QUICK_EPOCHS,
        "model.decay_epochs": 3,
        "model.learning_rate": 2e-4,
        "trainer.max_epochs": QUICK_EPOCHS,
    }


def run(bench: Bench) -> None:
    def nearest_neighbours(set: str, digit: int, method: str) -> dict[str, Any]:
        prepared = OneClassDataModule(source(bench, set), str(bench.data_root), digit).prepared
        assert prepared.monitored is not None
        rows, odd = prepared.monitored
        return {"auroc": auroc(knn_scores(prepared.train.numpy(), rows), odd)}

    for name in bench.sets(["mnist", "fashion-mnist", cifar(bench)]):
        settings = {"data.name": source(bench, name), "data.root": bench.data_root}
        fits = bench.sweep(
            name,
            ["-c", f"paper/one-class-{name.removesuffix('-subset')}"],
            settings | (_quick_settings("cifar" in name) if bench.quick else {}),
            {"data.normal_class": CLASSES, "model.separate_batches": list(BATCHES)},
            bench.seeds(1 if bench.quick else 10),
        )
        table = fits.pivot_table("test/auroc", "data.normal_class", "model.separate_batches")
        table = table.rename(columns=BATCHES).rename_axis("class")
        peer = bench.grid(nearest_neighbours, set=[name], digit=CLASSES, method=["kNN"])
        table["kNN"] = peer["auroc"].to_numpy()
        # The paper's reference is uniform, so without its critic every image ties.
        table["no critic"] = 0.5
        table.loc["mean"] = table.mean()
        bench.show(f"{name} AUROC, %", 100 * table, 1)
    bench.show("Published AUROC, %, quoted", PUBLISHED, 1)
