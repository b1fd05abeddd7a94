"""``ddde benchmark speed``: DDDE's times as ratios to its peers', each pair in one run."""

import time
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
import torch
import wandb
from lightning.pytorch import Callback, LightningModule, Trainer
from pyod.models.knn import KNN
from sklearn.neighbors import KernelDensity

from ddde.api.estimators import DDDE, AnomalyDetector
from ddde.api.fitting import fit_quietly
from ddde.arrays import Array
from ddde.benchmarks import commands, density, density_sets
from ddde.benchmarks.bench import Bench, recipe, timed
from ddde.benchmarks.flow import SplineFlow
from ddde.data import tables
from ddde.data.toys import Bananas
from ddde.density import bound
from ddde.density.critics import perceptron
from ddde.model.fitted import FittedModel
from ddde.training import tracking
from ddde.training.module import DDDEModule
from ddde.training.paired import ToyDataModule
from ddde.training.quiet import fast_arithmetic, train_quietly
from ddde.training.table_data import TableDataModule

ROWS, COLUMNS = 100_000, 10
# The neighbour searches cost the same for every row, so they are timed on this many and scaled up.
SEARCHED_ROWS = 1000
STEP_EPOCHS, REPEATS = 20, 5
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
        peer = density.measure(bench, set, "NSF", 0)
        data, clock = TableDataModule(), _Race(test, peer["likelihood"])
        data.frame, data.calibrates, data.all_continuous = (
            tables.tidy(pd.DataFrame(train)),
            False,
            True,
        )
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
    scoring = timed(model.score_samples, test)[1]
    kde, knn = KernelDensity(bandwidth="scott").fit(train), KNN(method="mean").fit(train)
    scale = ROWS / SEARCHED_ROWS
    return {
        "score 100,000 rows / KDE": (
            scoring,
            scale * timed(kde.score_samples, test[:SEARCHED_ROWS])[1],
        ),
        "score 100,000 rows / NSF": (scoring, timed(flow.score_samples, test)[1]),
        "score 100,000 rows / kNN": (
            scoring,
            scale * timed(knn.decision_function, test[:SEARCHED_ROWS])[1],
        ),
        "draw 100,000 samples / NSF": (timed(model.sample, ROWS)[1], timed(flow.sample, ROWS)[1]),
    }


def _bare_loop(rows: torch.Tensor, steps: int) -> None:
    critic, log_a = perceptron([2, 512, 512, 1]), torch.full((1,), -torch.inf)
    optimiser = torch.optim.Adam(critic.parameters(), fused=True)
    for _ in range(steps):
        batch = torch.cat([rows[torch.randint(len(rows), (32,))], torch.rand(64, 2)])
        log_f = bound.log_elu_plus_one(critic(batch), 1e-20)
        log_mean_f = bound.log_mean(log_f[32:])
        log_a = bound.moving_average(log_a, log_mean_f.detach(), 0.9999)
        optimiser.zero_grad()
        (-bound.linearised_bound(log_f[:32], log_mean_f, log_a)).backward()
        optimiser.step()


def _step(_: Bench) -> Ratios:
    settings, arguments, _trainer = recipe("paper/gmm")
    data, steps, times = ToyDataModule(**arguments), 64 * STEP_EPOCHS, []
    with TemporaryDirectory() as scratch, fast_arithmetic():
        logger = tracking.logger_for(tracking.Tracking(group="speed"), Path(scratch), resume=False)
        for _repeat in range(REPEATS):
            module = DDDEModule(**settings)
            ours = timed(
                lambda m: train_quietly(m, data, STEP_EPOCHS, logger=logger, limit_val_batches=0),
                module,
            )[1]
            times.append((ours / steps, timed(_bare_loop, data.train, steps)[1] / steps))
        wandb.teardown()
    ours, bare = np.median(times, axis=0)
    return {"paper/gmm step / bare loop": (ours, bare)}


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
        times = [[commands.python(*job).seconds for job in jobs] for _repeat in range(REPEATS)]
    baseline, helping, scoring = np.median(times, axis=0)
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
