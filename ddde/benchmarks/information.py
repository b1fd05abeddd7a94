"""``ddde benchmark information``: the three measures on Gaussians, and on "Beyond Normal" (Czyż et al.)."""

import math
from typing import Any

import numpy as np
import pandas as pd

from ddde.api import information
from ddde.baselines import Gaussian
from ddde.benchmarks.bench import Bench, timed, with_error

# A measure, the dimension of its rows (of X and Y together for information), its true value and its rows.
CASES = (
    ("entropy", 10, 3.0, 20_000),
    ("KL", 2, 0.5, 20_000),
    ("KL", 10, 3.0, 20_000),
    ("information", 2, 0.5, 1000),
    ("information", 10, 0.5, 1000),
    ("information, warped", 2, 0.5, 1000),
    ("information", 10, 3.0, 20_000),
)


def _measure(measure: str, dimension: int, truth: float, rows: int, seed: int) -> dict[str, Any]:
    rng = np.random.default_rng(seed)
    p, q = rng.normal(size=(2, rows, dimension))
    mix = rng.normal(size=(dimension, dimension)) + 3 * np.eye(dimension)
    if measure == "entropy":
        unscaled = Gaussian.from_moments(np.zeros(dimension), mix.T @ mix).entropy()
        result = information.entropy(p @ mix * math.exp((truth - unscaled) / dimension), seed)
    elif measure == "KL":
        result = information.kl_divergence(
            (p + math.sqrt(2 * truth / dimension)) @ mix, q @ mix, seed
        )
    else:
        half = dimension // 2
        kept = math.exp(-2 * truth / half)
        x = p[:, :half]
        y = math.sqrt(1 - kept) * p[:, :half] + math.sqrt(kept) * q[:, :half]
        if measure.endswith("warped"):
            # One-to-one maps keep the information, and hide it from a Gaussian.
            x = np.exp(x)
            y = np.where(np.abs(y) < 1, -y, y)
        result = information.mutual_information(x, y, seed)
    return {"value": result.value, "stderr": result.stderr}


def _beyond_normal(bench: Bench) -> None:
    """Set DDDE beside the estimates that ``tools/beyond_normal.py`` stored with each task."""
    folder = bench.data_root / "beyond-normal"

    def measure(task: str, seed: int) -> dict[str, Any]:
        with np.load(folder / f"{task}.npz") as file:
            estimate, seconds = timed(information.mutual_information, file["x"], file["y"], seed)
            stored = {name: float(file[name]) for name in ("truth", "KSG", "CCA")}
        return stored | {"DDDE": estimate.value, "stderr": estimate.stderr, "seconds": seconds}

    tasks = sorted(path.stem for path in folder.glob("*.npz"))
    if not tasks:
        return
    table = bench.grid(measure, task=tasks, seed=bench.seeds(1)[:1]).droplevel("seed")
    bench.show("Beyond Normal, nats", table, 3)
    errors = table[["DDDE", "KSG", "CCA"]].sub(table["truth"], axis=0).abs()
    parts = {"all": errors, "tuning half": errors[::2], "other half": errors[1::2]}
    means = pd.DataFrame({name: part.mean() for name, part in parts.items()})
    bench.show("Mean absolute error, nats", means.T, 3)


def run(bench: Bench) -> None:
    _beyond_normal(bench)
    cells = [
        bench.cell(
            _measure, measure=measure, dimension=dimension, truth=truth, rows=rows, seed=seed
        )
        | {"case": f"{measure}, {rows:,} rows of {dimension}"}
        for measure, dimension, truth, rows in CASES
        for seed in bench.seeds(5 if rows <= 1000 or not bench.quick else 2)
    ]
    table = pd.DataFrame(cells).groupby("case", sort=False)[["truth", "stderr"]].mean()
    table.insert(1, "mean over seeds", with_error(cells, "case", "value", 3))
    bench.show("Information measures, nats", table.rename(columns={"stderr": "reported stderr"}), 3)
