"""Proving a host: every kind of job, on made-up data, on each device and on two ranks."""

import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch

from ddde import devices
from ddde.api import capture_trial
from ddde.api.checking import check
from ddde.api.estimators import AnomalyDetector, estimator_of
from ddde.api.fitting import fit_quietly
from ddde.api.loading import from_module
from ddde.model import folder
from ddde.training import LabelledFilesDataModule, ToyDataModule
from ddde.training.classifier import WeightedClassifierModule
from ddde.training.module import DDDEModule
from ddde.training.trainer import train_quietly

ROWS = 2000
SCORED_ROWS = 50_000
PLANTED = 20
RANKS_TIMEOUT = 240
# A GPU adds gradients up in no fixed order, so even two eager fits part by a little.
CAPTURE_TOLERANCE = 0.25


class Job(NamedTuple):
    """Work that gives one figure, which must lie within ``tolerance`` of the CPU's, and between the ``limits``."""

    name: str
    measure: str
    run: Callable[[], float]
    tolerance: float
    limits: tuple[float, float] = (-np.inf, np.inf)


class Outcome(NamedTuple):
    """``speed`` is the CPU's time over this one's or, for a captured step, an eager step's."""

    job: str
    where: str
    measure: str
    value: float
    seconds: float
    speed: float
    fault: str | None


def orders(count: int, seed: int) -> pd.DataFrame:
    """Make up a table whose price follows its kind and its weight, and whose total is a sum."""
    rng = np.random.default_rng(seed)
    kind = rng.integers(3, size=count)
    weight = rng.gamma(9, 1, count).round(1)
    price = (weight * 3.0**kind * rng.lognormal(0, 0.1, count)).round(2)
    post = rng.choice([2.5, 4.0, 7.5], count)
    columns = {"kind": np.array(["paper", "wood", "steel"])[kind], "weight": weight, "price": price}
    return pd.DataFrame(
        columns | {"pieces": rng.poisson(3, count), "post": post, "total": (price + post).round(2)}
    )


class Jobs:
    """The jobs, with their data. Every device answers questions of one model, which is fitted first."""

    def __init__(self, scratch: Path) -> None:
        self.scratch = scratch
        self.rows = orders(ROWS, 0)
        self.new = orders(SCORED_ROWS, 1)
        self.path = scratch / "orders.csv"
        self.rows.to_csv(self.path, index=False)

    def _detector(self) -> AnomalyDetector:
        detector = estimator_of(folder.load(self.scratch / "model").for_job(0))
        assert isinstance(detector, AnomalyDetector)
        return detector

    def toy(self) -> float:
        data = ToyDataModule("gmm", batch_size=32, uniform_size=64, seed=0)
        model = fit_quietly(DDDEModule("paper"), data, 15)
        return -float(model.log_density_up_to_constant(data.prepared.test_values).mean())

    def table(self) -> float:
        detector = AnomalyDetector(0).fit(self.rows)
        if not (self.scratch / "model").exists():
            detector.save(self.scratch / "model")
        return -float(np.median(detector.score_samples(self.new[:ROWS])))

    def classifier(self) -> float:
        data = LabelledFilesDataModule(str(self.path), "kind", seed=0)
        module = WeightedClassifierModule()
        train_quietly(module, data, 10)
        rows = self.new[:ROWS]
        return float(np.mean(from_module(module, data).predict(rows) != rows["kind"]))

    def score(self) -> float:
        return float(self._detector().detect(self.new)["is_anomaly"].mean())

    def log_density(self) -> float:
        return -float(self._detector().score_samples(self.new).mean())

    def check(self) -> float:
        rows = self.new[:ROWS].copy()
        planted = rows.sample(PLANTED, random_state=0).index
        rows.loc[planted, "weight"] *= 100
        found = check(rows, random_state=0)[:PLANTED]
        return float(np.mean(found["row"].isin(planted) & (found["column"] == "weight")))

    def fill(self) -> float:
        rows = self.new[:ROWS]
        filled = self._detector().impute(rows.drop(columns="weight"))
        return float(np.mean(np.abs(filled["weight"] / rows["weight"] - 1)))

    def sample(self) -> float:
        drawn = self._detector().sample(ROWS, 0, where={"kind": "steel"})
        return float(np.median(drawn["price"] / drawn["weight"]))

    def update(self) -> float:
        detector = self._detector().partial_fit(self.new[:ROWS])
        return -float(np.median(detector.score_samples(self.new[-ROWS:])))

    def two_ranks(self, accelerator: str) -> float:
        """Ranks are processes, so this goes through the command line."""
        out = self.scratch / f"ranks-{accelerator}"
        settings = [
            f"--trainer.accelerator={accelerator}",
            "--trainer.devices=2",
            "--wandb.enabled=false",
        ]
        command = [sys.executable, "-m", "ddde", "fit", str(self.path), "-o", str(out), *settings]
        done = subprocess.run(command, capture_output=True, text=True, timeout=RANKS_TIMEOUT)
        if done.returncode:
            raise RuntimeError(done.stderr.strip().splitlines()[-1])
        return -float(np.median(estimator_of(folder.load(out)).score_samples(self.new[:ROWS])))

    def __iter__(self) -> Iterator[Job]:
        yield Job("the paper's toy", "NLL", self.toy, 0.2, (-np.inf, -0.1))
        yield Job("fit a table", "median NLL", self.table, 1.0)
        yield Job("classifier", "error", self.classifier, 0.03, (0, 0.1))
        yield Job("log-density", "NLL", self.log_density, 0.01)
        yield Job("score", "share flagged", self.score, 0.002, (0.001, 0.03))
        yield Job("check", "share found", self.check, 0.15, (0.85, 1))
        yield Job("fill", "relative error", self.fill, 0.002, (0, 0.12))
        yield Job("sample", "price for weight", self.sample, 0.2, (8.5, 9.5))
        yield Job("update", "median NLL", self.update, 1.0)


def _attempt(job: Job, where: str, reference: Outcome | None) -> Outcome:
    start = time.perf_counter()
    value = np.nan
    try:
        value = job.run()
        fault = None
        if not job.limits[0] <= value <= job.limits[1]:
            fault = f"{value:.4g} is outside {job.limits[0]:g} to {job.limits[1]:g}"
        elif reference and abs(value - reference.value) > job.tolerance:
            fault = (
                f"{value:.4g} is more than {job.tolerance:g} from the CPU's {reference.value:.4g}"
            )
    # Any failure is this command's finding, and the other jobs must still run.
    except Exception as error:
        fault = f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"
    seconds = time.perf_counter() - start
    speed = reference.seconds / seconds if reference else np.nan
    return Outcome(job.name, where, job.measure, value, seconds, speed, fault)


def _captured(name: str, fit: capture_trial.Fit, where: str) -> Outcome:
    trials = []

    def difference() -> float:
        trials.append(capture_trial.trial(fit))
        return trials[0].difference

    job = Job(
        f"captured step of the {name}", "weights apart", difference, 0, (0, CAPTURE_TOLERANCE)
    )
    outcome = _attempt(job, where, None)
    return outcome._replace(seconds=trials[0].seconds, speed=trials[0].speed) if trials else outcome


def run(working: Sequence[torch.device]) -> Iterator[Outcome]:
    """Yield each job's outcome. The CPU must come first. Of many GPUs, all but the first only fit a table."""
    with TemporaryDirectory() as scratch:
        jobs = Jobs(Path(scratch))
        on_cpu: dict[str, Outcome] = {}
        fit = next(job for job in jobs if job.run == jobs.table)
        for place, device in enumerate(working):
            for job in jobs if place < 2 else [fit]:
                with devices.using(device):
                    outcome = _attempt(job, str(device), on_cpu.get(job.name))
                on_cpu.setdefault(job.name, outcome)
                yield outcome
        for card in working[1:2]:
            for name, each in capture_trial.fits_of(jobs.path, "kind").items():
                with devices.using(card):
                    outcome = _captured(name, each, str(card))
                yield outcome
        if torch.distributed.is_available():
            accelerator = "cuda" if len(working) > 2 else "cpu"
            ranks = fit._replace(run=lambda: jobs.two_ranks(accelerator))
            yield _attempt(ranks, f"two {accelerator} ranks", on_cpu[fit.name])
