"""``ddde benchmark anomaly``: AUROC and average precision on ADBench sets, beside peers."""

from pathlib import Path
from typing import Any

import numpy as np
from sklearn.metrics import average_precision_score, roc_auc_score

from ddde.api.estimators import AnomalyDetector
from ddde.arrays import Array
from ddde.benchmarks import broad, data_sets
from ddde.benchmarks.bench import Bench, margins, means
from ddde.benchmarks.detectors import PEERS, peer_scores

MAX_ROWS = 10_000
MIN_ANOMALIES = 100


def split(root: Path, name: str, seed: int) -> tuple[Array, Array, Array]:
    """Half of the normal rows to train on; the other half and the anomalies, with their labels."""
    rng = np.random.default_rng(seed)
    rows, labels = data_sets.adbench(root, name)
    normal, odd = (rng.permutation(rows[labels == label].astype(float)) for label in (0, 1))
    if len(rows) > MAX_ROWS:
        odd = odd[: max(round(MAX_ROWS * len(odd) / len(rows)), MIN_ANOMALIES)]
        normal = normal[: MAX_ROWS - len(odd)]
    train, rest = np.split(normal, [len(normal) // 2])
    return train, np.concatenate([rest, odd]), np.repeat([0, 1], [len(rest), len(odd)])


def run(bench: Bench) -> None:
    # A set's name is its file's without ADBench's number.
    numbered = broad.collection(bench.data_root, "adbench", ".npz")
    files = {file.partition("_")[2].lower(): file for file in numbered}

    def measure(set: str, method: str, seed: int) -> dict[str, Any]:
        train, test, labels = split(bench.data_root, files[set], seed)
        if method in PEERS:
            scores = peer_scores(method, train, test, seed)
        else:
            scores = AnomalyDetector(np.random.default_rng(seed)).fit(train).anomaly_score(test)
        return {
            "auroc": 100 * roc_auc_score(labels, scores),
            "precision": 100 * average_precision_score(labels, scores),
        }

    names = bench.sets(sorted(files))
    cells = bench.grid(measure, set=names, method=["DDDE", *PEERS], seed=bench.seeds(3))
    table = means(cells, "auroc")
    lead = margins(table.drop(index="mean"))
    # Defaults were tuned on the sets with even numbers.
    unseen = [name for name, file in files.items() if int(file.partition("_")[0]) % 2]
    table.loc["mean of the sets not tuned on"] = table[table.index.isin(unseen)].mean()
    bench.show("AUROC, %", table, 1)
    bench.show("Lead over each peer, AUROC", lead, 1)
    bench.show("Average precision, %", means(cells, "precision"), 1)
