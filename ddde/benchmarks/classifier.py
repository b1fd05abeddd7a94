"""``ddde benchmark classifier``: the paper's Table 1 on MNIST, and draws from a density on tables."""

from typing import Any

import pandas as pd

from ddde.benchmarks import data_sets
from ddde.benchmarks.bench import Bench, recipe, with_error

# Each method's weights, its setting, and the strengths to choose from. The quick budget tries the first two.
METHODS = {
    "ERM": ("none", "model.dropout", (0.0,)),
    "dropout": ("none", "model.dropout", (0.2, 0.5, 0.1, 0.35)),
    "label smoothing": ("none", "model.label_smoothing", (0.1, 0.3, 0.05, 0.5)),
    "confidence penalty": ("none", "model.confidence_penalty", (0.3, 1.0, 0.1, 2.0)),
    "DDDE, unconditional": ("unconditional", "weights.tempering", (1.0, 0.5, 0.25)),
    "DDDE, conditional": ("conditional", "weights.tempering", (1.0, 0.5, 0.25)),
}
# Quoted from Table 1 of Park and Pardalos.
PUBLISHED = dict(
    zip([*METHODS, "VIB", "MINE"], (1.38, 1.40, 1.23, 1.17, 1.07, 0.98, 1.13, 1.01), strict=True)
)
VALIDATION_ROWS = 10_000
QUICK = {
    "model.learning_rate": 5e-4,
    "model.decay": 0.6,
    "model.decay_epochs": 1,
    "weights.density_steps": 2000,
    "trainer.max_epochs": 5,
}
# These of ADBench's sets have enough rows of each class for an error rate.
TABLES = (
    "12_fault", "18_Ionosphere", "22_magic.gamma", "29_Pima", "2_annthyroid",
    "30_satellite", "35_SpamBase", "39_vertebral", "4_breastw", "6_cardio",
)  # fmt: skip


def _on_mnist(bench: Bench, method: str) -> pd.DataFrame:
    """Choose a method's strength on held-out training images, and return its fits on all of them."""
    kind, key, strengths = METHODS[method]
    config = ["-c", "paper/classifier-conditional"]
    settings = {
        "data.root": bench.data_root,
        "weights.kind": kind,
        **(QUICK if bench.quick else {}),
    }
    name = method.replace(",", "").replace(" ", "-")
    strength = strengths[0]
    if len(strengths) > 1:
        choosing = settings | {"data.validation_rows": VALIDATION_ROWS}
        choosing |= {"trainer.max_epochs": 2} if bench.quick else {}
        varied = {key: strengths[: 2 if bench.quick else None]}
        tried = bench.sweep(f"{name}-choosing", config, choosing, varied, [100])
        strength = tried[key][tried["val/error"].idxmin()]
    fits = bench.sweep(
        name, config, settings, {key: [strength]}, bench.seeds(3 if bench.quick else 10)
    )
    return fits.assign(method=method, strength=strength, error=100 * fits["test/error"])


def _table_1(bench: Bench) -> None:
    fits = pd.concat(_on_mnist(bench, method) for method in METHODS)
    by_method = fits.groupby("method")
    columns = {
        "measured": with_error(fits, "method", "error"),
        "strength": by_method["strength"].first(),
        "effective share of rows": by_method["weights/effective_share"].mean().fillna(1).round(2),
        "published, quoted": PUBLISHED,
    }
    table = pd.DataFrame(columns, index=list(PUBLISHED))
    bench.show("Test error, %", table.astype("str").fillna(""))


def _on_table(bench: Bench, name: str) -> dict[str, float]:
    """Return a table's mean error in percent, without draws and with those of MNIST's config."""
    path = bench.folder / "tables" / f"{name}.csv"
    path.parent.mkdir(parents=True, exist_ok=True)
    rows, labels = data_sets.adbench(bench.data_root, name)
    pd.DataFrame(rows).add_prefix("x").assign(y=labels).to_csv(path, index=False)
    vicinal = recipe("paper/classifier-vicinal")[0]
    draws = {f"model.{key}": vicinal[key] for key in ("local_spread", "isotropic_spread")}
    methods: dict[str, dict[str, Any]] = {"ERM": {}, "draws": draws}
    arguments = [path, "-c", "classifier", "--label", "y", "--weights.kind=none"]
    errors = {}
    for method, settings in methods.items():
        fits = bench.sweep(f"{name}-{method}", arguments, settings, {}, bench.seeds(3))
        errors[method] = 100 * fits["test/error"].mean()
    return errors


def run(bench: Bench) -> None:
    names = bench.sets(["mnist", *TABLES])
    if "mnist" in names:
        _table_1(bench)
    if errors := {name: _on_table(bench, name) for name in names if name != "mnist"}:
        table = pd.DataFrame(errors).T
        table["change"] = table["draws"] - table["ERM"]
        table.loc["mean"], table.loc["standard error"] = table.mean(), table.sem()
        bench.show("Error on tables, %", table)
