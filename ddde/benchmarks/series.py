"""``ddde benchmark series``: labelled faults in many real series, beside two plain detectors.

Every method fits a series' history, and then scores each later row without looking ahead. Rows count
one by one: a flag does not earn the rest of its fault.
"""

from typing import Any

import numpy as np
import pandas as pd
from scipy import ndimage
from sklearn.metrics import average_precision_score
from sklearn.neighbors import NearestNeighbors

from ddde.api.estimators import AnomalyDetector
from ddde.arrays import Array
from ddde.benchmarks import broad
from ddde.benchmarks.bench import Bench, timed

RATE = 0.01
WINDOWS = (1, 4, 16, 64)
REFERENCE_ROWS = 4000
ROLLING_ROWS = 60
MEASURES = {
    "average precision": broad.HIGHER,
    "false alarms, %": broad.LOWER,
    "faults with a flag, %": broad.HIGHER,
    "seconds": broad.LOWER,
}


def _ddde(history: pd.DataFrame, new: pd.DataFrame, seed: int) -> tuple[Array, Array]:
    found = AnomalyDetector(seed).fit(history).detect(new, RATE)
    return found["score"].to_numpy(), found["is_anomaly"].to_numpy(bool)


def _flagged_by_history(scores: Array, new_rows: int) -> tuple[Array, Array]:
    """The scores of the last rows, and which are higher than all but ``RATE`` of those before."""
    earlier, new = np.split(scores, [len(scores) - new_rows])
    return new, new > np.quantile(earlier, 1 - RATE)


def _knn_on_windows(history: pd.DataFrame, new: pd.DataFrame, seed: int) -> tuple[Array, Array]:
    """The distance to the five nearest early windows, at the window length where it is most unusual.

    A window is described by each column's mean, spread and extremes. The history's last quarter sets
    the scale of each length's distances.
    """
    past = history.drop(columns="time")
    values = (pd.concat([past, new[past.columns]]) - past.mean()) / (past.std() + 1e-3)
    cut = len(past) * 3 // 4
    stride = 1 + len(past) // REFERENCE_ROWS
    scaled = []
    for length in WINDOWS:
        statistics = ["mean", "std", "min", "max"] if length > 1 else ["mean"]
        windows = values.rolling(length, min_periods=1).agg(statistics).fillna(0).to_numpy()
        search = NearestNeighbors(algorithm="brute").fit(windows[:cut:stride])
        distances = search.kneighbors(windows[cut:])[0].mean(axis=1)
        usual = np.quantile(distances[: len(past) - cut], 1 - RATE)
        scaled.append(distances / (usual + 1e-9))
    return _flagged_by_history(np.max(scaled, axis=0), len(new))


def _rolling_mean(history: pd.DataFrame, new: pd.DataFrame, seed: int) -> tuple[Array, Array]:
    """The largest distance of a column from its recent mean, over the history's 99th percentile."""
    values = pd.concat([history, new], ignore_index=True).drop(columns="time")
    recent = values.rolling(ROLLING_ROWS, min_periods=1).mean().shift()
    distances = (values - recent).abs().fillna(0)
    usual = distances[: len(history)].quantile(1 - RATE)
    scores = (distances / (usual + 1e-3)).max(axis=1)
    return _flagged_by_history(scores.to_numpy(), len(new))


METHODS = {"DDDE": _ddde, "kNN on windows": _knn_on_windows, "rolling mean": _rolling_mean}


def judged(faulty: Array, scores: Array, flags: Array) -> dict[str, float]:
    """The measures of one series. A fault is an unbroken run of faulty rows."""
    fault_of_row, faults = ndimage.label(faulty)
    caught = np.unique(fault_of_row[flags & faulty])
    return {
        "average precision": average_precision_score(faulty, scores),
        "false alarms, %": 100 * flags[~faulty].mean(),
        "faults with a flag, %": 100 * len(caught) / faults,
    }


def run(bench: Bench) -> None:
    files = broad.collection(bench.data_root, "series", ".csv.gz")

    def measure(set: str, method: str, seed: int) -> dict[str, Any]:
        rows = pd.read_csv(files[set])
        is_history = rows.pop("part") == "history"
        faulty = rows.pop("label")[~is_history].to_numpy(bool)
        (scores, flags), seconds = timed(METHODS[method], rows[is_history], rows[~is_history], seed)
        return judged(faulty, scores, flags) | {"seconds": seconds}

    broad.run(bench, measure, list(files), METHODS, MEASURES)
