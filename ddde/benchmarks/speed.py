"""``ddde benchmark speed``: DDDE's times as ratios to its peers', each pair in one run."""

from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
import torch
from pyod.models.knn import KNN
from sklearn.ensemble import IsolationForest
from sklearn.neighbors import KernelDensity

from ddde.api.estimators import DDDE, AnomalyDetector
from ddde.arrays import Array
from ddde.benchmarks import command_timing, step
from ddde.benchmarks.bench import Bench, median_seconds
from ddde.benchmarks.flow import SplineFlow
from ddde.training.data.toys import Bananas

ROWS = 100_000
COLUMNS = 10
FITTED_ROWS = 10_000
# The neighbour searches cost the same for every row, so they are timed on this many and scaled up.
SEARCHED_ROWS = 1000
REPEATS = 7
Ratios = dict[str, tuple[float, float]]


@cache
def _rows(seed: int) -> Array:
    return Bananas(COLUMNS).sample(ROWS, np.random.default_rng(seed))


def _throughput(_: Bench) -> Ratios:
    train = _rows(0)
    test = _rows(1)
    # How long a flow was trained does not change its speed.
    model = DDDE(random_state=0).fit(train)
    flow = SplineFlow(0, steps=100).fit(train)
    kde = KernelDensity(bandwidth="scott").fit(train)
    knn = KNN(method="mean", n_jobs=torch.get_num_threads()).fit(train)
    scoring, flow_scoring = median_seconds(
        [partial(each.score_samples, test) for each in (model, flow)], REPEATS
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


def _commands(_: Bench) -> Ratios:
    with TemporaryDirectory() as scratch:
        model = Path(scratch, "model")
        out = Path(scratch, "out.parquet")
        history, new = (pd.DataFrame(_rows(seed).round(6)).add_prefix("x") for seed in (0, 1))
        detector = AnomalyDetector(0).fit(history[:FITTED_ROWS])
        detector.save(model)
        # Each row has one cell far off, in a random column.
        wrong = new + 30 * (
            np.random.default_rng(0).integers(COLUMNS, size=(len(new), 1)) == np.arange(COLUMNS)
        )
        jobs: list[Any] = [("-c", "import torch"), ("-m", "ddde", "--help")]
        for name, rows in (("few", new[:1000]), ("normal", new), ("flagged", wrong)):
            rows.to_csv(path := Path(scratch, f"{name}.csv"), index=False)
            jobs.append(("-m", "ddde", "score", model, path, "-o", out))
        bare, helping, few, normal, flagged = median_seconds(
            [partial(command_timing.python, *job) for job in jobs], REPEATS
        )
    forest = IsolationForest(random_state=0).fit(history)
    row = wrong[:1]
    alone = median_seconds(
        [partial(each, row) for each in (detector.detect, forest.score_samples)], 20 * REPEATS
    )
    within = median_seconds([partial(detector.detect, rows) for rows in (wrong, new)], REPEATS)
    return {
        "ddde --help / import torch": (helping, bare),
        "ddde score, 1,000 rows / import torch": (few, bare),
        "ddde score, 100,000 flagged rows / normal ones": (flagged, normal),
        "detect, 100,000 flagged rows / normal ones": (within[0], within[1]),
        "detect, one flagged row / Isolation Forest": (alone[0], alone[1]),
    }


WORK = {"throughput": _throughput, "step": _step, "commands": _commands}


def run(bench: Bench) -> None:
    rows: Ratios = {}
    for name in bench.sets(list(WORK)):
        rows |= bench.cell(lambda work: {"times": WORK[work](bench)}, work=name)["times"]
    table = pd.DataFrame(rows, index=["DDDE, s", "peer, s"]).T
    bench.show("Times and their ratio", table.assign(ratio=table["DDDE, s"] / table["peer, s"]), 4)
