"""``ddde benchmark classifier``: the paper's Table 1 on permutation-invariant MNIST."""

from typing import Any

import pandas as pd

from ddde.api import example_weights
from ddde.benchmarks.bench import Bench, recipe, with_error
from ddde.benchmarks.classifier_training import error, trained
from ddde.training.labelled_data import ImageSetDataModule

# Each method's setting and the strengths to choose from. The quick budget tries the first two.
METHODS: dict[str, tuple[Any, tuple[float, ...]]] = {
    "ERM": ("none", (0.0,)),
    "dropout": ("dropout", (0.2, 0.5, 0.1, 0.35)),
    "label smoothing": ("label_smoothing", (0.1, 0.3, 0.05, 0.5)),
    "confidence penalty": ("confidence_penalty", (0.3, 1.0, 0.1, 2.0)),
    "DDDE, unconditional": ("unconditional", (1.0, 0.5, 0.25)),
    "DDDE, conditional": ("conditional", (1.0, 0.5, 0.25)),
}
# Quoted from Table 1 of Park and Pardalos.
PUBLISHED = dict(
    zip([*METHODS, "VIB", "MINE"], (1.38, 1.40, 1.23, 1.17, 1.07, 0.98, 1.13, 1.01), strict=True)
)
VALIDATION_ROWS = 10_000
QUICK = {"learning_rate": 5e-4, "decay": 0.6, "decay_epochs": 1}
QUICK_EPOCHS = 5
QUICK_CHOOSING_EPOCHS = 2
QUICK_DENSITY_STEPS = 2000


def run(bench: Bench) -> None:
    def measure(method: str, strength: float, stage: str, seed: int) -> dict[str, Any]:
        settings, arguments, trainer = recipe("paper/classifier-conditional")
        choosing = stage == "validation"
        setting = METHODS[method][0]
        data = ImageSetDataModule(
            **arguments,
            root=str(bench.data_root),
            validation_rows=VALIDATION_ROWS * choosing,
            seed=seed,
        )
        labelled = data.prepared
        share = 1.0
        if method.startswith("DDDE"):
            weights = example_weights.Weighting(
                setting, strength, QUICK_DENSITY_STEPS if bench.quick else None
            )
            check = example_weights.log_weights(weights, labelled)
            data.weights = example_weights.weights_of(weights, check, labelled)
            share = example_weights.effective_size(data.weights) / len(data.weights)
        elif strength:
            settings[setting] = strength
        epochs = trainer["max_epochs"]
        if bench.quick:
            settings = settings | QUICK
            epochs = QUICK_CHOOSING_EPOCHS if choosing else QUICK_EPOCHS
        module = trained(settings, data, epochs)
        return {
            "error": error(module, labelled.validation if choosing else labelled.test),
            "effective share": share,
        }

    def choose(method: str) -> float:
        strengths = METHODS[method][1][: 2 if bench.quick else None]
        if len(strengths) == 1:
            return strengths[0]
        return min(
            strengths,
            key=lambda s: bench.cell(
                measure, method=method, strength=s, stage="validation", seed=100
            )["error"],
        )

    strengths = {method: choose(method) for method in METHODS}
    cells = [
        bench.cell(measure, method=method, strength=strength, stage="test", seed=seed)
        for seed in bench.seeds(3 if bench.quick else 10)
        for method, strength in strengths.items()
    ]
    columns = {
        "measured": with_error(cells, "method", "error"),
        "strength": strengths,
        "effective share of rows": pd.DataFrame(cells)
        .groupby("method")["effective share"]
        .mean()
        .round(2),
        "published, quoted": PUBLISHED,
    }
    bench.show(
        "Test error, %", pd.DataFrame(columns, index=list(PUBLISHED)).astype("str").fillna("")
    )
