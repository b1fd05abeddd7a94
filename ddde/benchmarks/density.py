"""``ddde benchmark density``: test log-likelihood and fit time on seven tables, beside peers."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import ddde
from ddde import baselines
from ddde.arrays import Array
from ddde.benchmarks import data_sets
from ddde.benchmarks.bench import Bench, margins, means, timed
from ddde.benchmarks.flow import TunedFlow

ADBENCH = {
    "magic": "22_magic.gamma",
    "cover": "10_cover",
    "pendigits": "28_pendigits",
    "satellite": "30_satellite",
}
SETS = (*ADBENCH, "wine", "parkinsons", "california")
MAX_ROWS = 40_000
METHODS: dict[str, Callable[[int], Any]] = {
    "Gaussian": lambda seed: baselines.Gaussian(),
    "KDE": lambda seed: baselines.KDE(),
    "Gaussian mixture": lambda seed: baselines.GaussianMixture(seed),
    "NSF": TunedFlow,
    "DDDE": lambda seed: ddde.DDDE(random_state=np.random.default_rng(seed)),
    "no critic": lambda seed: ddde.DDDE(random_state=np.random.default_rng(seed), critic=False),
}


def _read(name: str, root: Path) -> Any:
    if name in ADBENCH:
        rows, labels = data_sets.adbench(root, ADBENCH[name])
        return rows[labels == 0]
    if name == "wine":
        return data_sets.table(root, "winequality-white").drop(columns="quality")
    if name == "parkinsons":
        return data_sets.table(root, name).iloc[:, -16:]
    return data_sets.table(root, "california_housing").select_dtypes("number").dropna()


def split(name: str, root: Path, seed: int) -> tuple[Array, Array]:
    """Dequantise, shuffle and standardise a set; return its first 90% and its last 10%."""
    rng = np.random.default_rng(seed)
    rows = np.asarray(_read(name, root), dtype=float)
    gaps = np.array([np.median(np.diff(np.unique(column))) for column in rows.T])
    rows = rng.permutation(rows + gaps * rng.uniform(-0.5, 0.5, rows.shape))[:MAX_ROWS]
    rows = (rows - rows.mean(0)) / rows.std(0)
    cut = len(rows) - len(rows) // 10
    return rows[:cut], rows[cut:]


def run(bench: Bench) -> None:
    def measure(set: str, method: str, seed: int) -> dict[str, Any]:
        train, test = split(set, bench.data_root, seed)
        model, seconds = timed(METHODS[method](seed).fit, train)
        return {"likelihood": model.score_samples(test).mean(), "seconds": seconds}

    methods = bench.methods(METHODS)
    cells = bench.grid(measure, set=bench.sets(SETS), method=methods, seed=bench.seeds(3))
    table = means(cells, "likelihood")
    bench.show("Test log-likelihood, nats", table)
    if bench.peers:
        leads = margins(table.drop(index="mean", columns="no critic"))
        bench.show("Lead over each peer, nats", leads)
    bench.show("Fit time, seconds", means(cells, "seconds"), digits=1)
