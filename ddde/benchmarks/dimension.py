"""``ddde benchmark dimension``: each method's gap to a known density as the dimension grows."""

from typing import Any

import numpy as np

from ddde.api.estimators import DDDE
from ddde.benchmarks.bench import Bench, timed
from ddde.reports import figures
from ddde.training.data import toys

SETS = ("mixture-2", "mixture-8", "mixture-32", "bananas-20")
METHODS: dict[str, dict[str, Any]] = {
    "paper": {"method": "paper"},
    "mixture": {"method": "mixture"},
    "chain": {"method": "chain"},
    "auto": {},
    "auto, no critic": {"critic": False},
}
ROWS = 20_000


def _measure(set: str, method: str, seed: int) -> dict[str, Any]:
    kind, dimension = set.split("-")
    rng = np.random.default_rng(seed)
    truth = (
        toys.Bananas(int(dimension))
        if kind == "bananas"
        else toys.random_mixture(int(dimension), rng)
    )
    train = truth.sample(ROWS, rng)
    test = truth.sample(ROWS // 2, rng)
    model, seconds = timed(
        DDDE(random_state=np.random.default_rng(seed), **METHODS[method]).fit, train
    )
    if model.model_.density.caveat:
        return {"gap": np.nan, "stderr": np.nan, "seconds": seconds}
    gaps = truth.score_samples(test) - model.score_samples(test)
    return {"gap": gaps.mean(), "stderr": gaps.std() / np.sqrt(len(gaps)), "seconds": seconds}


def run(bench: Bench) -> None:
    seeds = bench.seeds(1 if bench.quick else 3)
    cells = bench.grid(_measure, set=bench.sets(SETS), method=METHODS, seed=seeds)
    gap, stderr = (
        cells.groupby(["set", "method"], sort=False)[key].mean().unstack(sort=False)
        for key in ("gap", "stderr")
    )
    text = gap.map("{:.3f} ± ".format) + stderr.map("{:.3f}".format)
    bench.show("Gap to the truth, nats", text.where(gap.notna(), "not normalised"))
    mixtures = gap[gap.index.str.startswith("mixture")]
    dimensions = [int(name.split("-")[1]) for name in mixtures.index]
    figure, [[axes]] = figures.grid(1, 1, (6, 4))
    for (method, gaps), marker in zip(mixtures.items(), "osD^x", strict=True):
        axes.loglog(
            dimensions, gaps.clip(lower=1e-3), marker=marker, label=method, fillstyle="none"
        )
    axes.set(
        xlabel="dimension",
        ylabel="nats below the truth",
        title="A missing point is a model that could not be normalised",
    )
    axes.set_xticks(dimensions, map(str, dimensions))
    axes.set_xticks([], minor=True)
    axes.legend()
    figures.save(figure, bench.folder / "gap.png")
