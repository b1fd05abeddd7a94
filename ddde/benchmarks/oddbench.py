"""``ddde benchmark oddbench``: outliers in many small real tables, beside kNN and KCM."""

from typing import Any

import numpy as np
from sklearn.metrics import average_precision_score, roc_auc_score

from ddde.api.estimators import AnomalyDetector
from ddde.arrays import Array
from ddde.benchmarks import broad
from ddde.benchmarks.bench import Bench, timed
from ddde.benchmarks.detectors import peer_scores

METHODS = ("DDDE", "kNN", "KCM")
MEASURES = {"AUROC": broad.HIGHER, "average precision": broad.HIGHER, "seconds": broad.LOWER}


def _scores(method: str, train: Array, test: Array, seed: int) -> Array:
    if method == "DDDE":
        return AnomalyDetector(seed).fit(train).anomaly_score(test)
    return peer_scores(method, train, test, seed)


def run(bench: Bench) -> None:
    files = broad.collection(bench.data_root, "oddbench", ".npz")

    def measure(set: str, method: str, seed: int) -> dict[str, Any]:
        with np.load(files[set]) as file:
            train = file["train"].astype(float)
            test = file["test"].astype(float)
            labels = file["y"]
        scores, seconds = timed(_scores, method, train, test, seed)
        return {
            "AUROC": 100 * roc_auc_score(labels, scores),
            "average precision": 100 * average_precision_score(labels, scores),
            "seconds": seconds,
        }

    broad.run(bench, measure, list(files), METHODS, MEASURES)
