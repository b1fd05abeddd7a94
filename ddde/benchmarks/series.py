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
from ddde.io.arrow import from_frame
from ddde.io.tables import Table
from ddde.schema.reader import Reader
from ddde.tasks.score import events
from ddde.tasks.score.job import ScoreJob

RATE = 0.01
WINDOWS = (1, 4, 16, 64)
REFERENCE_ROWS = 4000
ROLLING_ROWS = 60
MEASURES = {
    "average precision": broad.HIGHER,
    "average precision, with an echo": broad.HIGHER,
    "false alarms, %": broad.LOWER,
    "false events in 500 normal rows": broad.LOWER,
    "faults with a flag, %": broad.HIGHER,
    "seconds": broad.LOWER,
}


# Each row's score and flag, and the first and last row of each event, (events, 2).
Found = tuple[Array, Array, Array]


def _ddde(history: pd.DataFrame, new: pd.DataFrame, seed: int) -> Found:
    model = AnomalyDetector(seed).fit(history).model_
    job = ScoreJob(model, Reader(model.schema, Table.of(from_frame(new))), RATE, None, reports=True)
    flags = np.concatenate([table["is_anomaly"].to_numpy() for table in job])
    return job.scores, flags, job.events[["first_row", "last_row"]].to_numpy() - 1


def _flagged_by_history(scores: Array, new_rows: int) -> Found:
    """The scores of the last rows, and which are higher than all but ``RATE`` of those before."""
    earlier, new = np.split(scores, [len(scores) - new_rows])
    flags = new > np.quantile(earlier, 1 - RATE)
    rows = np.flatnonzero(flags)
    runs = np.split(rows, np.flatnonzero(np.diff(rows) > events.LULL + 1) + 1)
    return new, flags, np.array([run[[0, -1]] for run in runs if len(run)])


def _knn_on_windows(history: pd.DataFrame, new: pd.DataFrame, seed: int) -> Found:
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


def _rolling_mean(history: pd.DataFrame, new: pd.DataFrame, seed: int) -> Found:
    """The largest distance of a column from its recent mean, over the history's 99th percentile."""
    values = pd.concat([history, new], ignore_index=True).drop(columns="time")
    recent = values.rolling(ROLLING_ROWS, min_periods=1).mean().shift()
    distances = (values - recent).abs().fillna(0)
    usual = distances[: len(history)].quantile(1 - RATE)
    scores = (distances / (usual + 1e-3)).max(axis=1)
    return _flagged_by_history(scores.to_numpy(), len(new))


METHODS = {"DDDE": _ddde, "kNN on windows": _knn_on_windows, "rolling mean": _rolling_mean}


def judged(faulty: Array, scores: Array, flags: Array, spans: Array) -> dict[str, float]:
    """The measures of one series. A fault is an unbroken run of faulty rows."""
    fault_of_row, faults = ndimage.label(faulty)
    caught = np.unique(fault_of_row[flags & faulty])
    false_events = sum(not faulty[first : last + 1].any() for first, last in spans)
    # NAB's labels are wide windows, which reward a score that lingers.
    echoed = pd.Series(scores).rolling(max(WINDOWS), min_periods=1).max()
    return {
        "false events in 500 normal rows": 500 * false_events / np.sum(~faulty),
        "average precision": average_precision_score(faulty, scores),
        "average precision, with an echo": average_precision_score(faulty, echoed),
        "false alarms, %": 100 * flags[~faulty].mean(),
        "faults with a flag, %": 100 * len(caught) / faults,
    }


def run(bench: Bench) -> None:
    files = broad.collection(bench.data_root, "series", ".csv.gz")

    def measure(set: str, method: str, seed: int) -> dict[str, Any]:
        rows = pd.read_csv(files[set])
        is_history = rows.pop("part") == "history"
        faulty = rows.pop("label")[~is_history].to_numpy(bool)
        found, seconds = timed(METHODS[method], rows[is_history], rows[~is_history], seed)
        return judged(faulty, *found) | {"seconds": seconds}

    broad.run(bench, measure, list(files), METHODS, MEASURES)
