"""``ddde benchmark speed``: DDDE's times as ratios to its peers', each pair in one run."""

import time
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from pyod.models.knn import KNN
from sklearn.neighbors import KernelDensity

from ddde.api.estimators import DDDE, AnomalyDetector
from ddde.api.fitting import fit_quietly
from ddde.api.inputs import array_cells
from ddde.arrays import Array
from ddde.benchmarks import commands, density, density_sets, step
from ddde.benchmarks.bench import Bench, median_seconds, timed
from ddde.benchmarks.flow import SplineFlow
from ddde.io.tables import Table
from ddde.model.fitted import FittedModel
from ddde.training.module import DDDEModule
from ddde.training.table_data import TableDataModule
from ddde.training.toys import Bananas

ROWS, COLUMNS = 100_000, 10
# The neighbour searches cost the same for every row, so they are timed on this many and scaled up.
SEARCHED_ROWS = 1000
Ratios = dict[str, tuple[float, float]]


class _Race(Callback):
    """Notes when test likelihood first reaches a target; its own checks are off the clock."""

    def __init__(self, test: Array, target: float) -> None:
        self.test, self.target, self.reached, self.start = test, target, np.inf, time.perf_counter()

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        module: Any = pl_module
        now = time.perf_counter()
        if (
            FittedModel(module.data.schema, module.density).log_density(self.test).mean()
            >= self.target
        ):
            self.reached, trainer.should_stop = min(self.reached, now - self.start), True
        self.start += time.perf_counter() - now


def _likelihood(bench: Bench) -> Ratios:
    def race(set: str, work: str) -> dict[str, Any]:
        train, test = density_sets.split(set, bench.data_root, 0)
        peer = density.measure(bench.data_root, set, "NSF", 0)
        data, clock = TableDataModule(), _Race(test, peer["likelihood"])
        data.table = Table.of(array_cells(train))
        data.calibrates, data.all_continuous = False, True
        fit_quietly(DDDEModule(), data, callbacks=[clock])
        return {"ours": clock.reached, "peer": peer["seconds"]}

    cells = pd.DataFrame(bench.cell(race, set=name, work="race") for name in density_sets.NAMES)
    ours, peer = np.exp(np.log(cells[["ours", "peer"]]).mean())
    return {"reach NSF's likelihood / NSF's fit": (ours, peer)}


@cache
def _rows(seed: int) -> Array:
    return Bananas(COLUMNS).sample(ROWS, np.random.default_rng(seed))


def _throughput(_: Bench) -> Ratios:
    train, test = _rows(0), _rows(1)
    # How long a flow was trained does not change its speed.
    model, flow = DDDE(random_state=0).fit(train), SplineFlow(0, steps=100).fit(train)
    kde = KernelDensity(bandwidth="scott").fit(train)
    knn = KNN(method="mean", n_jobs=torch.get_num_threads()).fit(train)
    scoring, flow_scoring = median_seconds(
        [partial(each.score_samples, test) for each in (model, flow)], 9
    )
    searches = [
        partial(score, test[:SEARCHED_ROWS]) for score in (kde.score_samples, knn.decision_function)
    ]
    kde_scoring, knn_scoring = (ROWS / SEARCHED_ROWS * each for each in median_seconds(searches, 3))
    drawing, flow_drawing = median_seconds(
        [partial(each.sample, ROWS) for each in (model, flow)], 3
    )
    return {
        "score 100,000 rows / KDE": (scoring, kde_scoring),
        "score 100,000 rows / NSF": (scoring, flow_scoring),
        "score 100,000 rows / kNN": (scoring, knn_scoring),
        "draw 100,000 samples / NSF": (drawing, flow_drawing),
    }


def _step(_: Bench) -> Ratios:
    ours, lightning, bare = step.seconds()
    return {
        "paper/gmm step / bare loop": (ours, bare),
        "paper/gmm step / bare loop under Lightning": (ours, lightning),
    }


def _start_up(_: Bench) -> Ratios:
    with TemporaryDirectory() as scratch:
        model, data, out = (Path(scratch, name) for name in ("model", "data.csv", "out.csv"))
        frame = pd.DataFrame(_rows(0)[:11_000]).add_prefix("x")
        detector, fit_seconds = timed(AnomalyDetector(0).fit, frame[:10_000])
        print(f"A default fit of 10,000 x {COLUMNS} took {fit_seconds:.0f} s.")
        detector.save(model)
        frame[10_000:].to_csv(data, index=False)
        jobs = (
            ("-c", "import torch"),
            ("-m", "ddde", "--help"),
            ("-m", "ddde", "score", model, data, "-o", out),
        )
        baseline, helping, scoring = median_seconds(
            [partial(commands.python, *job) for job in jobs], 7
        )
    return {
        "ddde --help / import torch": (helping, baseline),
        "ddde score / import torch": (scoring, baseline),
    }


WORK = {"likelihood": _likelihood, "throughput": _throughput, "step": _step, "start-up": _start_up}


def run(bench: Bench) -> None:
    rows: Ratios = {}
    for name in bench.sets(list(WORK)):
        rows |= bench.cell(lambda work: {"times": WORK[work](bench)}, work=name)["times"]
    table = pd.DataFrame(rows, index=["DDDE, s", "peer, s"]).T
    bench.show("Times and their ratio", table.assign(ratio=table["DDDE, s"] / table["peer, s"]), 4)
