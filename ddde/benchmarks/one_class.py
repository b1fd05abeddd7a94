"""``ddde benchmark one-class``: the paper's Table 2, with the paper's method."""

from typing import Any

import pandas as pd
from sklearn.neighbors import NearestNeighbors

from ddde.api.fitting import fit_quietly
from ddde.arrays import Array
from ddde.benchmarks.bench import Bench, means, recipe
from ddde.training.callbacks import auroc
from ddde.training.image_data import OneClassDataModule
from ddde.training.module import DDDEModule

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
BATCHES = ("one batch", "two batches")


def source(bench: Bench, name: str) -> str:
    """The name that the image readers know a set by."""
    return str(bench.data_root / f"{SUBSET}.npz") if name == SUBSET else name


def cifar(bench: Bench) -> str:
    """The subset if the data root has it, otherwise the whole of CIFAR-10."""
    return SUBSET if (bench.data_root / f"{SUBSET}.npz").exists() else "cifar10"


def knn_scores(train: Array, test: Array) -> Array:
    """The mean distance to the two nearest training rows."""
    return NearestNeighbors(n_neighbors=2).fit(train).kneighbors(test)[0].mean(1)  # type: ignore[no-any-return]


def quick_schedule(colour: bool) -> tuple[dict[str, Any], dict[str, Any]]:
    """Changes to the module's and the DataModule's arguments: fewer, smaller and larger steps."""
    batches = (
        {"batch_size": 16, "uniform_size": 32, "steps_per_epoch": 50}
        if colour
        else {"batch_size": 50, "uniform_size": 125, "steps_per_epoch": 375}
    )
    return {"decay_epochs": 3, "learning_rate": 2e-4}, batches


def run(bench: Bench) -> None:
    def measure(set: str, digit: int, batches: str, seed: int) -> dict[str, Any]:
        settings, arguments, trainer = recipe(f"paper/one-class-{set.removesuffix('-subset')}")
        arguments |= {
            "name": source(bench, set),
            "root": str(bench.data_root),
            "normal_class": digit,
            "seed": seed,
        }
        if bench.quick:
            module_changes, data_changes = quick_schedule("cifar" in set)
            settings = settings | module_changes
            arguments = arguments | data_changes
        settings["separate_batches"] = batches == BATCHES[1]
        data = OneClassDataModule(**arguments)
        model = fit_quietly(
            DDDEModule(**settings),
            data,
            QUICK_EPOCHS if bench.quick else trainer["max_epochs"],
            limit_val_batches=0,
        )
        assert data.prepared.monitored is not None
        rows, odd = data.prepared.monitored
        return {
            batches: 100 * auroc(model.evaluate(rows)[1], odd),
            "kNN": 100 * auroc(knn_scores(data.prepared.train.numpy(), rows), odd),
        }

    for name in bench.sets(["mnist", "fashion-mnist", cifar(bench)]):
        cells = [
            bench.cell(measure, set=name, digit=digit, batches=BATCHES[0], seed=seed)
            | bench.cell(measure, set=name, digit=digit, batches=BATCHES[1], seed=seed)
            for seed in bench.seeds(1 if bench.quick else 10)
            for digit in range(10)
        ]
        table = by_class(cells, (*BATCHES, "kNN"))
        # The paper's reference is uniform, so without its critic every image ties.
        bench.show(f"{name} AUROC, %", table.assign(**{"no critic": 50.0}), 1)
    bench.show("Published AUROC, %, quoted", PUBLISHED, 1)


def by_class(cells: list[dict[str, Any]], methods: tuple[str, ...]) -> pd.DataFrame:
    long = [
        {"class": cell["digit"], "method": method, "auroc": cell[method]}
        for cell in cells
        for method in methods
    ]
    return means(long, "class", "auroc")
