from importlib import import_module
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import wandb

from ddde.benchmarks import anomaly_sets
from ddde.cli.arguments import BENCHMARKS


@pytest.mark.parametrize("name", BENCHMARKS)
def test_every_benchmark_exists(name):
    assert callable(import_module(f"ddde.benchmarks.{name.replace('-', '_')}").run)


def write_set(rows, anomalies):
    Path("data/adbench").mkdir(parents=True)
    labels = np.arange(rows) < anomalies
    np.savez(
        "data/adbench/1_blob.npz",
        X=np.random.default_rng(0).normal(size=(rows, 3)) + 6 * labels[:, None],
        y=labels.astype(int),
    )


def test_the_anomaly_protocol():
    write_set(30_000, 150)
    train, test, labels = anomaly_sets.split(Path("data/adbench/1_blob.npz"), 0)
    assert (len(train), len(test), labels.sum()) == (4950, 5050, 100)
    assert train.mean(1).max() < 4


def test_a_benchmark_reports_logs_and_keeps_its_cells(cli):
    write_set(400, 20)
    printed = cli("benchmark", "anomaly", "--seeds", 0)
    folder = Path("runs/benchmarks/anomaly-quick")
    assert pd.read_csv(folder / "auroc.csv", index_col=0).loc["blob", ["DDDE", "kNN"]].min() > 99
    wandb.teardown()
    assert list(folder.glob("wandb/offline-run-*/files/media/table/AUROC*"))
    Path("data/adbench/1_blob.npz").write_text("no longer needed")
    assert cli("benchmark", "anomaly", "--seeds", 0) == printed
