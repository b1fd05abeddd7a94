"""``ddde benchmark density``: test log-likelihood and fit time on seven tables, beside peers."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import ddde
from ddde import baselines
from ddde.benchmarks import density_sets
from ddde.benchmarks.bench import Bench, margins, means, timed
from ddde.benchmarks.flow import TunedFlow

METHODS: dict[str, Callable[[int], Any]] = {
    "Gaussian": lambda seed: baselines.Gaussian(),
    "KDE": lambda seed: baselines.KDE(),
    "Gaussian mixture": lambda seed: baselines.GaussianMixture(seed),
    "NSF": TunedFlow,
    "DDDE": lambda seed: ddde.DDDE(random_state=np.random.default_rng(seed)),
    "no critic": lambda seed: ddde.DDDE(random_state=np.random.default_rng(seed), critic=False),
}


def measure(data_root: Path, set: str, method: str, seed: int) -> dict[str, Any]:
    train, test = density_sets.split(set, data_root, seed)
    model, seconds = timed(METHODS[method](seed).fit, train)
    return {"likelihood": model.score_samples(test).mean(), "seconds": seconds}


def run(bench: Bench) -> None:
    cells = [
        bench.cell(partial(measure, bench.data_root), set=name, method=method, seed=seed)
        for seed in bench.seeds(3)
        for name in bench.sets(density_sets.NAMES)
        for method in bench.methods(METHODS)
    ]
    table = means(cells, "set", "likelihood")
    bench.show("Test log-likelihood, nats", table)
    if bench.peers:
        leads = margins(table.drop(index="mean", columns="no critic"))
        bench.show("Lead over each peer, nats", leads)
    bench.show("Fit time, seconds", means(cells, "set", "seconds"), digits=1)
