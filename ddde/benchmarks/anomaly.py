"""``ddde benchmark anomaly``: AUROC and average precision on ADBench sets, beside peers."""

from typing import Any

import numpy as np
from sklearn.metrics import average_precision_score, roc_auc_score

from ddde.api.estimators import AnomalyDetector
from ddde.benchmarks import anomaly_sets
from ddde.benchmarks.bench import Bench, margins, means
from ddde.benchmarks.detectors import PEERS, peer_scores


def run(bench: Bench) -> None:
    files = anomaly_sets.files(bench.data_root)

    def measure(set: str, method: str, seed: int) -> dict[str, Any]:
        train, test, labels = anomaly_sets.split(files[set], seed)
        if method in PEERS:
            scores = peer_scores(method, train, test, seed)
        else:
            scores = AnomalyDetector(np.random.default_rng(seed)).fit(train).anomaly_score(test)
        return {
            "auroc": 100 * roc_auc_score(labels, scores),
            "precision": 100 * average_precision_score(labels, scores),
        }

    cells = [
        bench.cell(measure, set=name, method=method, seed=seed)
        for seed in bench.seeds(3)
        for name in bench.sets(list(files))
        for method in ("DDDE", *PEERS)
    ]
    table = means(cells, "set", "auroc")
    lead = margins(table.drop(index="mean"))
    # Defaults were tuned on the sets with even numbers.
    unseen = [name for name, path in files.items() if int(path.stem.partition("_")[0]) % 2]
    table.loc["mean of the sets not tuned on"] = table[table.index.isin(unseen)].mean()
    bench.show("AUROC, %", table, 1)
    bench.show("Lead over each peer, AUROC", lead, 1)
    bench.show("Average precision, %", means(cells, "set", "precision"), 1)
